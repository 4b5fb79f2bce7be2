"""The rows behind one query: the joins that it needs, and the conditions on them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from callwarden_analytics.periods import Period
from callwarden_analytics.semantic import graph
from callwarden_analytics.semantic.model import Field, Join, Model
from callwarden_analytics.semantic.source import Source
from callwarden_analytics.semantic.times import Clock, is_temporal
from callwarden_policy.errors import Denied, Failed, Fault, Invalid

_COMPARISONS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}

type Clause = tuple[str, str]
"""SQL, and the dataset that it reads."""


class Selection:
    def __init__(self, model: Model, source: Source, prefix: str = "p") -> None:
        self.model, self.source, self._prefix = model, source, prefix
        self.parameters: dict[str, Any] = {}

    def bind(self, value: Any) -> str:
        name = f"{self._prefix}_{len(self.parameters)}"
        self.parameters[name] = value
        return f":{name}"

    def clock(self, name: str) -> Clock:
        field = self.model.fields[name]
        self.require_plain(field)
        return Clock(self.model, field, self.source.type_of(name))

    def within(self, name: str, period: Period) -> Clause:
        return self.clock(name).within(period, self.bind), self.model.fields[name].dataset

    def condition(self, given: Mapping[str, Any]) -> Clause:
        field = self.model.fields[given["dimension"]]
        op = given.get("op", "in")
        # A group can be picked by its masked form. Any other test of that form says nothing of the value.
        if op not in ("in", "not_in") or self.source.type_of(field.name) != "VARCHAR":
            self.require_plain(field)
        return self._test(field, op, given.get("values", ())), field.dataset

    def _test(self, field: Field, op: str, values: Sequence[Any]) -> str:
        if op in ("is_null", "not_null"):
            return f"{field.sql} IS {'NOT ' if op == 'not_null' else ''}NULL"
        if op == "contains":
            return f"strpos(lower(CAST({field.sql} AS VARCHAR)), lower({self.bind(str(values[0]))})) > 0"
        kind = self.source.type_of(field.name)
        if is_temporal(kind):
            test = Clock(self.model, field, kind).compared(_COMPARISONS.get(op, "="), values, self.bind)
        else:
            # An enum would fail on a label that it lacks, and a `real` equals no wider number.
            column = f"CAST({field.sql} AS VARCHAR)" if kind.startswith("ENUM") else field.sql
            operands = [
                f"CAST({name} AS REAL)" if kind == "FLOAT" else name for name in map(self.bind, values)
            ]
            test = f"{column} {_COMPARISONS.get(op, 'IN')} ({', '.join(operands)})"
        # To a person, a row without a region is not in the east.
        return f"(NOT ({test}) OR {field.sql} IS NULL)" if op == "not_in" else test

    def joined(self, start: str, datasets: Iterable[str]) -> str:
        """Outer joins, so that a row without a match stays in every total."""
        sql = self.model.datasets[start].aliased
        for join in graph.tree(self.model.joins, start, datasets):
            sql += self.join(join)
        return sql

    def join(self, join: Join, child_keys: tuple[str, ...] = ()) -> str:
        """Where no constraint keeps the parent's keys unique, the statement that relies on them checks them."""
        self.keys_of(join)
        sql = join_sql(self.model, replace(join, child_keys=child_keys or join.child_keys))
        if not self.source.may_gain_repeats(join):
            return sql
        # A scalar subquery with a second row is an error.
        guard = f"(SELECT 1 {_by_key(self.model, join)} HAVING COUNT(*) > 1 UNION ALL SELECT 1) = 1"
        self.source.guards[guard] = partial(self.keys_of, join, keep="")
        return f"{sql} AND {guard}"

    def bridge(
        self, home: str, groups: dict[str, Clause], conditions: list[Clause], facts: Sequence[str] = ()
    ) -> str:
        """Reaches what a row of `home` has many of. The pairs are distinct, so it counts once in each group."""
        joins = self.model.joins
        datasets = list(dict.fromkeys(dataset for _, dataset in (*groups.values(), *conditions)))
        roots = graph.roots(joins, [home, *datasets])
        roots = [root for root in roots if root in facts] or roots
        if len(roots) != 1:
            why = f"it could be through {' or '.join(roots)}" if roots else "no dataset relates them"
            message = f"{home} cannot be split or filtered by {' and '.join(datasets)}: {why}."
            raise Invalid(
                Fault("ambiguous_join" if roots else "unrelated", f"{message} Use another dimension.")
            )
        last = graph.path(joins, roots[0], home)[-1]
        self.require_unmasked(last.columns)
        selected = [f"{key} AS k{n}" for n, key in enumerate(last.child_keys)]
        selected += [f"{sql} AS {name}" for name, (sql, _) in groups.items()]
        tables = self.joined(roots[0], [last.child, *datasets])
        on = " AND ".join(f"_bridge.k{n} = {key}" for n, key in enumerate(last.parent_keys))
        pairs = f"SELECT DISTINCT {', '.join(selected)} FROM {tables}{where(conditions)}"
        return f" {'' if conditions else 'LEFT '}JOIN ({pairs}) AS _bridge ON {on}"

    def keys_of(self, join: Join, keep: Literal["", "rows"] = "rows") -> int:
        """How many the parent has. A model only claims that they are unique; if not, rows would count twice."""
        self.require_unmasked(join.columns)
        if not (rows := self.source.table(soundness(self.model, join), keep=keep)["rows"]):
            message = (
                f"The relationship {join.name} needs one row of {join.parent} for each key, but some keys repeat, "
                "so rows would count twice. Tell the model's author."
            )
            raise Failed(Fault("key_not_unique", message))
        return int(rows[0][0])

    def require_plain(self, field: Field) -> None:
        self.require_unmasked((field.dataset, column) for column in field.columns)

    def require_unmasked(self, columns: Iterable[tuple[str, str]]) -> None:
        if any(self.source.is_masked(*each) for each in columns):
            message = "This needs a column that is masked for you. describe_model lists what you may use."
            raise Denied(Fault("masked_column", message))


def join_sql(model: Model, join: Join) -> str:
    on = " AND ".join(f"{a} = {b}" for a, b in zip(join.child_keys, join.parent_keys, strict=True))
    return f" LEFT JOIN {model.datasets[join.parent].aliased} ON {on}"


def soundness(model: Model, join: Join) -> str:
    """A query that counts the parent's keys, and has no row if one repeats."""
    groups = _by_key(model, join)
    return f"SELECT COUNT(*) FROM (SELECT COUNT(*) AS n {groups}) AS k HAVING COALESCE(MAX(n), 1) = 1"


def _by_key(model: Model, join: Join) -> str:
    present = " AND ".join(f"{key} IS NOT NULL" for key in join.parent_keys)
    return (
        f"FROM {model.datasets[join.parent].aliased} WHERE {present} GROUP BY {', '.join(join.parent_keys)}"
    )


def where(clauses: Iterable[Clause]) -> str:
    tests = " AND ".join(sql for sql, _ in clauses)
    return f" WHERE {tests}" if tests else ""
