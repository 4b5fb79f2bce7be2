"""Turns an encoded table back into Python values. A value that Python cannot hold exactly stays text.

Python tools import this under their own interpreter: standard library only, Python 3.10.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from callwarden_sandbox.sql.column_types import FLOATS, INTEGERS, TIMES, TIMESTAMPS, ColumnType, parse_type

_FRACTION = re.compile(r"(?<=\.)\d+")
_FIXED_DURATION = re.compile(r"P(?:(-?\d+)D)?(?:T(?:(-?\d+)H)?(?:(-?\d+)M)?(?:(-?[\d.]+)S)?)?")


def decode_rows(table: dict[str, Any]) -> list[dict[str, Any]]:
    """One dict for each row. Where names repeat, the later columns become `name_1`, `name_2` and so on."""
    names = _distinct([column["name"] for column in table["columns"]])
    types = [parse_type(column["type"]) for column in table["columns"]]
    return [dict(zip(names, map(_decode, row, types), strict=True)) for row in table["rows"]]


def _distinct(names: list[str]) -> list[str]:
    result: list[str] = []
    for name in names:
        candidate, number = name, 0
        while candidate in result or (number and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        result.append(candidate)
    return result


def _decode(value: Any, kind: ColumnType) -> Any:
    if isinstance(value, str):
        parse = _PARSERS.get(kind.name)
        try:
            return parse(value) if parse else value
        except (ValueError, OverflowError, RecursionError):
            return value
    if isinstance(value, dict):
        return {
            name: _decode(value[name], child) for name, child in zip(kind.fields, kind.children, strict=True)
        }
    if not isinstance(value, list):
        return value
    if kind.name == "TUPLE":
        return tuple(map(_decode, value, kind.children))
    if kind.name == "MAP":
        key_type, value_type = kind.children
        pairs = [(_decode(entry["key"], key_type), _decode(entry["value"], value_type)) for entry in value]
        try:
            return dict(pairs)
        except TypeError:
            return pairs
    # A PostgreSQL array has any number of dimensions under one type name.
    return [_decode(item, kind.children[0] if kind.name == "LIST" else kind) for item in value]


def _for_python(text: str) -> str:
    """Python 3.10 reads neither Z nor short fractions; later versions drop nanoseconds and move 24:00."""
    fraction = _FRACTION.search(text)
    if text.startswith("24:") or (fraction and len(fraction[0]) > 6):
        raise ValueError(text)
    return _FRACTION.sub(lambda digits: digits[0].ljust(6, "0"), text).replace("Z", "+00:00")


def _duration(text: str) -> timedelta:
    match = _FIXED_DURATION.fullmatch(text)
    if match is None:  # Months have no fixed length.
        raise ValueError(text)
    days, hours, minutes, seconds = match.groups("0")
    microseconds = int(Decimal(seconds) * 1_000_000)
    return timedelta(days=int(days), hours=int(hours), minutes=int(minutes), microseconds=microseconds)


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(INTEGERS, int),
    **dict.fromkeys(FLOATS, float),
    **dict.fromkeys(TIMES, lambda text: time.fromisoformat(_for_python(text))),
    **dict.fromkeys(TIMESTAMPS, lambda text: datetime.fromisoformat(_for_python(text))),
    "DATE": date.fromisoformat,
    "INTERVAL": _duration,
    "DECIMAL": Decimal,
    "BLOB": base64.b64decode,
    "UUID": UUID,
    "JSON": json.loads,
    "VARIANT": json.loads,
}
