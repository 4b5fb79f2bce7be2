"""Turns a question into SQL. Each dataset is aggregated by itself, and only the results are put side by side."""

import re
from collections.abc import Mapping
from dataclasses import replace

from callwarden_analytics.semantic.model import Measure, Metric, Model
from callwarden_analytics.semantic.parts import ROLLED_UP, PartWriter, group_by, rolled_up
from callwarden_analytics.semantic.question import Compiled, Question
from callwarden_analytics.semantic.selection import Selection
from callwarden_analytics.semantic.sight import Sight
from callwarden_analytics.semantic.source import Source

_SLOT = re.compile(r"__measure_(\d+)__")


def compile_question(model: Model, source: Source, question: Question, prefix: str) -> Compiled:
    metrics = [_timed(model, source, model.metrics[name], question) for name in question.metrics]
    measures = list(dict.fromkeys(measure for metric in metrics for measure in metric.measures))
    parts: dict[tuple[str, str], dict[str, Measure]] = {}
    for index, measure in enumerate(measures):
        parts.setdefault((measure.home, measure.time), {})[f"a{index}"] = measure

    writer = PartWriter(Selection(model, source, prefix), question, [home for home, _ in parts])
    selects, values = [], dict[Measure, str]()
    for index, ((home, time), named) in enumerate(parts.items()):
        selects.append((writer.part(home, time, named, f"r{index}"), [*named, f"r{index}"]))
        values |= {measure: _value(measure, name, f"r{index}") for name, measure in named.items()}

    columns, totals = [*question.groups], {}
    for index, metric in enumerate(metrics):
        formulas = {"m": metric.formula, "n": metric.numerator, "w": metric.denominator}
        columns += [
            f"{_filled(sql, metric, values)} AS {kind}{index}" for kind, sql in formulas.items() if sql
        ]
        if question.totals and writer.adds_up and all(each.kind in ROLLED_UP for each in metric.measures):
            whole = {each: rolled_up(each, values[each], " OVER ()") for each in metric.measures}
            totals[index] = f"{_filled(metric.formula, metric, whole)} AS total{index}"
    columns += totals.values()
    sql = f"SELECT {', '.join(columns)} FROM ({side_by_side(selects, question.groups)}) AS measures"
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
