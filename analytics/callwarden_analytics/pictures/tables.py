"""A table as the pictures need it, from whatever shape a tool gave."""

import json
import re
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel

from callwarden_analytics.pictures.words import one_line
from callwarden_policy.errors import Fault, Invalid, did_you_mean, nearest
from callwarden_sandbox.sql.column_types import FLOATS, INTEGERS, TIMESTAMPS

type Kind = Literal["number", "date", "time", "text"]
type Value = Decimal | date | datetime | str | bool | None

MAX_COLUMNS = 200
_UNSAID_UNITS = ("unspecified", "count", "ratio", "rank")
_NAMES_A_THING = re.compile(
    r"(?i:(^|[_ ])(id|key|code|no|zip|year|quarter|month|week|hour|rank))$|[a-z]I[Dd]$"
)
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,40})\.\d{1,40}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[:.\d]*(Z|[-+]\d\d:?\d\d)?")


class Column(BaseModel):
    name: str
    label: str
    kind: Kind
    is_quantity: bool = False
    """A year or an id is a number, but not one to draw or to group the digits of."""
    is_exact: bool = False
    unit: str = ""
    grain: str = ""

    @property
    def is_yardstick(self) -> bool:
        """What another column is measured against."""
        return self.name in ("baseline", "expected")


class Table(BaseModel):
    columns: list[Column]
    rows: list[list[Any]]
    """As JSON had them."""
    about: dict[str, Any] = {}
    """The result's other members, such as its period."""
    zone: str = "UTC"

    def values(self, column: Column) -> list[Value]:
        """Typed, with zone-aware times in the table's zone. What does not fit its column's type stays text."""
        index, zone = self.columns.index(column), ZoneInfo(self.zone)
        return [_typed(row[index], column.kind, zone) for row in self.rows]

    def column(self, name: str, field: str) -> Column:
        names = tuple(each.name for each in self.columns)
        if name in names:
            return self.columns[names.index(name)]
        for each in self.columns:
            if name.casefold() in (each.name.casefold(), each.label.casefold()):
                return each
        close = nearest(name, names)
        message = f"The result has no column {name!r}.{did_you_mean(close)}"
        raise Invalid(Fault("unknown_column", message, field, names, close))

    def only(self, columns: list[Column]) -> "Table":
        indexes = sorted({self.columns.index(each) for each in columns})
        rows = [[row[index] for index in indexes] for row in self.rows]
        return self.model_copy(update={"columns": [self.columns[index] for index in indexes], "rows": rows})


def tables_in(output: Any, field: str, zone: str | None = None) -> dict[str, Table]:
    """The output itself, under the name "", and each member that is a table or a list of objects."""
    members = output if isinstance(output, dict) else {}
    parts = {name: each for name, each in {"": output, **members}.items() if _holds_rows(name, each)}
    if "" in parts:  # Lists beside a table only describe it.
        parts = {name: each for name, each in parts.items() if not name or isinstance(each, dict)}
    if not parts:
        message = "That result holds no rows. Give the call_id of a table or of a list of objects."
        raise Invalid(Fault("not_a_table", message, field))
    period = members.get("period")
    zone = _zone(zone or (str(period.get("time_zone", "UTC")) if isinstance(period, dict) else "UTC"))
    shared = {name: members[name] for name in ("period", "baseline", "filters") if name in members}
    return {name: _table(part, shared, zone, field) for name, part in parts.items()}


def _holds_rows(name: str, value: Any) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("columns"), list) and isinstance(value.get("rows"), list)
    is_list = isinstance(value, list) and (bool(value) or not name) and name != "filters"
    return is_list and all(isinstance(each, dict) for each in value)


def _table(part: Any, shared: dict[str, Any], zone: str, field: str) -> Table:
    if isinstance(part, list):
        part = {"columns": list(dict.fromkeys(name for row in part for name in row)), "rows": part}
    given = [each if isinstance(each, dict) else {"name": each} for each in part["columns"]]
    if len(given) > MAX_COLUMNS:
        raise Invalid(Fault("too_large", f"That result has over {MAX_COLUMNS} columns. Select fewer.", field))
    names = [str(each.get("name", "")) for each in given]
    rows = [[row.get(name) for name in names] if isinstance(row, dict) else row for row in part["rows"]]
    if not all(isinstance(row, list) and len(row) == len(names) for row in rows):
        raise Invalid(Fault("not_a_table", "That result's rows do not match its columns.", field))
    columns: list[Column] = []
    for index, (name, each) in enumerate(zip(names, given, strict=True)):
        unique = f"{name}_{index + 1}" if name in names[:index] else name
        columns.append(_column(unique, each, [row[index] for row in rows if row[index] is not None]))
    about = shared | {
        name: part[name] for name in ("truncated", "notes", "totals", "summary") if name in part
    }
    return Table.model_construct(columns=columns, rows=rows if columns else [], about=about, zone=zone)


def _column(name: str, given: dict[str, Any], present: list[Any]) -> Column:
    sql = str(given.get("type", "")).upper()
    is_decimal = sql.startswith(("DECIMAL", "NUMERIC")) and not sql.endswith("]")
    kind: Kind
    if is_decimal or sql in INTEGERS or sql in FLOATS:
        kind = "number"
    else:
        kind = "date" if sql == "DATE" else "time" if sql in TIMESTAMPS else _inferred(present, sql)
    role, unit, words = given.get("role"), str(given.get("unit") or ""), name.replace("_", " ")
    return Column(
        name=name,
        label=one_line(str(given.get("label") or words[:1].upper() + words[1:]), 100),
        kind=kind,
        is_quantity=kind == "number" and (role == "metric" if role else not _NAMES_A_THING.search(name)),
        is_exact=not any(isinstance(each, float) for each in present),
        unit="" if unit in _UNSAID_UNITS else "%" if unit == "percent" else one_line(unit, 40),
        grain=str(given.get("grain", "")),
    )


def _inferred(present: list[Any], sql: str) -> Kind:
    def all_like(pattern: re.Pattern[str], *types: type) -> bool:
        return all(type(each) in types or (type(each) is str and pattern.fullmatch(each)) for each in present)

    if not present or sql.startswith(("VARCHAR", "TEXT")):
        return "text"
    if all_like(_DECIMAL, int, float):
        return "number"
    return "date" if all_like(_DATE) else "time" if all_like(_TIME) else "text"


def _typed(raw: Any, kind: Kind, zone: ZoneInfo) -> Value:
    if raw is None or isinstance(raw, bool):
        return raw
    if isinstance(raw, list | dict):
        return json.dumps(raw, ensure_ascii=False)
    text = str(raw)
    try:
        if kind == "number":
            number = Decimal(text)
            return number if number.is_finite() and abs(number.adjusted()) < 300 else text
        if kind == "date":
            return date.fromisoformat(text)
        if kind == "time":
            moment = datetime.fromisoformat(text)
            return moment.astimezone(zone) if moment.tzinfo else moment
    except (ValueError, InvalidOperation, OverflowError):
        pass
    return text


def _zone(name: str) -> str:
    try:
        return str(ZoneInfo(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = f"{name!r} is not a time zone. Give one such as Europe/Berlin or UTC."
        raise Invalid(Fault("invalid_value", message, "time_zone")) from None
