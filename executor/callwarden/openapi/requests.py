"""An operation's path, parameters and body, as a tool's `http`."""

import re
from collections.abc import Collection
from urllib.parse import quote

from callwarden.openapi.arguments import Arguments
from callwarden.openapi.bodies import body_of
from callwarden.openapi.document import Document, Node, Operation, Unsupported, member
from callwarden.openapi.keywords import described
from callwarden.registry.http_tools import SET_BY_THE_PROXY
from callwarden_policy.egress.grant import READING

_IN_PATH = re.compile(r"\{([^{}]+)\}")
_PLACES = {"query": "query", "header": "headers", "cookie": "cookies"}
_NOT_THE_MODELS = SET_BY_THE_PROXY | {"accept", "content-type", "authorization", "cookie", "user-agent"}
_CHANGES_THE_METHOD = ("x-http-method-override", "x-http-method", "x-method-override", "_method")
_IDEMPOTENCY = re.compile(r"(x-)?idempotency[-_]?(key|token)", re.IGNORECASE)


def literal(text: str) -> str:
    """With no brace left, none of it can be read as a placeholder."""
    return quote(text, "/?:@!$&'()+,;=%[]")


def parameters_of(document: Document, operation: Operation) -> dict[tuple[str, str], Node]:
    """By place and name. The operation's own replace those of its path."""
    listed = (*member(operation.item, "parameters", list), *member(operation.node, "parameters", list))
    parameters = {}
    for each in map(document.resolved, listed):
        place, name = member(each, "in", str), member(each, "name", str)
        parameters[place, name.lower() if place == "header" else name] = each
    return parameters


def request_of(
    operation: Operation, base: str, arguments: Arguments, secret: Collection[tuple[str, str]]
) -> Node:
    """`secret` has the place and lower-case name of each parameter that a credential fills."""
    document = arguments.schemas.document
    parameters = parameters_of(document, operation)
    http: Node = {} if operation.method == "GET" else {"method": operation.method}
    http["url"] = base + _path(operation.path, parameters, arguments)
    in_path = _IN_PATH.findall(operation.path.partition("#")[0])
    for (place, key), given in parameters.items():
        name = member(given, "name", str)
        if place == "path" or not name or (place == "query" and name in in_path and "?" in operation.path):
            continue
        if place not in _PLACES:
            raise Unsupported(f"its parameter {name[:60]!r} is not in the path, query, a header or a cookie")
        if place == "header" and _IDEMPOTENCY.fullmatch(name) and operation.method not in READING:
            http |= {} if key == "idempotency-key" else {"idempotency_header": name}
        elif not (
            name in arguments.omitted
            or (place, name.lower()) in secret
            or name.lower() in _CHANGES_THE_METHOD
            or (place == "header" and key.replace("_", "-") in _NOT_THE_MODELS)
        ):
            http.setdefault(_PLACES[place], {})[name] = _placed(place, name, given, arguments)
    if "cookies" in http and any(place == "cookie" for place, _ in secret):
        raise Unsupported("it takes both a cookie parameter and a cookie credential")

    given = document.resolved(operation.node.get("requestBody"))
    if operation.method in READING and given.get("required") is True:
        raise Unsupported(f"it is a {operation.method} that needs a body")
    body = {} if operation.method in READING else body_of(given, arguments)
    return http | body | ({"headers": http.get("headers", {}) | body["headers"]} if "headers" in body else {})


def _path(path: str, parameters: dict[tuple[str, str], Node], arguments: Arguments) -> str:
    """Some documents tell operations on one path apart by a #fragment, which is never sent."""
    if not path.startswith("/"):
        raise Unsupported("its path does not begin with /")
    pieces = iter(_IN_PATH.split(path.partition("#")[0]))
    url, placed = literal(next(pieces)), {}
    for written, text in zip(pieces, pieces, strict=True):
        name = written if ("path", written) in parameters else written.strip("+*")
        given = (
            parameters.get(("path", name))
            or parameters.get(("query", name))
            or {"schema": {"type": "string"}}
        )
        if name not in placed:
            spans = written.strip("+*") != written or True in (
                given.get("x-multi-segment"),
                given.get("allowReserved"),
            )
            placed[name] = _placed(
                "path", name, given, arguments, "slashes" if spans and "?" not in url else ""
            )
        mark = {"label": ".", "matrix": f";{quote(name, '')}="}.get(member(given, "style", str), "")
        url += mark + placed[name] + literal(text)
    return url


def _placed(place: str, name: str, given: Node, arguments: Arguments, style: str = "") -> str:
    media_type, content = next(iter(member(given, "content", dict).items()), ("", given))
    stated = member(content, "schema", dict)
    schema = arguments.schemas.convert(stated | {key: given[key] for key in ("example",) if key in given})
    if about := member(given, "description", str):
        notes = re.search(r"\b(Format|Pattern|Default): .*", schema.get("description", ""))
        schema = described(schema, about, notes[0] if notes else "")
    kinds = arguments.kinds(schema) & {"array", "object"}
    if "json" in media_type:
        style = "json"
    elif place == "query":
        style = arguments.style_in_form(schema, given)
    elif (
        kinds
        and given.get("explode") is True
        and ("object" in kinds or given.get("style", "simple") != "simple")
    ):
        raise Unsupported(f"its {place} parameter {name[:60]!r} is an exploded {min(kinds)}")
    elif "object" in kinds:
        style = "comma"
    return arguments.add(place, name, schema, place == "path" or given.get("required") is True, style)
