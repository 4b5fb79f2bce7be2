"""The one JSON encoding of results, and the caps on their rows and bytes.

Drivers turn infinite dates, nanoseconds and months into other values without a word. So the engines hand
over only booleans, integers, doubles, bytes and containers as Python values, and the rest as their own text.
"""

import math
import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from pydantic_core import to_json

from callwarden_sandbox.sql.column_types import FLOATS, TIMESTAMPS, ColumnType, parse_type

type Encoder = Callable[[Any], Any]

_FIRST_BATCH = 16
_LARGEST_BATCH = 2048
_SAFE_INTEGER = 2**53 - 1
_WIDE_INTEGERS = ("BIGINT", "UBIGINT", "HUGEINT", "UHUGEINT", "BIGNUM")
_MOMENT = re.compile(r"(\d+)(-\d\d-\d\d)( \(BC\))?(?: ([\d:.]+))?(\+00)?( BC)?")
_INTERVAL = re.compile(
    r"(?:([-+]?\d+) years? ?)?(?:([-+]?\d+) mon(?:th)?s? ?)?(?:([-+]?\d+) days? ?)?"
    r"(?:([-+]?)(\d+):(\d+):(\d+)(\.\d+)?)?"
)


def first_batch(max_rows: int) -> int:
    """How many rows `encode_table` asks for first. Few, since their size is not yet known."""
    return min(_FIRST_BATCH, max_rows + 1)


