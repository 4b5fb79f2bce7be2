"""An operation's request body, as keys of a tool's `http`."""

import re

from callwarden.openapi.arguments import Arguments
from callwarden.openapi.bundling import writable
from callwarden.openapi.document import Node, Unsupported, member
from callwarden.openapi.keywords import described, types_of

_MEDIA_TYPE = re.compile(
    r"[a-z0-9_.+-]+/[a-z0-9_.+-]+(; ?[a-z0-9_.-]+=[a-z0-9_.+-]+)*", re.IGNORECASE | re.ASCII
)
_KINDS = (  # The best first.
    ("json", r"application/json"),
    ("json", r"application/merge-patch\+json"),
    ("json", r".*[/+]json|application/x-amz-json-.*"),
    ("form", r"application/x-www-form-urlencoded"),
    ("multipart", r"multipart/form-data"),
    ("any", r"\*/\*|application/\*"),
    ("text", r"text/.*|.*[/+-](xml|yaml|ndjson|jsonl|graphql|sql|jwt)"),
    ("base64", r"(?!multipart/).*"),
)
_JUST_MEMBERS = {"type", "properties", "required", "description", "additionalProperties"}
_BASE64 = {"type": "string", "contentEncoding": "base64"}


def body_of(given: Node, arguments: Arguments) -> Node:
    content, required = member(given, "content", dict), given.get("required") is True
    if not content:
        return {}
    kind, media_type = _chosen(content)
    offered = content[media_type]
    schema = arguments.schemas.opened(arguments.schemas.convert(member(offered, "schema", dict)))
    about = member(given, "description", str) or schema.get("description", "")
    is_binary = schema.get("format") == "binary"
    if kind == "any" or (kind == "json" and is_binary):
        kind = "base64" if is_binary else "json"
    stated = {}
    if (
        _MEDIA_TYPE.fullmatch(media_type)
        and kind in ("json", "text", "base64")
        and media_type != "application/json"
    ):
        stated = {"headers": {"Content-Type": media_type}}
    if kind in ("text", "base64") and (schema.get("properties") or (kind == "text" and "items" in schema)):
        raise Unsupported(f"its body is a structure in {media_type:.60}. Write that tool with `text`")
    if kind == "text":
        return stated | {kind: arguments.add("body", "body", described({"type": "string"}, about), required)}
    if kind == "base64":
        return stated | {
            kind: arguments.add("body", "body", described(_BASE64, about, "In base64."), required)
        }

    schema = writable(arguments.schemas, schema)
    members, needed = schema.get("properties", {}), schema.get("required", [])
    is_plain = (
        schema.keys() <= _JUST_MEMBERS
        and schema.get("additionalProperties", False) is False
        and set(needed) <= members.keys()
        and (required or not needed)
        and set(types_of(schema)) <= {"object", "null"}
    )
    if kind == "form" and not members and schema.get("additionalProperties") is False:
        return {}
    if not members or (kind == "json" and not is_plain):
        if kind != "json" and not arguments.kinds(schema) <= {"object", "null"}:
            raise Unsupported("its form is not an object")
        whole = described(schema if kind == "json" else schema | {"type": "object"}, about)
        return stated | {kind: arguments.add("body", "body", whole, required)}
    return stated | _by_member(kind, schema, member(offered, "encoding", dict), arguments)


def _chosen(content: Node) -> tuple[str, str]:
    for kind, pattern in _KINDS:
        for media_type in content:
            if re.fullmatch(pattern, media_type.partition(";")[0].strip().lower()):
                return kind, media_type
    raise Unsupported(f"its body is {next(iter(content)):.60}")


def _by_member(kind: str, schema: Node, encodings: Node, arguments: Arguments) -> Node:
    placed: Node = {}
    files: Node = {}
    for name, each in schema["properties"].items():
        if name in arguments.omitted:
            continue
        required, encoding, style = name in schema.get("required", ()), member(encodings, name, dict), ""
        opened, media_type = arguments.schemas.opened(each), member(encoding, "contentType", str)
        if kind == "multipart" and _is_file(opened, arguments):
            content = described(_BASE64, opened.get("description", ""), "One file, in base64.")
            files[name] = {
                "base64": arguments.add("body", name, content, required),
                "name": arguments.add("body", f"{name}_filename", {"type": "string"}, False),
                **({"type": media_type} if _MEDIA_TYPE.fullmatch(media_type) else {}),
            }
            continue
        if kind == "multipart" and encoding.get("style") == "deepObject":
            style = "indexed"
        elif kind == "form" and encoding.keys() & {"style", "explode"}:
            style = arguments.style_in_form(each, encoding)
        elif kind == "form" and ("json" in media_type or "object" in arguments.kinds(each)):
            style = "json"
        placed[name] = arguments.add("body", name, each, required, style)
    return ({kind: placed} if placed or not files else {}) | ({"files": files} if files else {})


def _is_file(schema: Node, arguments: Arguments) -> bool:
    parts = (schema, schema.get("items", {}), *schema.get("anyOf", ()))
    return any(arguments.schemas.opened(each).get("format") == "binary" for each in parts)
