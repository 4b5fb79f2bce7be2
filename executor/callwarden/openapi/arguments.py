"""A tool's parameters, as they are gathered from the places of a request."""

import itertools
import re
from collections.abc import Collection

from callwarden.openapi.document import Node, Unsupported
from callwarden.openapi.keywords import types_of
from callwarden.openapi.schemas import Schemas

_MAX_PARAMETERS = 1000


class Arguments:
    def __init__(self, schemas: Schemas, omitted: Collection[str]) -> None:
        self.schemas, self.omitted = schemas, omitted
        self.properties: Node = {}
        self.required: list[str] = []

    def add(self, place: str, name: str, schema: Node, required: bool, style: str = "") -> str:
        """Gives the placeholder. Only this writes one, so nothing in the document can."""
        if len(self.properties) >= _MAX_PARAMETERS:
            raise Unsupported(f"it has over {_MAX_PARAMETERS} parameters")
        plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")[:48] or place
        names = itertools.chain(
            [plain, f"{place}_{plain}"], (f"{place}_{plain}_{n}" for n in itertools.count(2))
        )
        chosen = next(each for each in names if each not in self.properties)
        self.properties[chosen] = schema | {"readOnly": False}  # An id is often both returned and asked for.
        self.required += [chosen] * required
        return f"{{{chosen}|{style}}}" if style else f"{{{chosen}}}"

    def kinds(self, schema: Node, depth: int = 0) -> set[str]:
        """The types that a value may have."""
        self.schemas.document.spend()
        schema = self.schemas.opened(schema)
        implied = {"properties": "object", "items": "array"}
        found = {*types_of(schema), *(kind for key, kind in implied.items() if key in schema)}
        return found.union(*(self.kinds(each, depth + 1) for each in schema.get("anyOf", ()) if depth < 2))

    def style_in_form(self, schema: Node, given: Node) -> str:
        """For a query parameter, or for a form's member with its `encoding`."""
        style, kinds = given.get("style", "form"), self.kinds(schema)
        explodes = given.get("explode", style == "form")
        if not kinds & {"array", "object"}:
            return ""
        if style == "deepObject":
            return "indexed" if "array" in kinds else ""
        if explodes:
            return "spread" if "object" in kinds else ""
        return "space" if style == "spaceDelimited" else "pipe" if style == "pipeDelimited" else "comma"

    @property
    def schema(self) -> Node:
        return {"type": "object", "properties": self.properties, "required": self.required}
