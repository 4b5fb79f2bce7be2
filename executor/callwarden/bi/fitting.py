"""Tries a model against its source, and says what the engine objects to."""

from collections.abc import AsyncIterator

from callwarden.data.reader import Reader
from callwarden_analytics.semantic import graph
from callwarden_analytics.semantic.model import Model
from callwarden_analytics.semantic.selection import join_sql, soundness
from callwarden_policy.errors import CallError


async def misfits(model: Model, reader: Reader) -> AsyncIterator[str]:
    async def fault(sql: str, if_empty: str = "") -> str:
        try:
            table = await reader.query(sql, {}, await reader.touched(sql), 1)
        except CallError as error:
            return str(error)
        return "" if table.rows else if_empty

    trials = {name: f"SELECT 1 FROM {each.aliased} LIMIT 0" for name, each in model.datasets.items()}
    missing = {name: found for name, sql in trials.items() if (found := await fault(sql))}
    for name, found in missing.items():
        yield f"dataset {name}: {found}"
    for name, field in model.fields.items():
        sql = f"SELECT {field.sql} FROM {model.datasets[field.dataset].aliased} LIMIT 0"
        if field.dataset not in missing and (found := await fault(sql)):
            yield f"field {name}: {found}"
    for join in model.joins:
        if join.child != join.parent and not missing.keys() & {join.child, join.parent}:
            sql = f"SELECT 1 FROM {model.datasets[join.child].aliased}{join_sql(model, join)} LIMIT 0"
            if found := await fault(sql) or await fault(
                soundness(model, join), f"keys of {join.parent} repeat."
            ):
                yield f"relationship {join.name}: {found}"
    for name, metric in model.metrics.items():
        for measure in metric.measures:
            joins = graph.tree(model.joins, measure.home, (dataset for dataset, _ in measure.columns))
            tables = model.datasets[measure.home].aliased + "".join(join_sql(model, join) for join in joins)
            if measure.home not in missing and (
                found := await fault(f"SELECT {measure.sql} FROM {tables} LIMIT 0")
            ):
                yield f"metric {name}: {found}"
                break
