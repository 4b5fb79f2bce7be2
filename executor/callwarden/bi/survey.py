"""Finds a source's keys and relationships. Names suggest them, and the rows must bear them out."""

import re
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from callwarden.data.reader import Reader
from callwarden_analytics.semantic.filters import is_numeric
from callwarden_analytics.semantic.model import quoted

_SAMPLE_ROWS = 100_000
_LEAST_MATCHED = 0.9
_KEY_ENDINGS = ("id", "key", "sk", "code", "no", "number", "uuid", "sku", "编号", "代码")


@dataclass
class Table:
    name: str
    comment: str
    types: dict[str, str]
    comments: dict[str, str]
    distinct: dict[str, int] = field(default_factory=dict)
    """Of text columns, in a sample."""
    key: list[str] = field(default_factory=list)
    parents: list[tuple[str, "Table"]] = field(default_factory=list)

    @property
    def sql(self) -> str:
        return self.name if '"' in self.name else ".".join(map(quoted, self.name.split(".")))

    @property
    def short(self) -> str:
        return snake(self.name.rpartition(".")[2])


def snake(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)).strip("_").lower()


def is_key_like(column: str) -> bool:
    name = snake(column)
    return name.rpartition("_")[2] in _KEY_ENDINGS or name.endswith(_KEY_ENDINGS[-2:])


def is_text(kind: str) -> bool:
    return kind in ("VARCHAR", "ENUM", "BOOLEAN")


async def survey(reader: Reader) -> list[Table]:
    tables = []
    for outline in (await reader.listing()).tables:
        described = await reader.describe_table(outline.name)
        columns = [each for each in described["columns"] if each["name"] != reader.source.tenant_column]
        table = Table(
            outline.name,
            described.get("comment", ""),
            {each["name"]: each["type"] for each in columns},
            {each["name"]: each["comment"] for each in columns if "comment" in each},
        )
        if texts := [name for name, kind in table.types.items() if is_text(kind)]:
            sample = f"SELECT {', '.join(map(quoted, texts))} FROM {table.sql} LIMIT {_SAMPLE_ROWS}"
            counts = ", ".join(f"COUNT(DISTINCT {quoted(name)})" for name in texts)
            table.distinct = dict(
                zip(texts, await _row(reader, f"SELECT {counts} FROM ({sample}) AS s"), strict=True)
            )
        tables.append(table)
    for table in tables:
        table.key = await _key(reader, table)
    for table in tables:
        for column in table.types:
            for parent in tables:
                if _seems_to_refer(table, column, parent) and await _refers(reader, table, column, parent):
                    table.parents.append((column, parent))
    return tables


def _names_for_a_key(table: Table) -> set[str]:
    plural = re.sub(r"^(dim|fact|fct|tbl)_", "", table.short)
    forms = {plural, plural.removesuffix("s"), plural.removesuffix("es"), re.sub("ies$", "y", plural)}
    return {f"{form}{joint}{ending}" for form in forms for joint in ("_", "") for ending in _KEY_ENDINGS}


async def _key(reader: Reader, table: Table) -> list[str]:
    own = [name for name in table.types if snake(name) in {"id", *_names_for_a_key(table)}]
    leading = [name for name in [*table.types][:2] if is_key_like(name)]
    for key in [*([name] for name in own), leading[:1], leading]:
        columns = ", ".join(map(quoted, key))
        missing = " OR ".join(f"{quoted(name)} IS NULL" for name in key)
        faults = f"SELECT 1 FROM {table.sql} GROUP BY {columns} HAVING COUNT(*) > 1 OR {missing} LIMIT 1"
        if key and not await _row(reader, faults):
            return key
    return []


def _seems_to_refer(table: Table, column: str, parent: Table) -> bool:
    if parent is table or len(parent.key) != 1:
        return False
    name, key, names = snake(column), snake(parent.key[0]), _names_for_a_key(parent)
    kinds = table.types[column], parent.types[parent.key[0]]
    # Where two tables have the same key, the one that it is named after is the parent.
    is_shared = name == key != "id" and (table.key != [column] or key in names)
    return (name in names or is_shared) and (kinds[0] == kinds[1] or all(map(is_numeric, kinds)))


async def _refers(reader: Reader, table: Table, column: str, parent: Table) -> bool:
    sample = f"SELECT {quoted(column)} AS k FROM {table.sql} LIMIT {_SAMPLE_ROWS}"
    key = f"p.{quoted(parent.key[0])}"
    sql = f"SELECT COUNT(c.k), COUNT({key}) FROM ({sample}) AS c LEFT JOIN {parent.sql} AS p ON c.k = {key}"
    present, matched = await _row(reader, sql)
    return bool(matched >= _LEAST_MATCHED * present)


async def _row(reader: Reader, sql: str) -> list[Any]:
    table = await reader.query(sql, {}, await reader.touched(sql), 1)
    return next(iter(from_json(table.text)["rows"]), [])
