"""One schema's own keywords, as JSON Schema 2020-12 has them.

A keyword that is malformed, or that would refuse what the API takes, is dropped: the server still checks.
"""

import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import jsonschema_rs

from callwarden.openapi.document import Node, member, shortened

_DESCRIPTION, _MAX_PATTERN = 200, 1000
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_SURE_FORMATS = ("date", "date-time", "email", "uuid", "uri", "ipv4", "ipv6", "password")
"""APIs use the other names, such as `time` and `duration`, for many things that their RFCs refuse."""
_SAYS_NOTHING = ("", "int32", "int64", "float", "double", "string", "integer", "binary", "byte")


def own_keywords(given: Node) -> Node:
    shown = [given.get("example"), given.get("default"), *member(given, "examples", list)[:5]]
    samples = [each for each in (*shown, *member(given, "enum", list)[:5]) if isinstance(each, str) and each]
    notes: list[str] = []
    schema = {**dict(_values(given)), **dict(_bounds(given))}
    if "string" in types_of(schema) or "type" not in schema:
        schema |= dict(_spelling(given, samples, notes))
    schema |= {key: True for key in ("readOnly", "writeOnly") if given.get(key) is True}
    if given.get("uniqueItems") is True and "array" in types_of(schema):
        schema["uniqueItems"] = True
    if required := [name for name in member(given, "required", list) if isinstance(name, str)]:
        schema["required"] = list(dict.fromkeys(required))
    # The service would fill in a default, and a PATCH would then overwrite what the model left alone.
    if isinstance(default := given.get("default"), str | int | float) and 0 < len(str(default)) <= 40:
        notes.append(f"Default: {str(default).lower() if isinstance(default, bool) else default}.")
    return described(schema, member(given, "description", str), " ".join(notes))


def described(schema: Node, text: str, notes: str = "") -> Node:
    description = f"{shortened(text, _DESCRIPTION)} {notes}".strip()
    return schema | {"description": description} if description else schema


def types_of(schema: Node) -> list[str]:
    stated = schema.get("type", [])
    return stated if isinstance(stated, list) else [stated]


def or_null(schema: Node) -> Node:
    if schema.keys() & {"$ref", "allOf", "const"} or ("anyOf" in schema and "type" in schema):
        outer: Node = {key: schema[key] for key in ("description", "readOnly", "writeOnly") if key in schema}
        inner = {key: value for key, value in schema.items() if key not in outer}
        return {"anyOf": [inner, {"type": "null"}], **outer}
    additions = {"type": "null", "enum": None, "anyOf": {"type": "null"}}
    present = {key: types_of(schema) if key == "type" else schema[key] for key in additions if key in schema}
    return schema | {key: [*old, additions[key]] for key, old in present.items() if additions[key] not in old}


@functools.lru_cache(4096)
def checker(keyword: str, value: str) -> Callable[[Any], bool] | None:
    """None if the service's validator would not load it."""
    try:
        return jsonschema_rs.validator_for({keyword: value}, validate_formats=True, offline=True).is_valid
    except ValueError:
        return None


def _values(given: Node) -> Iterator[tuple[str, Any]]:
    stated = ["null" if each is None else str(each).lower() for each in types_of(given)]
    types = list(dict.fromkeys(stated)) if all(each in _TYPES for each in stated) else []
    choices = member(given, "enum", list)
    if types == ["string"]:  # As YAML reads an unquoted 1 or true.
        choices = [str(each).lower() if isinstance(each, int | float) else each for each in choices]
    if types and choices:
        fits = jsonschema_rs.validator_for({"type": types}).is_valid
        choices = choices if any(map(fits, choices)) else []
    if types:
        yield "type", types if types[1:] else types[0]
    if choices:
        yield "enum", choices
    if "const" in given:
        yield "const", given["const"]


def _bounds(given: Node) -> Iterator[tuple[str, Any]]:
    for key in (*_BOUNDS, *_COUNTS, "multipleOf"):
        value = given.get(key)
        if isinstance(value, bool) or not isinstance(value, int | float) or not -math.inf < value < math.inf:
            continue
        if key in _BOUNDS:
            exclusive = f"exclusive{key.title()}"
            yield exclusive if given.get(exclusive) is True else key, value
        elif key == "multipleOf" and value > 0:
            yield key, value
        elif key in _COUNTS and 0 < value < 2**31 - 1:
            yield key, int(value)


def _spelling(given: Node, samples: list[str], notes: list[str]) -> Iterator[tuple[str, Any]]:
    """What the document's own examples break is only mentioned."""

    def holds(keyword: str, value: str) -> bool:
        check = checker(keyword, value)
        return check is not None and all(check(each[:_MAX_PATTERN]) for each in samples)

    form = member(given, "format", str)
    if form == "binary" or (member(given, "contentMediaType", str) and "contentEncoding" not in given):
        yield "format", "binary"
    elif form == "byte" or given.get("contentEncoding") == "base64":
        yield "contentEncoding", "base64"
    elif form in _SURE_FORMATS and holds("format", form):
        yield "format", form
    elif form not in _SAYS_NOTHING:
        notes.append(f"Format: {shortened(form, 40)}.")
    pattern = member(given, "pattern", str)
    if pattern and pattern != ".*" and len(pattern) <= _MAX_PATTERN:
        if not re.fullmatch(r"/.*/[a-z]*", pattern) and holds("pattern", pattern):
            yield "pattern", pattern
        elif len(pattern) <= _DESCRIPTION:
            notes.append(f"Pattern: {pattern}")
