"""Fits a schema to a dialect. A rule that the dialect has no keyword for goes into the description."""

from collections import Counter
from typing import Any

from callwarden.providers.dialects import Dialect, excess
from callwarden.providers.inlining import Inlined, Shape
from callwarden.providers.merging import ANNOTATIONS, RULES, flattened, merged, rule, type_of, types_in

_MAX_SHAPES = 20_000
_BY_TYPE = {
    "string": {"format", "pattern", "minLength", "maxLength", "contentEncoding", "contentMediaType"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "array": {"items", "prefixItems", "additionalItems", "unevaluatedItems", "minItems", "maxItems"}
    | {"uniqueItems", "contains", "minContains", "maxContains"},
    "object": {"properties", "required", "additionalProperties", "patternProperties", "propertyNames"}
    | {"minProperties", "maxProperties", "unevaluatedProperties"}
    | {"dependentRequired", "dependentSchemas", "dependencies"},
}
_TYPED = set[str]().union(*_BY_TYPE.values())
_CONSTRAINTS = _TYPED | {"not", "if", "then", "else", "oneOf", "enum"}


class NotStrict(Exception):
    """Says why."""


class Fitted:
    def __init__(self, document: Shape, dialect: Dialect) -> None:
        """Raises NotStrict if the dialect is a strict one that cannot say what the schema allows."""
        inlined = Inlined(document)
        self._dialect, self.cuts = dialect, inlined.cuts
        self.counts = Counter({"strict tools": 1})
        self.moved: set[str] = set()
        """The places that have a rule in their description."""
        if dialect.strict and self.cuts:
            raise NotStrict(min(self.cuts))
        root = flattened(merged(inlined.schema)) | {"type": "object"}
        root[RULES] = [*root.get(RULES, ()), *(rule(k, root.pop(k)) for k in ("enum", "const") if k in root)]
        self.schema = self._fit(root, "", 1)
        self.schema.setdefault("properties", {})
        if reason := excess(self.counts, dialect.per_schema) or excess(self.counts, dialect.per_request):
            raise NotStrict(f"it has {reason}")

    def _fit(self, given: Any, path: str, level: int) -> Shape:
        self.counts["shapes"] += 1
        if self.counts["shapes"] > _MAX_SHAPES:
            self._refuse_if_strict("it is too large")
            self.cuts.add("it is too large or too deep")
            return {}
        shape = merged(given)
        if "const" in shape:
            shape["enum"] = [shape.pop("const")]
        if "properties" in shape and types_in(shape) in ([], ["object"]):
            shape = flattened(shape)
        if self._dialect.strict:
            shape = _of_one_type(shape)
        rules = list(shape.pop(RULES, ()))
        if choice := next((each for each in ("anyOf", "oneOf") if each in shape), None):
            cases = [case for case in shape.pop(choice) if case is not False] or [False]
            shared = {name: shape.pop(name) for name in list(shape) if name not in ANNOTATIONS}
            fitted = self._choice([{"allOf": [case, shared]} for case in cases], path, level)
        else:
            fitted = self._single(shape, rules, path, level)
        told: list[str] = []
        for keyword, value in shape.items():
            if self._dialect.keeps(keyword, value):
                fitted[keyword] = value
            elif keyword in _CONSTRAINTS:
                rules.append(rule(keyword, value))
            elif keyword in ("default", "examples") and value is not None:
                told.append(rule(keyword, value))
        if rules:
            self.moved.add(path or "the arguments")
        said = f"({'; '.join(rules + told)})" if rules or told else ""
        if description := f"{shape.get('description') or fitted.get('description', '')} {said}".strip():
            fitted["description"] = description
        return fitted

    def _choice(self, cases: list[Shape], path: str, level: int) -> Shape:
        fitted = [self._fit(case, path, level) for case in cases]
        flat = [each for case in fitted for each in (case["anyOf"] if case.keys() == {"anyOf"} else [case])]
        self.counts["parameters of several types"] += len(flat) > 1
        return flat[0] if len(flat) == 1 else {"anyOf": flat}

    def _single(self, shape: Shape, rules: list[str], path: str, level: int) -> Shape:
        """Takes the keywords that it uses out of `shape`."""
        types = types_in(shape)
        if types:
            used = (_BY_TYPE.get("number" if name == "integer" else name, set()) for name in types)
            for keyword in _TYPED.difference(*used):
                shape.pop(keyword, None)
        else:
            self._refuse_if_strict(f"{path} has no type")
        fitted = {"type": shape.pop("type")} if types else {}
        if shape.get("enum") and not any(isinstance(each, dict | list) for each in shape["enum"]):
            fitted["enum"] = values = shape.pop("enum")
            size = sum(len(each) for each in values if isinstance(each, str))
            self.counts.update({"enum values": len(values), "characters in names and enum values": size})
            self.counts |= Counter({"characters in one enum of over 250 values": size * (len(values) > 250)})
        if "array" in types or "items" in shape:
            fitted["items"] = self._items(shape, rules, f"{path}[]", level)
        if "object" in types or "properties" in shape:
            fitted |= self._object(shape, rules, path, level)
        return fitted

    def _items(self, shape: Shape, rules: list[str], path: str, level: int) -> Shape:
        items = shape.pop("items", True)
        first = shape.pop("prefixItems", [])
        if isinstance(items, list):
            first, items = items, shape.pop("additionalItems", True)
        if first:
            rules.append(rule("the first items, in order", first))
            is_closed = items is False or shape.get("maxItems", len(first) + 1) <= len(first)
            kinds = [*first] if is_closed else [*first, items]
            items = {"anyOf": [each for at, each in enumerate(kinds) if each not in kinds[:at]]}
            if is_closed:
                shape.setdefault("maxItems", len(first))
        return self._fit(items, path, level)

    def _object(self, shape: Shape, rules: list[str], path: str, level: int) -> Shape:
        dialect, place = self._dialect, path or "the arguments"
        is_free = "properties" not in shape or bool(path and not shape["properties"])
        members = {name: each for name, each in shape.pop("properties", {}).items() if each is not False}
        required = list(shape.pop("required", ()))
        others = True if "patternProperties" in shape else shape.pop("additionalProperties", None)
        if others is None and shape.get("unevaluatedProperties") is False and not rules:
            others = shape.pop("unevaluatedProperties")
        if others is not False and (is_free or others is not None):
            self._refuse_if_strict(f"{place} can have members of any name")
        members |= {name: others or True for name in required if name not in members}
        if not path and (names := dialect.parameter_names):
            for name in [name for name in members if not names.fullmatch(name)]:
                self._refuse_if_strict(f"the provider refuses the parameter name {name!r}")
                need = "required" if name in required else "optional"
                rules.append(rule(f"also takes the {need} parameter {name!r}", members.pop(name)))
                others = True
        properties = {
            name: self._fit(each, f"{path}.{name}" if path else name, level + 1)
            for name, each in members.items()
        }
        optional = properties.keys() - set(required)
        self.counts.update({"properties": len(properties), "optional parameters": len(optional)})
        self.counts["characters in names and enum values"] += sum(map(len, properties))
        self.counts |= Counter({"levels of nesting": level})
        if dialect.all_required:
            properties |= {name: _or_null(properties[name]) for name in optional}
            return {"properties": properties, "required": list(properties), "additionalProperties": False}
        fitted: Shape = {"properties": properties} if properties or dialect.strict else {}
        if required := [name for name in required if name in properties]:
            fitted["required"] = required
        if dialect.strict or others is False:
            fitted["additionalProperties"] = False
        elif others is not None:
            fitted["additionalProperties"] = self._fit(others, f"{path}.*", level + 1) or True
        return fitted

    def _refuse_if_strict(self, reason: str) -> None:
        if self._dialect.strict:
            raise NotStrict(reason)


def _of_one_type(shape: Shape) -> Shape:
    """A grammar wants one stated type in each place, so several become a choice."""
    if "anyOf" in shape or "oneOf" in shape:
        return shape
    types, values = types_in(shape), shape.get("enum")
    implied = [name for name, keyword in (("object", "properties"), ("array", "items")) if keyword in shape]
    types = types or list(dict.fromkeys(map(type_of, values or ()))) or implied
    cases: list[Shape] = [{"type": name} for name in types]
    if values:
        for case in cases:
            kinds = ("integer", "number") if case["type"] in ("integer", "number") else (case["type"],)
            case["enum"] = [each for each in values if type_of(each) in kinds]
        cases = [{"type": "null"} if case["type"] == "null" else case for case in cases if case["enum"]]
    rest = {keyword: value for keyword, value in shape.items() if keyword not in ("type", "enum")}
    return rest | (cases[0] if len(cases) == 1 else {"anyOf": cases} if cases else {})


def _or_null(fitted: Shape) -> Shape:
    described = {"description": fitted.pop("description")} if "description" in fitted else {}
    cases = fitted.get("anyOf", [fitted])
    null = [] if any(case.get("type") == "null" for case in cases) else [{"type": "null"}]
    return {"anyOf": cases + null} | described
