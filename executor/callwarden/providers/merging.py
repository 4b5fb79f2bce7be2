"""Turns a schema's combinators into one plain shape that allows at least what they allowed."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json

from callwarden.providers.inlining import Shape

RULES = "$rules"
"""Sentences for the description: what the shape's keywords no longer say."""
ANNOTATIONS = frozenset({"title", "description", "default", "examples"})
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def type_of(value: Any) -> str:
    return _TYPES.get(type(value), "null")


def types_in(shape: Shape) -> list[str]:
    stated = shape.get("type", [])
    return [stated] if isinstance(stated, str) else list(stated)


def rule(keyword: str, value: Any) -> str:
    return f"{keyword}: {to_json(value).decode()}"


def merged(shape: Any) -> Shape:
    """A copy without allOf."""
    if not isinstance(shape, dict):
        return {} if shape else {"not": {}}
    whole = {keyword: value for keyword, value in shape.items() if keyword != "allOf"}
    for part in map(merged, shape.get("allOf", ())):
        for keyword, value in part.items():
            if keyword not in whole:
                whole[keyword] = value
            elif whole[keyword] != value and keyword not in ANNOTATIONS:
                _join(whole, keyword, value)
    return whole


def _join(whole: Shape, keyword: str, value: Any) -> None:
    own = whole[keyword]
    if keyword == "properties":
        both = {name: {"allOf": [own[name], value[name]]} for name in own.keys() & value.keys()}
        whole[keyword] = own | value | both
    elif keyword in ("required", RULES):
        whole[keyword] = list(dict.fromkeys([*own, *value]))
    elif keyword == "type" and (common := _common(types_in(whole), types_in({"type": value}))):
        whole[keyword] = common[0] if len(common) == 1 else common
    else:
        if keyword in ("anyOf", "oneOf"):
            _lift(whole, value)
        whole[RULES] = [*whole.get(RULES, ()), rule(keyword, value)]


def _common(first: list[str], second: list[str]) -> list[str]:
    def allows(types: list[str], name: str) -> bool:
        return name in types or (name == "integer" and "number" in types)

    return [name for name in dict.fromkeys(first + second) if allows(first, name) and allows(second, name)]


def flattened(shape: Shape) -> Shape:
    """An object with every property that any of its cases has, and the choice between them in words."""
    plain = dict(shape)
    for keyword, how_many in (("oneOf", "exactly one"), ("anyOf", "at least one")):
        if cases := [merged(case) for case in plain.pop(keyword, ())]:
            _lift(plain, cases)
            if all(case.keys() == {"required"} for case in cases):
                listed = "; ".join(" and ".join(case["required"]) for case in cases)
                said = f"Give {how_many} of: {listed}"
            else:
                said = rule(f"Must fit {how_many} of", [_brief(case) for case in cases])
            plain[RULES] = [*plain.get(RULES, ()), said]
    depending = [*shape.get("dependentSchemas", {}).values(), *shape.get("dependencies", {}).values()]
    _lift(plain, [*depending, *(shape.get(keyword) for keyword in ("if", "then", "else"))], conditional=True)
    return plain


def _lift(plain: Shape, cases: Iterable[Any], conditional: bool = False) -> None:
    offered: dict[str, dict[bytes, Any]] = {}
    for case in cases:
        properties = flattened(merged(case)).get("properties", {}) if isinstance(case, dict) else {}
        for name, member in properties.items():
            if member is not False:
                offered.setdefault(name, {})[to_json(member)] = member
    own = plain.get("properties", {})
    # A condition tests for one value and says nothing of the others, so its properties may hold anything.
    lifted = {
        name: {} if conditional else {"anyOf": list(members.values())}
        for name, members in offered.items()
        if name not in own
    }
    if lifted:
        plain["properties"] = own | lifted


def _brief(case: Shape) -> Shape:
    """The properties are described where they were lifted to."""
    brief = {keyword: value for keyword, value in case.items() if keyword not in ANNOTATIONS}
    if "properties" in case:
        brief["properties"] = {name: _brief(merged(each)) for name, each in case["properties"].items()}
    return brief
