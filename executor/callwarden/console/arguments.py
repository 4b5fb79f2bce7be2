"""A form for a tool's parameters, and the JSON that its answers stand for. The pipeline alone judges them."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from callwarden.console.text import as_json
from callwarden.registry.tool import Tool
from callwarden.validation.shapes import alternatives, types_of


@dataclass
class Field:
    id: str
    """The control's name, which a parameter's own could not always be."""
    name: str
    description: str
    types: list[str]
    choices: list[Any]
    required: bool
    secret: bool
    default: str

    @property
    def is_text(self) -> bool:
        return self.types == ["string"] and not self.choices

    @property
    def is_long(self) -> bool:
        return bool({"object", "array"} & set(self.types)) or self.is_text


def fields_of(tool: Tool) -> list[Field]:
    schema, fields = tool.listing.input_schema, []
    for number, (name, shape) in enumerate(schema.get("properties", {}).items()):
        shapes, types = list(alternatives(schema, shape)), sorted(types_of(schema, shape) - {"null"})
        choices = [choice for each in shapes for choice in each.get("enum", ())]
        fields.append(
            Field(
                f"field-{number}",
                name,
                next((each["description"] for each in shapes if "description" in each), ""),
                types,
                choices or ([True, False] if types == ["boolean"] else []),
                name in schema.get("required", ()),
                name in tool.parameters.sensitive,
                next((as_json(each["default"], None) for each in shapes if "default" in each), ""),
            )
        )
    return fields


def arguments_of(tool: Tool, form: Mapping[str, str]) -> str:
    if form.get("json", "").strip():
        return form["json"]
    members = [
        f"{as_json(field.name)}: {_value(field, typed)}"
        for field in fields_of(tool)
        if (typed := form.get(field.id))
    ]
    return "{" + ", ".join(members) + "}"


def _value(field: Field, typed: str) -> str:
    """JSON goes on as it was typed, so that no number is rounded. Anything else is text."""
    if field.choices and typed in (numbers := [str(number) for number in range(len(field.choices))]):
        return as_json(field.choices[numbers.index(typed)], None)
    if not field.is_text:
        with contextlib.suppress(ValueError):
            from_json(typed, allow_inf_nan=False)
            return typed
    return as_json(typed)
