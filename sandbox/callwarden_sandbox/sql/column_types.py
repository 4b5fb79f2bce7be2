"""Reads the type names that results carry, such as `STRUCT(id BIGINT, tags VARCHAR[])`.

Python tools import this under their own interpreter: standard library only, Python 3.10.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(r""""(?:[^"]|"")*"|'(?:[^']|'')*'|\[\d*\]|[(),]|[^\s(),\[]+""")

INTEGERS = frozenset(
    {sign + size for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")}
    | {"BIGNUM"}
)
FLOATS = frozenset({"FLOAT", "DOUBLE"})
TIMES = frozenset({"TIME", "TIME_NS", "TIME WITH TIME ZONE"})
TIMESTAMPS = frozenset(
    {"TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS", "TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS"}
)


class ColumnType(NamedTuple):
    name: str
    """Without its arguments: `DECIMAL`, `ENUM`. Lists and arrays are `LIST`."""
    children: tuple[ColumnType, ...] = ()
    fields: tuple[str, ...] = ()
    """The names of a struct's children."""


@lru_cache(maxsize=1024)
def parse_type(text: str) -> ColumnType:
    return _take_type(["", *reversed(_TOKEN.findall(text))])


def _take_type(stack: list[str]) -> ColumnType:
    name_words = []
    while stack[-1] not in ("", "(", ")", ",") and stack[-1][0] != "[":
        name_words.append(stack.pop())
    name = " ".join(name_words)
    children, fields = [], []
    if stack[-1] == "(":
        while stack.pop() != ")" and stack[-1]:
            if name == "STRUCT":
                field = stack.pop()
                fields.append(field[1:-1].replace('""', '"') if field[0] == '"' else field)
            children.append(_take_type(stack))
    parsed = ColumnType(name, tuple(children) if name in ("STRUCT", "TUPLE", "MAP") else (), tuple(fields))
    while stack[-1].startswith("["):
        stack.pop()
        parsed = ColumnType("LIST", (parsed,))
    return parsed
