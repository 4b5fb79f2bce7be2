"""What each provider documents that it refuses, written apart from the exporters."""

import json
import re

import jsonschema_rs

from callwarden.providers.export import export
from callwarden.providers.formats import FORMATS
from callwarden.registry.listing import Listing

MODES = [(name, False) for name in FORMATS] + [
    (name, True) for name in ("openai", "openai-responses", "anthropic")
]
_BASIC = {"type", "description", "enum", "anyOf", "items", "properties", "required", "additionalProperties"}
_BOUNDS = {"minimum", "maximum", "minItems", "maxItems"}
_OPENAI = _BASIC | _BOUNDS | {"format", "pattern", "multipleOf", "exclusiveMinimum", "exclusiveMaximum"}
_ANTHROPIC = _BASIC | {"format", "pattern", "default", "minItems"}
_GEMINI = _BASIC | _BOUNDS | {"format"}


def listing(schema, name="tool", description="Does it."):
    return Listing(name, description, schema, "read", "1")


def functions(format, tools):
    if format == "gemini":
        return [each for tool in tools for each in tool["functionDeclarations"]]
    return [tool.get("function", tool) for tool in tools]


def schema_of(function):
    names = ("parameters", "input_schema", "parametersJsonSchema", "inputSchema")
    return next((function[name] for name in names if name in function), {"type": "object", "properties": {}})


def exported(format, schema, strict=False, **fields):
    """The definition, its schema and its notes by code, once the provider's rules have passed it."""
    page = export(FORMATS[format], [listing(schema, **fields)], strict)
    [function] = functions(format, json.loads(page.tools))
    check(format, function)
    notes = {note.code: note.message for note in page.notes}
    assert not strict or bool(function.get("strict")) != ("not_strict" in notes)
    return function, schema_of(function), notes


def shapes(schema):
    if isinstance(schema, dict):
        yield schema
        inner = [schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", ())]
        for each in [*inner, *schema.get("properties", {}).values()]:
            yield from shapes(each)


def check(format, function):
    root = schema_of(function)
    assert re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", function["name"])
    jsonschema_rs.Draft202012Validator(root)
    assert root["type"] == "object" and "properties" in root
    assert not root.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}
    if format == "openai":
        assert len(function.get("description", "")) <= 1024
    if format == "anthropic":
        assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in root["properties"])
    for shape in shapes(root):
        assert not any(keyword.startswith("$") for keyword in shape)
        assert shape.get("type") != "array" or isinstance(shape["items"], dict)
        assert set(shape.get("required", ())) <= shape.get("properties", {}).keys()
        if format == "gemini":
            assert shape.keys() <= _GEMINI and shape.get("format", "date") in ("date", "time", "date-time")
        if function.get("strict"):
            assert shape.keys() <= (_ANTHROPIC if format == "anthropic" else _OPENAI)
            assert ("type" in shape) != ("anyOf" in shape)
            assert shape.get("minItems", 0) <= 1 or format != "anthropic"
            if shape.get("type") == "object":
                assert shape["additionalProperties"] is False
                assert format == "anthropic" or shape["required"] == list(shape["properties"])