def encode_table(
    columns: list[tuple[str, str]],
    fetch: Callable[[int], Sequence[Sequence[Any]]],
    max_rows: int,
    max_bytes: int,
) -> dict[str, Any]:
    """Fetches at most `max_rows + 1` rows, and keeps those whose table fits `max_bytes` as compact JSON."""
    rows: list[list[Any]] = []
    table = {
        "columns": [{"name": name, "type": kind} for name, kind in columns],
        "rows": rows,
        "truncated": False,
    }
    types = [parse_type(kind) for _, kind in columns]
    room = max_bytes - len(to_json(table)) + 1  # The first row needs no comma.
    wanted = first_batch(max_rows)
    while True:
        wanted = min(wanted, max_rows + 1 - len(rows))
        fetched = fetch(wanted)
        batch = _encode_rows(fetched[: max_rows - len(rows)], types)
        size = len(to_json(batch)) - 1 if batch else 0
        if size > room:
            batch = _leading_rows(batch, room)
        rows += batch
        room -= size
        table["truncated"] = len(batch) < len(fetched)
        if table["truncated"] or len(fetched) < wanted:
            return table
        # Batches grow only while rows like the last ones would fit, which bounds the memory held.
        wanted = min(_LARGEST_BATCH, wanted * 8, room * len(batch) // size + 1)


def _leading_rows(rows: list[list[Any]], room: int) -> list[list[Any]]:
    for count, row in enumerate(rows):
        room -= len(to_json(row)) + 1
        if room < 0:
            return rows[:count]
    return rows


def _encode_rows(fetched: Sequence[Sequence[Any]], types: list[ColumnType]) -> list[list[Any]]:
    rows = list(map(list, fetched))
    for index, kind in enumerate(types):
        encode = _encoder(kind)
        if encode is None:
            continue
        values = [row[index] for row in fetched]
        if not _already_encoded(values, kind.name):
            for row, value in zip(rows, values, strict=True):
                if value is not None:
                    row[index] = encode(value)
    return rows


def _already_encoded(values: list[Any], name: str) -> bool:
    """One pass at C speed, which spares most columns any work on their cells."""
    present = filter(None, values)
    if name == "DOUBLE":
        return math.isfinite(sum(present))
    if name in _WIDE_INTEGERS and name != "BIGNUM":
        return bool(max(map(abs, present), default=0) <= _SAFE_INTEGER)
    if name == "DATE":
        return max(map(len, present), default=0) <= len("2000-01-01")
    if name == "DECIMAL":
        text = " " + " ".join(present)
        return " ." not in text and "-." not in text
    return False


@lru_cache(maxsize=1024)
def _encoder(kind: ColumnType) -> Encoder | None:
    """How to encode a value that is not NULL; None when it needs nothing."""
    if kind.name == "LIST":
        return _list_encoder(kind.children[0])
    children = [_nullable(child) for child in kind.children]
    if kind.name == "STRUCT":
        return lambda value: {name: f(value[name]) for name, f in zip(kind.fields, children, strict=True)}
    if kind.name == "TUPLE":
        return lambda value: [f(item) for item, f in zip(value, children, strict=True)]
    if kind.name == "MAP":
        nested_keys = kind.children[0].name in ("LIST", "STRUCT", "TUPLE", "MAP")
        return lambda value: [
            {"key": children[0](key), "value": children[1](item)}
            for key, item in (
                zip(value["key"], value["value"], strict=True) if nested_keys else value.items()
            )
        ]
    return _SCALARS.get(kind.name)


def _nullable(kind: ColumnType) -> Encoder:
    encode = _encoder(kind)
    return lambda value: value if value is None or encode is None else encode(value)


def _list_encoder(item_type: ColumnType) -> Encoder:
    encode_item = _nullable(item_type)

    def encode(values: Sequence[Any]) -> list[Any]:
        # A PostgreSQL array has any number of dimensions under one type name.
        deeper = item_type.name != "LIST" and values and isinstance(values[0], list)
        return list(map(encode if deeper else encode_item, values))

    return encode


def _integer(value: int | str) -> int | str:
    long_text = isinstance(value, str) and len(value) > 17  # int() refuses very long text.
    return str(value) if long_text or abs(int(value)) > _SAFE_INTEGER else int(value)


def _float(value: float | str) -> float | str:
    number = float(value)
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def _decimal(text: str) -> str:
    return text.replace(".", "0.") if text.startswith((".", "-.")) else text


def _moment(text: str) -> str:
    if text[4] == "-" and "B" not in text:
        return text.replace(" ", "T").replace("+00", "Z")
    match = _MOMENT.fullmatch(text)
    if match is None:  # infinity or -infinity
        return text
    # ISO 8601 has a year 0, which is 1 BC, and signs the years that do not fit four digits.
    year = 1 - int(match[1]) if match[3] or match[6] else int(match[1])
    clock = f"T{match[4]}" if match[4] else ""
    return f"{year:{'04' if year == 0 else '+05'}}{match[2]}{clock}{'Z' if match[5] else ''}"


def _zoned_time(text: str) -> str:
    return f"{text}:00" if text[-3] in "+-" else text


def _interval(text: str) -> str:
    match = _INTERVAL.fullmatch(text)
    if match is None:  # infinity or -infinity
        return text
    years, months, days, sign, hours, minutes, seconds, fraction = match.groups("")
    sign = sign.strip("+")
    date = "".join(f"{int(n)}{unit}" for n, unit in ((years, "Y"), (months, "M"), (days, "D")) if n)
    clock = "".join(f"{sign}{int(n)}{unit}" for n, unit in ((hours, "H"), (minutes, "M")) if n.strip("0"))
    if seconds.strip("0") or fraction:
        clock += f"{sign}{int(seconds)}{fraction}S"
    return f"P{date}T{clock}" if clock else f"P{date or 'T0S'}"


_SCALARS: dict[str, Encoder] = {
    **dict.fromkeys(_WIDE_INTEGERS, _integer),
    **dict.fromkeys(FLOATS, _float),
    **dict.fromkeys({"DATE", *TIMESTAMPS}, _moment),
    "TIME WITH TIME ZONE": _zoned_time,
    "INTERVAL": _interval,
    "DECIMAL": _decimal,
    "BLOB": lambda value: b64encode(value).decode(),
}
