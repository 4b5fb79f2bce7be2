"""Reads and evaluates the expressions of a plan."""

import json
from collections.abc import Callable
from typing import Any

from callwarden_policy.errors import Fault, Invalid
from callwarden_sandbox.expressions import functions
from callwarden_sandbox.expressions.language import Expression, Wrong, kind_of
from callwarden_sandbox.expressions.templates import WrongAt, as_json, filled, parts_of
from callwarden_sandbox.inside import worker
from callwarden_sandbox.runners.refusals import as_refusals

type _Json = dict[str, Any]


def load(settings: _Json) -> worker.Runner:
    Expression("size(a) + 1").value({"a": []})  # The library's first use takes 20 ms.
    return _handle


@as_refusals()
def _handle(order: _Json, body: bytes) -> bytes:
    try:
        return as_json(_WORK[order["do"]](**json.loads(body))).encode()
    except WrongAt as error:
        raise Invalid(Fault("expression_failed", error.message[:1500], error.field[:500])) from None


def _describe(values: _Json, texts: list[str]) -> list[_Json]:
    return list(map(_described, texts))


def _described(text: str) -> _Json:
    try:
        parts = parts_of(text)
        expressions = [part for part in parts if isinstance(part, Expression)]
        for expression in expressions:
            expression.check()
    except Wrong as error:
        return {"error": str(error)}
    return {
        "uses": sorted({use for expression in expressions for use in expression.uses}),
        "around": "".join(part if isinstance(part, str) else "\0" for part in parts),
    }


def _fill(values: _Json, template: Any, field: str) -> Any:
    return filled(template, values, field)


def _decide(values: _Json, template: Any, field: str) -> bool:
    if isinstance(value := filled(template, values, field), bool):
        return value
    raise WrongAt(field, f"A condition must be true or false, but this is {kind_of(value)}. Compare it.")


def _each(values: _Json, items: Any, arguments: _Json, most: int, field: str) -> list[str]:
    """Every item's arguments, so that a mistake in the last is found before the first call."""
    place = f"{field}.for_each"
    found = filled(items, values, place)
    try:
        found = functions.records(found) if functions.is_table(found) else found
    except (ValueError, LookupError, TypeError) as error:
        raise WrongAt(place, f"The rows cannot be taken: {error}.") from None
    if not isinstance(found, list):
        raise WrongAt(place, f"for_each takes a list or a table, but this is {kind_of(found)}.")
    if len(found) > most:
        raise WrongAt(place, f"There are {len(found)} items, and max_iterations is {most}. No call was made.")
    return [
        as_json(filled(arguments, values | {"item": item, "index": index}, f"{field}.arguments"))
        for index, item in enumerate(found)
    ]


def _next(values: _Json, condition: Any, changes: _Json, field: str) -> _Json | None:
    return filled(changes, values, f"{field}.next") if _decide(values, condition, f"{field}.while") else None


def _merge(values: _Json, field: str) -> Any:
    parts = values["parts"]
    if all(isinstance(part, list) for part in parts):
        return [item for part in parts for item in part]
    if not all(functions.is_table(part) and part["columns"] == parts[0]["columns"] for part in parts):
        raise WrongAt(field, "merge must give a list for every call, or a table with the same columns.")
    return {
        "columns": parts[0]["columns"],
        "rows": [row for part in parts for row in part["rows"]],
        "truncated": any(part.get("truncated") for part in parts),
    }


_WORK: dict[str, Callable[..., Any]] = {
    "describe": _describe,
    "fill": _fill,
    "decide": _decide,
    "each": _each,
    "next": _next,
    "merge": _merge,
}
