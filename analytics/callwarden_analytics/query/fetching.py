"""Runs a tool's main query, and says so if its rows were cut."""

from collections.abc import Sequence
from typing import Any

from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.question import Compiled, Question
from callwarden_analytics.semantic.source import Table
from callwarden_analytics.tooling import outputs
from callwarden_analytics.tooling.context import Context

_SPARED = 3
"""One row shows that there are more, and the others are for totals."""
_LIMIT = " LIMIT :most"
_OVERLAP = "A row can count in more than one group here, so the groups do not add up to the total."


def announce(ctx: Context, layer: Layer, query: Compiled) -> None:
    """The very text that will run, so that the guard parses one statement."""
    ctx.will_read(layer, query.sql + _LIMIT)


def stated(layer: Layer, question: Question, query: Compiled, *notes: str) -> dict[str, Any]:
    notes = notes if query.adds_up else (_OVERLAP, *notes)
    return outputs.about(layer, question, query.time_dimensions) | ({"notes": notes} if notes else {})


def why_empty(layer: Layer, question: Question, query: Compiled, rows: Sequence[Sequence[Any]]) -> list[str]:
    """No rows, or a lone row of zeros, would pass for "nothing was sold" when the data only ends earlier."""
    if rows and (len(rows) > 1 or any(str(value).strip("0.") for value in rows[0] if value is not None)):
        return []
    notes = [] if rows else ["No rows match."]
    if period := question.period:
        for name in query.time_dimensions[: layer.source.rows_left]:
            first, last = layer.days_covered(layer.model.fields[name])
            if first and last and not (first < period.end.isoformat() and period.start.isoformat() <= last):
                notes.append(f"{name} has data only from {first} to {last}.")
    return notes


def first_rows(ctx: Context, layer: Layer, query: Compiled, limit: int) -> Table:
    most = max(1, min(limit, ctx.rows - layer.source.rows_read - _SPARED))
    table = layer.source.table(query.sql + _LIMIT, query.parameters | {"most": most + 1})
    if len(table["rows"]) > most:
        advice = "Raise limit, or narrow the request." if most == limit else "Narrow the request."
        table |= {"rows": table["rows"][:most], "truncated": True}
        table["notice"] = f"These are only the first {most} rows. {advice}"
    return table


def group_columns(
    layer: Layer, question: Question, kinds: Sequence[str], *taken: str
) -> list[dict[str, Any]]:
    """The columns that a compiled question starts with."""
    grain = [question.grain] if question.grain else []
    beside = [*grain, *question.dimensions, *question.metrics, *taken]
    return [
        *(outputs.time_column(each, kinds[0]) for each in grain),
        *(
            outputs.field_column(layer.model.fields[name], kind, beside)
            for name, kind in zip(question.dimensions, kinds[len(grain) :], strict=False)
        ),
    ]


def kinds_of(table: Table) -> list[str]:
    return [column["type"] for column in table["columns"]]


def ordered(expression: str, direction: str = "ascending") -> str:
    return f"{expression} {'DESC' if direction == 'descending' else 'ASC'} NULLS LAST"
