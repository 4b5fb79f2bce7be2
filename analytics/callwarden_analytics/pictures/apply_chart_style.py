from typing import Any

from callwarden_analytics.pictures.chart import chart_in
from callwarden_analytics.pictures.rendering import publish
from callwarden_analytics.pictures.sections import earlier
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Fault, Invalid


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    chart = chart_in(earlier(ctx, arguments["chart"]), "chart")
    if chart is None:
        raise Invalid(
            Fault("not_a_chart", "That result is not a chart. Call create_chart on it first.", "chart")
        )
    return publish(
        ctx, chart.model_copy(update={name: each for name, each in arguments.items() if name != "chart"})
    )
