"""Turns a question into SQL. Each dataset is aggregated by itself, and only the results are put side by side."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from callwarden_analytics.semantic import graph
from callwarden_analytics.semantic.model import Measure, Metric, Model
from callwarden_analytics.semantic.question import Compiled, Question
from callwarden_analytics.semantic.selection import Selection, where
from callwarden_analytics.semantic.sight import Sight
from callwarden_analytics.semantic.source import Source

_SLOT = re.compile(r"__measure_(\d+)__")
_ROLLED_UP = {"sum": "SUM", "count": "SUM", "min": "MIN", "max": "MAX"}


def compile_question(model: Model, source: Source, question: Question, prefix: str) -> Compiled:
    metrics = [_timed(model, source, model.metrics[name], question) for name in question.metrics]
    measures = list(dict.fromkeys(measure for metric in metrics for measure in metric.measures))
    parts: dict[tuple[str, str], dict[str, Measure]] = {}
    for index, measure in enumerate(measures):
        parts.setdefault((measure.home, measure.time), {})[f"a{index}"] = measure

    writer = _Writer(Selection(model, source, prefix), question, [home for home, _ in parts])
    selects, values = [], dict[Measure, str]()
    for index, ((home, time), named) in enumerate(parts.items()):
        selects.append((writer.part(home, time, named, f"r{index}"), [*named, f"r{index}"]))
        values |= {measure: _value(measure, name, f"r{index}") for name, measure in named.items()}

    columns, totals = [*writer.groups], {}
    for index, metric in enumerate(metrics):
        formulas = {"m": metric.formula, "n": metric.numerator, "w": metric.denominator}
        columns += [
            f"{_filled(sql, metric, values)} AS {kind}{index}" for kind, sql in formulas.items() if sql
        ]
        if question.totals and writer.adds_up and all(each.kind in _ROLLED_UP for each in metric.measures):
            whole = {each: f"{_ROLLED_UP[each.kind]}({values[each]}) OVER ()" for each in metric.measures}
            totals[index] = f"{_filled(metric.formula, metric, whole)} AS total{index}"
    columns += totals.values()
    sql = f"SELECT {', '.join(columns)} FROM ({side_by_side(selects, writer.groups)}) AS measures"
    times = tuple(dict.fromkeys(time for _, time in parts if time))
    return Compiled(sql, writer.selection.parameters, writer.adds_up, times, tuple(totals))


def _timed(model: Model, source: Source, metric: Metric, question: Question) -> Metric:
    """The metric with each measure's time field as this question needs it."""
    needed = bool(question.period or question.grain)
    measures = tuple(
        replace(each, time=(question.time_dimension or each.time) if needed else "")
        for each in metric.measures
    )
    if needed and not all(each.time for each in measures):
        raise Sight(model, source).no_time(metric.name)
    return replace(metric, measures=measures)


def _value(measure: Measure, name: str, rows: str) -> str:
    """Nothing sold is 0, but a sum of unknown amounts is unknown."""
    if measure.kind == "sum":
        return f"CASE WHEN {rows} > 0 THEN {name} ELSE 0 END"
    return f"COALESCE({name}, 0)" if measure.kind in ("count", "distinct_count") else name


def _filled(formula: str, metric: Metric, values: Mapping[Measure, str]) -> str:
    return _SLOT.sub(lambda slot: values[metric.measures[int(slot[1])]], formula)


def side_by_side(selects: list[tuple[str, list[str]]], groups: list[str]) -> str:
    """A union groups NULLs together, as a join would not. Two at a time, so that PostgreSQL can type the gaps."""
    (sql, names), *others = selects
    for other, more in others:
        left = [*groups, *names, *(f"NULL AS {name}" for name in more)]
        right = [*groups, *(f"NULL AS {name}" for name in names), *more]
        sql = f"SELECT {', '.join(left)} FROM ({sql}) AS l UNION ALL SELECT {', '.join(right)} FROM ({other}) AS r"
        names = [*names, *more]
    if not others:
        return sql
    merged = ", ".join([*groups, *(f"MAX({name}) AS {name}" for name in names)])
    return f"SELECT {merged} FROM ({sql}) AS parts{group_by(len(groups))}"


def group_by(count: int) -> str:
    return f" GROUP BY {', '.join(str(n + 1) for n in range(count))}" if count else ""


class _Writer:
    def __init__(self, selection: Selection, question: Question, homes: Sequence[str]) -> None:
        self.selection, self._question, self._homes = selection, question, homes
        self._model = selection.model
        self._filters = [selection.condition(each) for each in question.filters]
        self.groups = question.groups
        self.adds_up = True

    def part(self, home: str, time: str, measures: dict[str, Measure], rows: str) -> str:
        model, question, selection = self._model, self._question, self.selection
        columns = [each for measure in measures.values() for each in measure.columns]
        selection.require_unmasked(columns)
        keys = [(model.fields[name].sql, model.fields[name].dataset) for name in question.dimensions]
        if question.grain:
            keys.insert(0, (selection.clock(time).bucket(question.grain), model.fields[time].dataset))
        groups = dict(zip(self.groups, keys, strict=True))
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
        selected = [
            *(
                f"{'_bridge.' + name if name in far_groups else sql} AS {name}"
                for name, (sql, _) in groups.items()
            ),
            *(f"{measure.sql} AS {name}" for name, measure in measures.items()),
            f"COUNT(*) AS {rows}",
        ]
        return f"SELECT {', '.join(selected)} FROM {tables}{where(near)}{group_by(len(groups))}"
