"""Finds one's way around a JSON Schema. The validator alone decides what is valid."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

type Shape = Mapping[str, Any]

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_MAX_REFERENCES = 8


def follow(root: Any, steps: Iterable[str | int]) -> Shape:
    for step in steps:
        try:
            root = root[int(step) if isinstance(root, list) else step]
        except (LookupError, TypeError, ValueError):
            return {}
    return root if isinstance(root, dict) else {}


def alternatives(root: Shape, shape: Any, references: int = 0) -> Iterator[Shape]:
    """`shape`, and every shape that it refers to or combines, at the same place in the value."""
    if not isinstance(shape, dict) or references > _MAX_REFERENCES:
        return
    yield shape
    if (reference := shape.get("$ref", "")).startswith("#"):
        yield from alternatives(root, follow(root, reference.split("/")[1:]), references + 1)
    for combinator in _COMBINATORS:
        for member in shape.get(combinator, ()):
            yield from alternatives(root, member, references)


def types_of(root: Shape, shape: Any) -> set[str]:
    stated = (each.get("type", ()) for each in alternatives(root, shape))
    return {name for types in stated for name in ([types] if isinstance(types, str) else types)}


def names_in(part: Any) -> frozenset[str]:
    if isinstance(part, list):
        return frozenset().union(*map(names_in, part))
    if not isinstance(part, dict):
        return frozenset()
    declared = part.get("properties")
    return names_in(list(part.values())).union(declared if isinstance(declared, dict) else ())


def holds_secret(root: Shape, shape: Any) -> bool:
    """Whether any part of the value is marked `writeOnly` or as a password, as pydantic's SecretStr is."""
    seen: set[int] = set()
    waiting = [shape]
    while waiting:
        part = waiting.pop()
        if isinstance(part, list):
            waiting += part
        elif isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            if part.get("writeOnly") is True or part.get("format") == "password":
                return True
            waiting += part.values()
            if isinstance(part.get("$ref"), str):
                waiting.append(follow(root, part["$ref"].split("/")[1:]))
    return False


def outline(schemas: Iterable[Shape]) -> Shape:
    """The names that any of the schemas uses, at each place where none of them allows others."""

    def merge(places: list[tuple[Shape, Any]], depth: int) -> Shape:
        shapes = [(root, each) for root, shape in places for each in alternatives(root, shape)]
        members: dict[str, list[tuple[Shape, Any]]] = {}
        for root, shape in shapes:
            for name, member in shape.get("properties", {}).items():
                members.setdefault(name, []).append((root, member))
        types = [types_of(root, shape) - {"null"} for root, shape in places]
        if depth and (depth > _MAX_REFERENCES or not all(types)):
            return {}
        if depth and all(each == {"array"} for each in types):
            items = [(root, shape.get("items")) for root, shape in shapes if shape.get("type") == "array"]
            return {"type": "array", "items": merge(items, depth + 1)} if items else {}
        is_open = any(shape.get("type") == "object" and "properties" not in shape for _, shape in shapes)
        if depth and (is_open or not members or any(each != {"object"} for each in types)):
            return {}
        return {
            "type": "object",
            "properties": {name: merge(each, depth + 1) for name, each in members.items()},
        }

    return merge([(schema, schema) for schema in schemas], 0)
