"""Makes one tool's parameters a schema that stands by itself, and is small enough for a model to read."""

import collections
import math
import re
from collections.abc import Iterator

from callwarden.openapi.document import Node
from callwarden.openapi.schemas import MAX_SIZE, Schemas, fitted, mapped, size

_WORTH_SHARING = 200
_MAX_INLINED = 4
_MAX_ALTERNATIVES = 200


def bundled(schemas: Schemas, root: Node) -> Node:
    """Where not everything fits, descriptions go before structure does."""
    root = fitted(root, MAX_SIZE * 4)
    bundle = _Bundle(schemas, root, described_levels=math.inf)
    return (bundle if bundle.has_everything else _Bundle(schemas, root, described_levels=1)).whole()


def writable(schemas: Schemas, schema: Node) -> Node:
    """Without the members that only the server sets."""
    members = schema.get("properties", {})
    gone = {name for name, each in members.items() if schemas.opened(each).get("readOnly")}
    kept = schema | {
        "properties": {name: each for name, each in members.items() if name not in gone},
        "required": [name for name in schema.get("required", ()) if name not in gone],
    }
    return {key: value for key, value in kept.items() if value or key not in ("properties", "required")}


def _references(schema: Node, *, nested: bool = True) -> Iterator[str]:
    found = [schema["$ref"]] if "$ref" in schema else []

    def look(part: Node) -> Node:
        found.extend(_references(part, nested=nested))
        return part

    mapped(schema if nested else {key: schema[key] for key in ("anyOf", "allOf") if key in schema}, look)
    return iter(found)


def _terse(schema: Node) -> Node:
    return {key: value for key, value in mapped(schema, _terse).items() if key != "description"}


class _Bundle:
    """The nearest schemas are kept while there is room. Of the rest, only the type remains."""

    def __init__(self, schemas: Schemas, root: Node, described_levels: float) -> None:
        self._schemas, self._root = schemas, root
        self._uses: collections.Counter[str] = collections.Counter()
        self._kept: dict[str, Node] = {}
        self._counts: dict[str, float] = {}
        self._names: dict[str, str] = {}
        self._unwritten: collections.deque[str] = collections.deque()
        level, room = list(_references(root)), max(MAX_SIZE - size(root), MAX_SIZE // 4)
        while level:
            new = {each: schemas.named(each) for each in level if each not in self._uses}
            schemas.document.spend(sum(map(size, new.values())))
            if described_levels <= 0:
                new = {reference: _terse(target) for reference, target in new.items()}
            self._uses.update(level)
            level, described_levels = [], described_levels - 1
            # The smallest come first, so that one large schema does not crowd out the rest.
            for needed, reference in sorted((size(target), each) for each, target in new.items()):
                if needed <= room:
                    room, self._kept[reference] = room - needed, new[reference]
                    level += _references(new[reference])
        self.has_everything = len(self._kept) == len(self._uses)

    def whole(self) -> Node:
        whole, shared = self._written(self._root, ()), {}
        while self._unwritten:
            reference = self._unwritten.popleft()
            shared[self._names[reference]] = self._written(self._kept[reference], (reference,))
        whole |= {"$defs": shared} if shared else {}
        self._schemas.document.spend(size(whole))
        return whole

    def _written(self, schema: Node, within: tuple[str, ...]) -> Node:
        self._schemas.document.spend()
        if reference := schema.get("$ref"):
            beside = {key: value for key, value in schema.items() if key not in ("$ref", "readOnly")}
            target = self._kept.get(reference) or self._schemas.named(reference)
            if reference not in self._kept or self._alternatives(reference) > _MAX_ALTERNATIVES:
                schema = {"type": target["type"], **beside} if "type" in target else beside
                schema |= {"writeOnly": True} if target.get("writeOnly") else {}
            elif self._is_inlined(reference, within):
                schema, within = target | beside, (*within, reference)
            else:
                return {"$ref": f"#/$defs/{self._name(reference)}", **beside}
        schema = writable(self._schemas, schema)
        schema.pop("readOnly", None)
        if schema.get("format") == "binary":
            del schema["format"]
        return mapped(schema, lambda each: self._written(each, within))

    def _is_inlined(self, reference: str, within: tuple[str, ...]) -> bool:
        if size(self._kept[reference]) < _WORTH_SHARING and not any(_references(self._kept[reference])):
            return True
        return self._uses[reference] == 1 and len(within) < _MAX_INLINED

    def _alternatives(self, reference: str) -> float:
        """How many schemas one value may be checked against. It has no end where one is its own alternative."""
        if reference not in self._counts:
            self._counts[reference] = math.inf
            others = _references(self._kept[reference], nested=False)
            self._counts[reference] = 1 + sum(
                self._alternatives(each) for each in others if each in self._kept
            )
        return self._counts[reference]

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_-]", "_", re.split(r"[/.]", reference)[-1])[:60] or "schema"
            self._names[reference] = f"{name}_{len(self._names)}" if name in self._names.values() else name
            while list(self._names.values()).count(self._names[reference]) > 1:
                self._names[reference] += "_"
            self._unwritten.append(reference)
        return self._names[reference]
