"""A tool as MCP defines it, and the structured content that fits that definition."""

import re
import weakref
from typing import Any

from callwarden.providers.dialects import PLAIN
from callwarden.providers.mcp import hints
from callwarden.providers.names import published
from callwarden.providers.schemas import Fitted
from callwarden.registry.listing import Listing

RESULT, PARTIAL = "result", "partial_output"
_PARTIAL = {"description": "The first page of an output that is too large to return whole."}
_STORES = ("$defs", "definitions")
_STORED = re.compile(r"#/(\$defs|definitions)/([\w.-]+)")
_PLAIN_OBJECT = {"type", "title", "description", "properties", "required", "additionalProperties"}
_KEPT = ("type", "title", "description", "required", "enum", "const", "minItems", "maxItems")

_made: weakref.WeakKeyDictionary[Listing, tuple[dict[str, Any], bool]] = weakref.WeakKeyDictionary()


def definition(tool: Listing) -> dict[str, Any]:
    """It is made once for a listing, so do not change it."""
    return _cached(tool)[0]


def structured(tool: Listing | None, value: Any, *, partial: bool = False) -> dict[str, Any]:
    """Revisions before 2026 take only an object, so any other value is wrapped in one."""
    if not (tool and tool.output_schema):
        return value if isinstance(value, dict) else {RESULT: value}
    return {PARTIAL: value} if partial else {RESULT: value} if _cached(tool)[1] else value


def _cached(tool: Listing) -> tuple[dict[str, Any], bool]:
    if tool not in _made:
        defined = {
            "name": published(tool.name),
            "description": tool.description,
            "inputSchema": _input(tool.input_schema),
            "annotations": hints(tool),
            "_meta": {"callwarden/risk": tool.risk, "callwarden/version": tool.version},
        }
        if tool.display_name or defined["name"] != tool.name:
            defined["title"] = tool.display_name or tool.name
        wraps = False
        if tool.output_schema:
            defined["outputSchema"], wraps = _output(tool.output_schema)
        _made[tool] = defined, wraps
    return _made[tool]


def _input(schema: dict[str, Any]) -> dict[str, Any]:
    """Clients refuse a whole list for one parameter whose schema is `true` or `false`."""
    if schema.keys() & {"oneOf", "anyOf", "allOf"}:  # So do the providers that clients pass it on to.
        return Fitted(schema, PLAIN).schema
    properties: dict[str, Any] = {
        name: ({} if shape else {"not": {}}) if isinstance(shape, bool) else shape
        for name, shape in schema.get("properties", {}).items()
    }
    return schema | {"properties": properties}


def _output(schema: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """An object that holds either the output or its first page, and whether the output is wrapped."""
    stored = {(store, name): shape for store in _STORES for name, shape in schema.get(store, {}).items()}
    shown = _loosened({name: each for name, each in schema.items() if name != "$id"}, stored)
    wraps = not (shown.get("type") == "object" and shown.keys() <= _PLAIN_OBJECT)
    if wraps or PARTIAL in shown.get("properties", ()):
        shown, wraps = {"type": "object", "properties": {RESULT: shown}, "required": [RESULT]}, True
    shown["properties"] = shown.get("properties", {}) | {PARTIAL: _PARTIAL}
    if required := shown.pop("required", None):
        shown["anyOf"] = [{"required": required}, {"required": [PARTIAL]}]
    for (store, name), shape in stored.items():
        shown.setdefault(store, {})[name] = _loosened(shape, stored)
    return shown, wraps


def _loosened(schema: Any, stored: dict[tuple[str, str], Any]) -> dict[str, Any]:
    """Keeps the shape, and leaves out what validators read differently, such as patterns, formats and tuples.

    The service has enforced the whole schema. A client that disagreed would lose the result of a call that ran.
    """
    if not isinstance(schema, dict) or "$id" in schema:
        return {}
    if "$ref" in schema:
        found = _STORED.fullmatch(schema["$ref"])
        kept = ["description", "$ref"] if found and found.groups() in stored else ["description"]
        return {name: schema[name] for name in kept if name in schema}
    shown = {name: schema[name] for name in _KEPT if name in schema}
    if "properties" in schema:
        shown["properties"] = {name: _loosened(each, stored) for name, each in schema["properties"].items()}
    for name, overruled_by in (("items", "prefixItems"), ("additionalProperties", "patternProperties")):
        if name in schema and overruled_by not in schema:
            shown[name] = schema[name] is not False and _loosened(schema[name], stored)
    for name, shown_as in (("allOf", "allOf"), ("oneOf", "anyOf"), ("anyOf", "anyOf")):
        if name in schema:
            shown[shown_as] = [_loosened(each, stored) for each in schema[name]]
    return shown
