"""The query that aggregates one dataset, in which each of its rows counts once in a group."""

import math
from collections.abc import Sequence

from callwarden_analytics.semantic import graph
from callwarden_analytics.semantic.model import Measure
from callwarden_analytics.semantic.question import Question
from callwarden_analytics.semantic.selection import Clause, Selection, where

ROLLED_UP = {"sum": "SUM", "count": "SUM", "min": "MIN", "max": "MAX"}
_MOST_EARLY_GROUPS = 200_000
_ASSUMED_VALUES = 100
"""Of a dimension or a grain, whose true number would take a scan to learn."""


def rolled_up(measure: Measure, value: str, window: str = "") -> str:
    sql = f"{ROLLED_UP[measure.kind]}({value}){window}"
    return f"CAST({sql} AS BIGINT)" if measure.kind == "count" else sql


def group_by(count: int) -> str:
    return f" GROUP BY {', '.join(str(n + 1) for n in range(count))}" if count else ""


class PartWriter:
    def __init__(self, selection: Selection, question: Question, homes: Sequence[str]) -> None:
        self.selection, self._question, self._homes = selection, question, homes
        self._model = selection.model
        self._filters = [selection.condition(each) for each in question.filters]
        self.adds_up = True

    def part(self, home: str, time: str, measures: dict[str, Measure], rows: str) -> str:
        """Its columns are the groups, the measures, and `rows`, which is above 0 if there are any."""
        model, question, selection = self._model, self._question, self.selection
        columns = [each for measure in measures.values() for each in measure.columns]
        selection.require_unmasked(columns)
        keys = [(model.fields[name].sql, model.fields[name].dataset) for name in question.dimensions]
        if question.grain:
            keys.insert(0, (selection.clock(time).bucket(question.grain), model.fields[time].dataset))
        groups = dict(zip(question.groups, keys, strict=True))
        conditions = [*self._filters, *([selection.within(time, question.period)] if question.period else [])]

        reached = graph.reach(model.joins, home)
        near = [each for each in conditions if each[1] in reached]
        needed = [dataset for _, dataset in (*keys, *near) if dataset in reached]
        tables = selection.joined(home, [*needed, *(dataset for dataset, _ in columns)])
        far_groups = {name: each for name, each in groups.items() if each[1] not in reached}
        far = [each for each in conditions if each[1] not in reached]
        if far_groups or far:
            tables += selection.bridge(home, far_groups, far, self._homes)
            self.adds_up &= not far_groups
            groups |= {name: (f"_bridge.{name}", home) for name in far_groups}
        elif self._is_worth_summing_first(home, groups, near, measures):
            return self._summed_first(home, groups, near, measures, rows)
        selected = [
            *(f"{sql} AS {name}" for name, (sql, _) in groups.items()),
            *(f"{measure.sql} AS {name}" for name, measure in measures.items()),
            f"{1 if groups else 'COUNT(*)'} AS {rows}",
        ]
        return f"SELECT {', '.join(selected)} FROM {tables}{where(near)}{group_by(len(groups))}"

    def _is_worth_summing_first(
        self, home: str, groups: dict[str, Clause], conditions: list[Clause], measures: dict[str, Measure]
    ) -> bool:
        """Not with a filter on a joined table, which the engine does better to push into the scan."""
        read = {dataset for _, dataset in conditions}
        read |= {dataset for measure in measures.values() for dataset, _ in measure.columns}
        if read - {home} or not all(measure.kind in ROLLED_UP for measure in measures.values()):
            return False
        datasets = [dataset for _, dataset in groups.values()]
        joins = [join for join in graph.tree(self._model.joins, home, datasets) if join.child == home]
        keys = math.prod(map(self.selection.keys_of, joins))
        return bool(joins and keys * _ASSUMED_VALUES ** datasets.count(home) <= _MOST_EARLY_GROUPS)

    def _summed_first(
        self,
        home: str,
        groups: dict[str, Clause],
        conditions: list[Clause],
        measures: dict[str, Measure],
        rows: str,
    ) -> str:
        """Sums by the foreign keys and joins the sums, which takes a fraction of the time of joining every row."""
        early = {name: sql for name, (sql, dataset) in groups.items() if dataset == home}
        joined = ""
        for join in graph.tree(self._model.joins, home, (dataset for _, dataset in groups.values())):
            own = join.child_keys if join.child == home else ()
            keys = {f"k{len(early) + n}": key for n, key in enumerate(own)}
            early |= keys
            joined += self.selection.join(join, tuple(f"_sums.{name}" for name in keys))
        inner = early | {name: measure.sql for name, measure in measures.items()}
        sums = ", ".join(f"{sql} AS {name}" for name, sql in inner.items())
        sums = f"SELECT {sums} FROM {self._model.datasets[home].aliased}{where(conditions)}{group_by(len(early))}"
        selected = [
            *(f"{'_sums.' + name if name in early else sql} AS {name}" for name, (sql, _) in groups.items()),
            *(f"{rolled_up(measure, f'_sums.{name}')} AS {name}" for name, measure in measures.items()),
            f"1 AS {rows}",
        ]
        return f"SELECT {', '.join(selected)} FROM ({sums}) AS _sums{joined}{group_by(len(groups))}"
