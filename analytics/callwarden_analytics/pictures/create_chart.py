from typing import Any

from callwarden_analytics.pictures.chart import chart_in, chart_of
from callwarden_analytics.pictures.rendering import publish
from callwarden_analytics.pictures.sections import earlier
from callwarden_analytics.pictures.tables import Table, tables_in
from callwarden_analytics.pictures.words import one_line
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Fault, Invalid


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    if ("result" in arguments) == ("data" in arguments):
        message = "Give either result, the call_id of an earlier result, or data."
        raise Invalid(Fault("invalid_arguments", message, "result"))
    asked = arguments | {"unit": one_line(arguments.get("unit", ""), 40)}
    return publish(ctx, chart_of(_table(ctx, arguments), asked))


def _table(ctx: Context, arguments: dict[str, Any]) -> Table:
    field = "result" if "result" in arguments else "data"
    output = earlier(ctx, arguments["result"]) if field == "result" else arguments["data"]
    if chart := chart_in(output, field):
        return chart.table
    tables = tables_in(output, field, arguments.get("time_zone"))
    part = arguments.get("part", next(iter(tables)))
    if part not in tables:
        message = f"The result has no table named {part!r}. Leave part out for its main table."
        raise Invalid(Fault("invalid_value", message, "part", tuple(filter(None, tables))))
    return tables[part]
