"""Converts a document's schemas, each once. References stay, and point into the document."""

from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from callwarden.openapi.document import Document, Node, Unsupported, member
from callwarden.openapi.keywords import checker, or_null, own_keywords

MAX_SIZE = 24_000
"""Characters of JSON in one schema. A larger one loses its deepest detail."""
_MAX_DEPTH = 12
_MAX_MERGING = 20
_SURFACE = ("type", "description", "readOnly", "writeOnly")
_BESIDE_A_REFERENCE = {"$ref", "description", "nullable", "readOnly", "writeOnly", "default"}
_CONDITIONS = (("not",), ("if", "then", "else"))


def mapped(schema: Node, change: Callable[[Node], Node]) -> Node:
    """The schema with each of its direct subschemas changed."""
    changed = dict(schema)
    for key, value in schema.items():
        if key in ("properties", "patternProperties"):
            changed[key] = {name: change(each) for name, each in value.items()}
        elif key in ("anyOf", "allOf", "prefixItems"):
            changed[key] = [change(each) for each in value]
        elif key in ("items", "additionalProperties") and value:
            changed[key] = change(value)
    return changed


def surface(schema: Node) -> Node:
    return {key: schema[key] for key in _SURFACE if key in schema}


def size(schema: Node) -> int:
    return len(to_json(schema))


def fitted(schema: Node, most: int) -> Node:
    """Whatever is cut accepts more than it did, never less."""

    def cut(part: Node, levels: int, with_text: int) -> Node:
        kept = (
            mapped(part, lambda each: cut(each, levels - 1, with_text - 1)) if levels > 0 else surface(part)
        )
        if len(kept.get("enum", ())) > 300:
            del kept["enum"]
        return kept if with_text > 0 else {key: value for key, value in kept.items() if key != "description"}

    smaller = schema
    for levels, with_text in (
        (_MAX_DEPTH, 3),
        (_MAX_DEPTH, 2),
        (6, 2),
        (4, 2),
        (3, 2),
        (2, 2),
        (2, 1),
        (1, 1),
        (0, 1),
    ):
        if size(smaller) <= most:
            break
        smaller = cut(schema, levels, with_text)
    return smaller


class Schemas:
    def __init__(self, document: Document) -> None:
        self.document = document
        self._named: dict[str, Node] = {}
        self._open: set[str] = set()

    def convert(self, given: Any) -> Node:
        schema = self._convert(given, 0)
        self.document.spend(size(schema))
        return fitted(schema, MAX_SIZE)

    def named(self, reference: str) -> Node:
        """While a schema is being converted, it is no more to itself than its reference."""
        if reference not in self._named:
            if reference in self._open or len(self._open) >= _MAX_MERGING:
                return {"$ref": reference}
            self._open.add(reference)
            try:
                schema = self.opened(self.convert(self.document.target(reference)))
            finally:
                self._open.remove(reference)
            if {"$ref": reference} in schema.get("anyOf", ()):  # It inherited its parent's list of children.
                del schema["anyOf"]
            self._named[reference] = surface(schema) if "$ref" in schema else schema
        return self._named[reference]

    def opened(self, schema: Node) -> Node:
        """With what it refers to in place of its reference."""
        if "$ref" not in schema:
            return schema
        return self.named(schema["$ref"]) | {key: value for key, value in schema.items() if key != "$ref"}

    def _convert(self, given: Any, depth: int) -> Node:
        self.document.spend()
        if not isinstance(given, dict):
            return {"not": {}} if given is False else {}
        if "$ref" in given and self.document.is_3_0:
            given = {key: value for key, value in given.items() if key in _BESIDE_A_REFERENCE}
        schema = own_keywords(given)
        self.document.spend(size(schema))
        if depth >= _MAX_DEPTH:
            return surface(or_null(schema) if given.get("nullable") is True else schema)

        def convert(part: Any) -> Node:
            return self._convert(part, depth + 1)

        schema |= self._members(given, convert)
        # Alternatives often overlap, and a value that fits two is still one that the API takes.
        choices = [list(map(convert, member(given, key, list))) for key in ("anyOf", "oneOf")]
        parts = [{"anyOf": each} if each[1:] else each[0] for each in choices if each]
        parts += map(convert, member(given, "allOf", list))
        if "$ref" in given:
            self.document.target(given["$ref"])
            parts.append({"$ref": given["$ref"]})
        schema = self._merged(parts, schema)
        return or_null(schema) if given.get("nullable") is True else schema

    def _members(self, given: Node, convert: Callable[[Any], Node]) -> Node:
        patterns = member(given, "patternProperties", dict)
        found: Node = {
            "properties": {name: convert(each) for name, each in member(given, "properties", dict).items()},
            "patternProperties": {
                key: convert(each) for key, each in patterns.items() if checker("pattern", key)
            },
            "prefixItems": list(map(convert, member(given, "prefixItems", list))),
            "items": convert(given.get("items")),
        }
        found = {key: value for key, value in found.items() if value}
        others = given.get("additionalProperties")
        if isinstance(others, bool | dict) and len(found.get("patternProperties", ())) == len(patterns):
            found["additionalProperties"] = others is not False and convert(others)
        for keys in (
            _CONDITIONS
        ):  # Loosening a condition can tighten the whole, so each is kept as it is or not at all.
            stated = {key: given[key] for key in keys if key in given}
            if all(convert(each) == each and b'"$ref"' not in to_json(each) for each in stated.values()):
                found |= stated
        return found

    def _merged(self, parts: list[Node], own: Node) -> Node:
        """allOf is how documents write inheritance, so a member's additionalProperties spares its siblings'."""
        parts = [part for part in parts if part]
        if len(parts) == 1 and own.keys() <= {"description", "readOnly", "writeOnly"}:
            return parts[0] | own
        whole: Node = {}
        apart = []
        for part in (*map(self.opened, parts), own):
            self.document.spend(size(part) if parts else 0)
            if "$ref" in part:
                continue
            if "anyOf" in whole and "anyOf" in part:
                apart.append({"anyOf": whole["anyOf"]})
            apart += part.get("allOf", ())
            earlier, required = whole.get("properties", {}), whole.get("required", [])
            whole |= part
            if "properties" in part:
                whole["properties"] = earlier | {
                    name: _refined(earlier.get(name, {}), each) for name, each in part["properties"].items()
                }
            if "required" in part:
                whole["required"] = list(dict.fromkeys(required + part["required"]))
        if len(apart) > _MAX_MERGING * 5:
            raise Unsupported("one of its schemas combines too many others")
        return whole | {"allOf": apart} if apart else whole


def _refined(earlier: Node, later: Node) -> Node:
    if "$ref" in later or ("$ref" in earlier and later.keys() - set(_SURFACE)):
        return later
    return earlier | ({key: later[key] for key in later if key != "type"} if "$ref" in earlier else later)
