"""Writes a schema's references out in place, within bounds."""

from typing import Any
from urllib.parse import unquote

from pydantic_core import to_json

type Shape = dict[str, Any]

MAX_DEPTH = 32
_MIN_BUDGET_BYTES = 200_000
_HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
    | {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
)
_NAME_SCHEMAS = frozenset({"properties", "patternProperties", "dependentSchemas", "dependencies"})
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


class Inlined:
    """`schema` has no references. Where a part could not be written out, only its type is left."""

    def __init__(self, document: Shape) -> None:
        self.cuts: set[str] = set()
        self._budget = max(_MIN_BUDGET_BYTES, 2 * len(to_json(document)))
        self._siblings_count = "draft-0" not in str(document.get("$schema"))
        self.schema: Shape = self._walk(document, document, ())

    def _walk(self, shape: Any, root: Shape, above: tuple[int, ...]) -> Any:
        if isinstance(shape, list):
            return [self._walk(each, root, above) for each in shape]
        if not isinstance(shape, dict):
            return shape
        if id(shape) in above:
            name = shape.get("title", "value")
            return self._cut(shape, "it is recursive", f"Has the same shape as the enclosing {name}.")
        if self._budget < 0 or len(above) > MAX_DEPTH:
            return self._cut(shape, "it is too large or too deep", shape.get("description", "")[:100])
        above = (*above, id(shape))
        referred = [shape[keyword] for keyword in _REFERENCES if isinstance(shape.get(keyword), str)]
        if referred and not self._siblings_count and shape is not root:
            shape = {"description": shape["description"]} if "description" in shape else {}
        if not str(shape.get("$id", "#")).startswith("#"):
            root = shape
        written: Shape = {}
        self._budget -= 2
        for keyword, value in shape.items():
            if keyword in _HOLD_SCHEMAS:
                written[keyword] = self._walk(value, root, above)
            elif keyword in _NAME_SCHEMAS and isinstance(value, dict):
                self._budget -= sum(map(len, value))
                written[keyword] = {name: self._walk(each, root, above) for name, each in value.items()}
            elif not keyword.startswith("$") and keyword != "definitions":
                self._budget -= len(keyword) + len(to_json(value))
                written[keyword] = value
        for reference in referred:
            target = self._walk(self._target(reference, root), root, above)
            written["allOf"] = [target, *written.get("allOf", ())]
        return written

    def _target(self, reference: str, root: Shape) -> Any:
        start, *steps = unquote(reference).split("/")
        target: Any = root
        try:
            for step in steps:
                name = step.replace("~1", "/").replace("~0", "~")
                target = target[int(name) if isinstance(target, list) else name]
        except (LookupError, TypeError, ValueError):
            start = ""
        return target if start == "#" else self._cut({}, "a reference is not a pointer such as #/$defs/Name")

    def _cut(self, shape: Shape, reason: str, description: str = "") -> Shape:
        self.cuts.add(reason)
        kept = {"type": shape.get("type"), "description": description}
        return {keyword: value for keyword, value in kept.items() if value}
