"""Writes a first model of a source. It holds names only, never a value from the rows."""

import json
import re
from typing import Any

import yaml
from sqlglot import Parser, Tokenizer

from callwarden.bi.ossie import VENDOR
from callwarden.bi.survey import Table, is_key_like, snake
from callwarden_analytics.semantic import graph
from callwarden_analytics.semantic.filters import is_numeric
from callwarden_analytics.semantic.model import Join, quoted
from callwarden_analytics.semantic.times import is_temporal

_KEYWORDS = {*Tokenizer.KEYWORDS, *Parser.NO_PAREN_FUNCTION_PARSERS}
_FEW_VALUES = 100
_LONGEST_NAME = 55
_PERSONAL = re.compile(
    r"(^|_)(e_?mail|phone|fax|mobile|password|passwd|secret|token|ssn|iban|card|address|birth|dob)(_|$)|邮箱|电话|手机|身份证"
)
_NOT_ADDITIVE = re.compile(
    r"(^|_)(price|rate|ratio|percent|pct|discount|score|rating|age|level|avg|average)(_|$)|单价|率"
)
_LABELS = re.compile(
    r"(^|_)(year|quarter|month|week|day|zip|status|type|via|by|to|is|has|flag|discontinued)(_|$)"
)
_MONEY = re.compile(
    r"(^|_)(amount|total|price|cost|revenue|sales|profit|fee|tax|freight|salary)(_|$)|金额|销售额|单价"
)
_HEAD = """# Drafted by `callwarden model init`. Before agents rely on it, check the relationships, give each
# metric its unit, and add the metrics, synonyms and value aliases that your people use.
"""


class Draft:
    def __init__(self, tables: list[Table], currency: str) -> None:
        self.remarks: list[str] = []
        """What was left out, and why."""
        self._tables, self._currency = tables, currency
        self._names = dict(zip((t.name for t in tables), _distinct([t.short for t in tables]), strict=True))
        self._metrics: list[dict[str, Any]] = []

    def text(self, name: str, source: str, time_zone: str) -> str:
        model = {
            "name": name,
            **_extension(source=source, time_zone=time_zone),
            "datasets": [self._dataset(table) for table in self._tables],
            "relationships": self._relationships(),
            "metrics": [
                metric | {"name": name}
                for metric, name in zip(
                    self._metrics, _distinct([m["name"] for m in self._metrics]), strict=True
                )
            ],
        }
        document = {"version": "0.2.0", "semantic_model": [model]}
        remarks = "".join(f"# {' '.join(remark.split())}\n" for remark in self.remarks)
        return (
            _HEAD
            + remarks
            + yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=200)
        )

    def _dataset(self, table: Table) -> dict[str, Any]:
        name, fields = self._names[table.name], []
        personal = [
            column for column in table.types if _PERSONAL.search(snake(column)) and column not in table.key
        ]
        if personal:
            self.remarks.append(f"Left out of {name}, since they look personal: {', '.join(personal)}.")
        self._add_metric(f"{name}_count", f"COUNT({_column(name)}.*)", f"The number of rows in {name}.")
        columns = [column for column in table.types if column not in personal]
        for column, field in zip(columns, _distinct([*map(snake, columns)]), strict=True):
            kind, about = table.types[column], dict[str, Any]()
            is_reference = is_key_like(column) or any(column == each for each, _ in table.parents)
            if is_temporal(kind):
                about = {"dimension": _Flow(is_time=True)}
            elif is_numeric(kind) and not is_reference and not _LABELS.search(field):
                about = self._quantity(name, field)
            elif not is_reference and (
                is_numeric(kind) or table.distinct.get(column, _FEW_VALUES) < _FEW_VALUES or "name" in field
            ):
                about = {"dimension": _Flow(is_time=False)}
            comment = {"description": table.comments[column]} if column in table.comments else {}
            fields.append({"name": field, "expression": _expression(_column(column)), **comment, **about})
        return {
            "name": name,
            "source": table.name if re.fullmatch(r"[a-z0-9_.]+", table.name) else table.sql,
            **({"description": table.comment} if table.comment else {}),
            **({"primary_key": _Row(map(_column, table.key))} if table.key else {}),
            "fields": fields,
        }

    def _quantity(self, dataset: str, field: str) -> dict[str, Any]:
        word, function = ("average", "AVG") if _NOT_ADDITIVE.search(field) else ("total", "SUM")
        name = field if field.startswith(word) and field != word else f"{word}_{field}"
        if name == f"{word}_{word}" or sum(field in map(snake, each.types) for each in self._tables) > 1:
            name = f"{dataset}_{name.replace(f'{word}_{word}', word)}"
        expression = f"{function}({_column(dataset)}.{_column(field)})"
        self._add_metric(name, expression, f"The {word} of {field} in {dataset}.")
        return _extension(unit=self._currency) if self._currency and _MONEY.search(field) else {}

    def _add_metric(self, name: str, sql: str, description: str) -> None:
        self._metrics.append({"name": name, "description": description, "expression": _expression(sql)})

    def _relationships(self) -> list[dict[str, Any]]:
        """One that would give a second way between two datasets is left out, since queries would be refused."""
        joins: list[Join] = []
        found = []
        for table in self._tables:
            for column, other in table.parents:
                child, parent = self._names[table.name], self._names[other.name]
                below = [name for name in self._names.values() if child in graph.reach(joins, name)]
                if any(graph.reach(joins, name).keys() & graph.reach(joins, parent) for name in below):
                    self.remarks.append(
                        f"Left out {child}.{column} to {parent}, which would be a second way there."
                    )
                    continue
                joins.append(Join(f"{child}_to_{parent}", child, parent, (), (), ()))
                keys = {"from_columns": _Row([_column(column)]), "to_columns": _Row(map(_column, other.key))}
                found.append({"name": joins[-1].name, "from": child, "to": parent, **keys})
        return found


def _distinct(names: list[str]) -> list[str]:
    result: list[str] = []
    for name in names:
        name = name[:_LONGEST_NAME] or "unnamed"
        result.append(
            next(
                each
                for n in range(1, len(names) + 2)
                if (each := f"{name}_{n}" if n > 1 else name) not in result
            )
        )
    return result


def _column(name: str) -> str:
    is_plain = re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name.upper() not in _KEYWORDS
    return name if is_plain else quoted(name)


def _expression(sql: str) -> dict[str, Any]:
    return _Flow(dialects=[{"dialect": "ANSI_SQL", "expression": sql}])


def _extension(**data: str) -> dict[str, Any]:
    return {"custom_extensions": [_Flow(vendor_name=VENDOR, data=json.dumps(data, ensure_ascii=False))]}


class _Flow(dict[str, Any]):
    """Written on one line."""


class _Row(list[str]):
    """Written on one line."""


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


_Dumper.add_representer(
    _Flow, lambda dumper, data: dumper.represent_mapping("tag:yaml.org,2002:map", data.items(), True)
)
_Dumper.add_representer(
    _Row, lambda dumper, data: dumper.represent_sequence("tag:yaml.org,2002:seq", data, True)
)
