"""Takes a metric apart into aggregates, each of one dataset, and a formula over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlglot import exp

from callwarden.bi import expressions as sql
from callwarden.bi import ossie
from callwarden_analytics.semantic import graph
from callwarden_analytics.semantic.model import Dataset, Dialect, Field, Join, Measure, Metric, slot

UNSTATED = "unspecified"
_MAX_NODES = 5000
_AROUND_AGGREGATES = (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)


@dataclass
class Scope:
    dialect: Dialect
    datasets: Mapping[str, Dataset]
    fields: Mapping[str, Field]
    trees: Mapping[str, exp.Expr]
    joins: Sequence[Join]
    metrics: Mapping[str, ossie.Metric]
    """By folded name."""


class MetricReader:
    def __init__(self, scope: Scope, given: ossie.Metric) -> None:
        self._scope, self._given = scope, given
        self._measures: list[Measure] = []
        self._units: list[str] = []
        self._nodes = 0

    def read(self, **named: Any) -> Metric:
        given, dialect = self._given, self._scope.dialect
        formula = self._formula(given, ())
        if not self._measures:
            raise ValueError("a metric needs an aggregate, such as SUM(orders.total)")
        parts = None if self._is_sum(formula) else self._as_ratio(formula)
        numerator, denominator = (sql.written(part, dialect) for part in parts) if parts else ("", "")
        return Metric(
            **named,
            unit=given.callwarden.unit or given.measurement.unit or self._unit(formula) or UNSTATED,
            formula=sql.written(formula, dialect),
            measures=self._placed(),
            kind="sum" if self._is_sum(formula) else "ratio" if parts else "other",
            numerator=numerator,
            denominator=denominator,
        )

    def _formula(self, metric: ossie.Metric, within: tuple[str, ...]) -> exp.Expr:
        if metric.name in within:
            raise ValueError(f"{metric.name} is defined by itself")

        def replaced(node: exp.Expr) -> exp.Expr:
            self._nodes += 1
            if self._nodes > _MAX_NODES:
                raise ValueError("the metric is too large, with those that it refers to")
            if isinstance(node, (exp.AggFunc, *_AROUND_AGGREGATES)):
                return self._aggregate(node, metric)
            if not isinstance(node, exp.Column):
                return node
            if node.table or node.name.casefold() not in self._scope.metrics:
                raise ValueError(f"{node.sql()} is no metric, so it must be inside an aggregate such as SUM")
            return sql.bracketed(
                self._formula(self._scope.metrics[node.name.casefold()], (*within, metric.name))
            )

        return sql.parsed(metric.expression, self._scope.dialect).transform(replaced)

    def _aggregate(self, node: exp.Expr, metric: ossie.Metric) -> exp.Expr:
        calls = list(node.find_all(exp.AggFunc))
        if len(calls) != 1:
            raise ValueError("aggregates cannot be nested. Compute the inner one in a dataset's query")
        call, datasets = calls[0], self._scope.datasets
        unit = "count" if isinstance(call, exp.Count) else self._unit_of_rows(call.this, metric)
        if isinstance(call, exp.Variance | exp.VariancePop | exp.Corr):
            unit = ""
        named, holder = set(), exp.Paren(this=node.copy())
        for column in list(holder.find_all(exp.Column)):
            dataset, field = self._find(column, metric)
            named.add(dataset)
            if column.is_star:
                column.replace(exp.Star())
            elif field:
                column.replace(sql.bracketed(self._scope.trees[field.name].copy()))
            else:
                column.replace(sql.column(dataset, sql.normal(column.this, self._scope.dialect)))
        if metric.callwarden.dataset and not named:
            named.add(sql.known("dataset", metric.callwarden.dataset, datasets))
        homes = (
            graph.roots(self._scope.joins, named) if named else [*datasets] if len(datasets) == 1 else [""]
        )
        if len(homes) != 1:
            raise ValueError(f"no one dataset has a row for each pair of {' and '.join(sorted(named))}")
        time = self._time(metric.callwarden.time or self._given.callwarden.time, homes[0])
        if isinstance(call, exp.Avg) and not isinstance(call.this, exp.Distinct):
            total, count = (
                self._slot(_as(holder, kind), homes[0], time, unit) for kind in (exp.Sum, exp.Count)
            )
            return exp.Paren(this=exp.Div(this=total, expression=count))
        return self._slot(holder.this, homes[0], time, unit)

    def _find(self, column: exp.Column, metric: ossie.Metric) -> tuple[str, Field | None]:
        scope = self._scope
        fields = [each for each in scope.fields.values() if each.short.casefold() == column.name.casefold()]
        owners = [each.dataset for each in fields] or list(scope.datasets)
        if said := column.table or metric.callwarden.dataset:
            owners = [sql.known("dataset", said, scope.datasets)]
        if len(owners) != 1:
            raise ValueError(f"say which dataset {column.name} is in, as in {owners[0]}.{column.name}")
        return owners[0], next((each for each in fields if each.dataset == owners[0]), None)

    def _time(self, said: str, home: str) -> str:
        return said and sql.known("field", said if "." in said else f"{home}.{said}", self._scope.fields)

    def _slot(self, tree: exp.Expr, home: str, time: str, unit: str) -> exp.Expr:
        call, kind = tree.find(exp.AggFunc), "other"
        assert call
        distinct = isinstance(call.this, exp.Distinct)
        if isinstance(call, exp.Count | exp.CountIf):
            kind, unit = "distinct_count" if distinct else "count", "count"
        elif isinstance(call, exp.Min | exp.Max):
            kind = call.key
        elif isinstance(call, exp.Sum) and not distinct:
            kind = "sum"
            picks_rows = isinstance(tree, exp.Filter) or isinstance(call.this.unnest(), exp.Case | exp.If)
            if self._scope.dialect == "postgres":  # It would add up a `real` with only 6 digits.
                call.set("this", exp.Mul(this=sql.bracketed(call.this), expression=exp.Literal.number(1)))
            if picks_rows:
                tree = exp.Coalesce(this=tree, expressions=[exp.Literal.number(0)])
        text = sql.written(tree, self._scope.dialect)
        self._measures.append(Measure(text, kind, home, sql.columns_of(tree), time))  # type: ignore[arg-type]
        self._units.append(unit)
        return exp.var(slot(len(self._measures) - 1))

    def _placed(self) -> tuple[Measure, ...]:
        """COUNT(*) counts the dataset of the other aggregates. A dataset without a date borrows one."""
        joins, homes = self._scope.joins, {each.home for each in self._measures} - {""}
        if len(homes) != 1 and not all(each.home for each in self._measures):
            raise ValueError(f"say whose rows are counted, as in COUNT({next(iter(self._scope.datasets))}.*)")
        placed = []
        for measure in self._measures:
            home = measure.home or next(iter(homes))
            graph.tree(joins, home, (dataset for dataset, _ in measure.columns))
            borrowed = {self._nearest_time(other) for other in homes if home in graph.reach(joins, other)} - {
                ""
            }
            time = measure.time or self._nearest_time(home) or (borrowed.pop() if len(borrowed) == 1 else "")
            placed.append(replace(measure, home=home, time=time))
        return tuple(placed)

    def _nearest_time(self, home: str) -> str:
        return graph.nearest_time(self._scope.joins, self._scope.datasets, home)

    def _index(self, node: exp.Expr) -> int | None:
        slots = [slot(index) for index in range(len(self._measures))]
        return slots.index(node.name) if isinstance(node, exp.Var) and node.name in slots else None

    def _is_sum(self, node: exp.Expr) -> bool:
        node = _bare(node)
        if isinstance(node, exp.Add | exp.Sub):
            return self._is_sum(node.this) and self._is_sum(node.expression)
        if isinstance(node, exp.Mul) and node.this.is_number:
            return self._is_sum(node.expression)
        if isinstance(node, exp.Neg) or (isinstance(node, exp.Mul | exp.Div) and node.expression.is_number):
            return self._is_sum(node.this)
        return (index := self._index(node)) is not None and self._measures[index].kind in ("sum", "count")

    def _as_ratio(self, node: exp.Expr) -> tuple[exp.Expr, exp.Expr] | None:
        node = _bare(node)
        if isinstance(node, exp.Round):
            return self._as_ratio(node.this)
        if not isinstance(node, exp.Mul | exp.Div):
            return None
        left, right = node.this, node.expression
        if isinstance(node, exp.Mul) and left.is_number:
            left, right = right, left
        if right.is_number and (parts := self._as_ratio(left)):
            return type(node)(this=sql.bracketed(parts[0].copy()), expression=right.copy()), parts[1]
        if isinstance(right := _bare(right), exp.Nullif) and right.expression.name == "0":
            right = right.this
        return (
            (left, right)
            if isinstance(node, exp.Div) and self._is_sum(left) and self._is_sum(right)
            else None
        )

    def _unit_of_rows(self, node: exp.Expr | None, metric: ossie.Metric) -> str:
        node = node.expressions[0] if isinstance(node, exp.Distinct) else node
        field = self._find(node, metric)[1] if isinstance(node, exp.Column) else None
        return field.unit if field else ""

    def _unit(self, node: exp.Expr) -> str:
        """Only where it follows for certain."""
        node = _bare(node)
        if isinstance(node, exp.Round | exp.Nullif | exp.Neg | exp.Abs):
            return self._unit(node.this)
        if not isinstance(node, exp.Add | exp.Sub | exp.Div):
            return "" if (index := self._index(node)) is None else self._units[index]
        left, right = self._unit(node.this), self._unit(node.expression)
        if not isinstance(node, exp.Div):
            return left if left == right else ""
        if not (left and right):
            return ""
        return "ratio" if left == right else left if right == "count" else f"{left}/{right}"


def _as(holder: exp.Paren, kind: type[exp.Sum | exp.Count]) -> exp.Expr:
    copy = holder.copy()
    average = copy.find(exp.Avg)
    assert average
    average.replace(kind(this=average.this))
    tree: exp.Expr = copy.this
    return tree


def _bare(node: exp.Expr) -> exp.Expr:
    """Without what leaves a sum a sum."""
    while (
        isinstance(node, exp.Paren)
        or (isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.REAL_TYPES))
        or (isinstance(node, exp.Coalesce) and [each.name for each in node.expressions] == ["0"])
    ):
        node = node.this
    return node
