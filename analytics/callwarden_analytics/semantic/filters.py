"""Turns the values that people say into those that are stored, among the rows that the caller may see."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.model import Field
from callwarden_analytics.semantic.names import LISTED, folded
from callwarden_analytics.semantic.selection import Selection
from callwarden_analytics.semantic.times import is_temporal
from callwarden_policy.errors import Fault, Invalid, did_you_mean, nearest
from callwarden_sandbox.sql.column_types import FLOATS, INTEGERS, parse_type

_SEARCHED = 1000
_NUMBER = re.compile(r"[-+]?\d{1,30}(\.\d{1,30})?")
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False, "1": True, "0": False}
_COUNTS = {
    "in": "at least one value",
    "not_in": "at least one value",
    "is_null": "no values",
    "not_null": "no values",
}


def is_numeric(kind: str) -> bool:
    return parse_type(kind).name in INTEGERS | FLOATS | {"DECIMAL"}


def resolved(layer: Layer, given: Mapping[str, Any], place: str, near: Sequence[str]) -> dict[str, Any]:
    field = layer.field(given["dimension"], f"{place}.dimension", near)
    op, values = given.get("op", "in"), given.get("values", [])
    wanted = _COUNTS.get(op, "one value")
    if not {"at least one value": bool(values), "no values": not values, "one value": len(values) == 1}[
        wanted
    ]:
        raise Invalid(Fault("invalid_value", f"{op} takes {wanted}.", f"{place}.values"))
    kind = layer.source.type_of(field.name)
    # That no order has this total, or that date, is an answer. A region that is not there is a mistake.
    is_quantity = is_temporal(kind) or (is_numeric(kind) and not field.is_dimension)
    if op in ("in", "not_in") and not is_quantity:
        stored = _Values(layer, field).stored(values, f"{place}.values")
        values = sorted(dict.fromkeys(stored), key=str)
    else:
        typed = [_typed(value, "VARCHAR" if op == "contains" else kind) for value in values]
        if None in typed:
            index, example = (
                typed.index(None),
                "an ISO date such as 2025-03-31" if is_temporal(kind) else f"a {kind}",
            )
            message = f"{field.name} cannot be compared with {values[index]!r}. Give {example}."
            raise Invalid(Fault("invalid_value", message, f"{place}.values[{index}]"))
        values = typed
    return {"dimension": field.name, "op": op, "values": values}


def visible_values(layer: Layer, field: Field, most: int, like: str = "") -> list[Any]:
    """The first in order, or those that contain `like` without regard to case, spaces, hyphens and underscores."""
    if layer.sight.is_masked(field):
        return []
    bare = f"translate(lower(CAST({field.sql} AS VARCHAR)), ' _-', '')"
    test = f"strpos({bare}, translate(lower(:like), ' _-', '')) > 0" if like else f"{field.sql} IS NOT NULL"
    order = "length(CAST(v AS VARCHAR)), v" if like else "v"
    distinct = (
        f"SELECT DISTINCT {field.sql} AS v FROM {layer.model.datasets[field.dataset].aliased} WHERE {test}"
    )
    table = layer.source.table(
        f"SELECT v FROM ({distinct}) AS d ORDER BY {order} LIMIT {most}", {"like": like}
    )
    return [row[0] for row in table["rows"]]


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _typed(value: Any, kind: str) -> Any:
    """The value as a column of this type takes it, or None if it cannot."""
    text = as_text(value)
    if is_numeric(kind):
        if not (isinstance(value, float) or _NUMBER.fullmatch(text)):
            return None
        number = Decimal(text)
        return int(number) if number == number.to_integral_value() and abs(number) < 10**30 else float(number)
    if is_temporal(kind):
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return None
        exact = moment.date() if len(text) <= len("2025-03-31") else moment
        return exact.isoformat() if 1 < moment.year < 9999 else None
    if kind == "BOOLEAN":
        return _TRUTHS.get(text.casefold())
    if kind == "UUID":
        return text.lower() if _UUID.fullmatch(text) else None
    return None if "\0" in text else text


class _Values:
    def __init__(self, layer: Layer, field: Field) -> None:
        self._layer, self._field = layer, field
        self._kind = layer.source.type_of(field.name)
        self._listed: list[Any] | None = None
        self._most = max(1, min(_SEARCHED, layer.source.rows_left // 4))

    def stored(self, said: Sequence[Any], place: str) -> list[Any]:
        return [self._one(value, f"{place}[{index}]") for index, value in enumerate(said)]

    def _one(self, said: Any, place: str) -> Any:
        """A stored value means itself. Then come the model's aliases, and then other spellings of what is stored."""
        field, wanted = self._field, folded(as_text(said))
        aliased = [value for value, names in field.aliases.items() if wanted in map(folded, (value, *names))]
        for candidate in dict.fromkeys([said, *aliased]):
            if (value := _typed(candidate, self._kind)) is not None and self._exists(value):
                return value
        if self._listed is None:
            self._listed = visible_values(self._layer, field, self._most)
        known = self._listed
        if len(known) == self._most and "\0" not in wanted:
            known = list(
                dict.fromkeys(visible_values(self._layer, field, min(5, self._most), wanted) + known)
            )
        alike = [value for value in known if folded(as_text(value)) == wanted]
        if len(alike) == 1:
            return _typed(alike[0], self._kind)
        if alike:
            message = f"{said!r} could be {' or '.join(map(repr, alike))}. Give one or all of them exactly."
            raise Invalid(Fault("ambiguous_value", message, place, tuple(alike[:LISTED])))
        spellings = {
            name: text for text in map(as_text, known) for name in (*field.aliases.get(text, ()), text)
        }
        close = spellings.get(nearest(as_text(said), spellings), "")
        advice = did_you_mean(close) or (" Use one of those accepted." if known else "")
        message = f"{field.name} has no value {as_text(said)[:200]!r} that you may see.{advice}"
        raise Invalid(Fault("unknown_value", message, place, tuple(known[:LISTED]), close))

    def _exists(self, value: Any) -> bool:
        """Stops at the first match, so a value that is there costs little on a large table."""
        layer, field = self._layer, self._field
        selection = Selection(layer.model, layer.source)
        test, _ = selection.condition({"dimension": field.name, "values": [value]})
        sql = f"SELECT 1 AS found FROM {layer.model.datasets[field.dataset].aliased} WHERE {test} LIMIT 1"
        return bool(layer.source.table(sql, selection.parameters, keep="rows")["rows"])
