"""Checks a step's arguments against its tool's schema, as far as they are known before the plan starts."""

import dataclasses
import json
import re
from collections.abc import Iterator

from callwarden.plans import format as form
from callwarden.plans.format import Json
from callwarden.registry.tool import Tool
from callwarden_policy.errors import Fault, Invalid

_OF_NAMES = ("missing_field", "unknown_field", "bound_field")
_BIND_IT = "A value inside the quotes could change the query. Write :name there, and give it in parameters."


def literal_faults(step: Json, place: str, tool: Tool) -> Iterator[Fault]:
    first = step.get("arguments", {})
    faults = _faults(first, tool)
    later = (
        [each for each in _faults(first | step["next"], tool) if each not in faults] if "next" in step else []
    )
    for key, found in (("arguments", faults), ("next", later)):
        yield from (moved(fault, f"{place}.{key}") for fault in found)


def moved(fault: Fault, place: str) -> Fault:
    return dataclasses.replace(fault, field=f"{place}.{fault.field}" if fault.field else place)


def _faults(arguments: Json, tool: Tool) -> list[Fault]:
    unknown = [field for field, _ in form.texts(arguments, "")]
    try:
        faults = tool.parameters.faults(tool.parameters.read(json.dumps(arguments, ensure_ascii=False))[1])
    except Invalid as error:
        return list(error.faults)
    if tool.is_free_form and isinstance(sql := arguments.get("sql"), str) and _quotes_a_value(sql):
        return [Fault("invalid_value", _BIND_IT, "sql")]
    return [
        fault
        for fault in faults
        if fault.code in _OF_NAMES or not any(_is_within(field, fault.field) for field in unknown)
    ]


def _quotes_a_value(sql: str) -> bool:
    return any(
        "${" in quoted for quoted in re.sub(r"\$\{[^{}]*\}", "${", sql.replace("$${", "")).split("'")[1::2]
    )


def _is_within(field: str, outer: str) -> bool:
    return not outer or field == outer or field.startswith((f"{outer}.", f"{outer}["))
