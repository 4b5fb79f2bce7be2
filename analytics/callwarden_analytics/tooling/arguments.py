"""Makes the shared parameters exact, and reads them back."""

from collections.abc import Mapping
from typing import Any

from callwarden_analytics.semantic import filters, times
from callwarden_analytics.semantic.question import Question
from callwarden_analytics.tooling.context import Context


def resolve(ctx: Context, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Gives canonical names, stored values, and the period as `[start, end)`. Other arguments pass through."""
    layer = ctx.layer(arguments)
    exact = {**arguments, "model": layer.model.name}
    if "metric" in arguments:
        exact["metric"] = layer.metric(arguments["metric"], "metric").name
    if "metrics" in arguments:
        found = (layer.metric(name, f"metrics[{n}]").name for n, name in enumerate(arguments["metrics"]))
        exact["metrics"] = list(dict.fromkeys(found))
    near = [measure.home for name in metrics_of(exact) for measure in layer.model.metrics[name].measures]
    near += [exact["dataset"]] if "dataset" in exact else []
    if "dimension" in arguments:
        exact["dimension"] = layer.field(arguments["dimension"], "dimension", near).name
    if "dimensions" in arguments:
        given = enumerate(arguments["dimensions"])
        exact["dimensions"] = list(
            dict.fromkeys(layer.field(name, f"dimensions[{n}]", near).name for n, name in given)
        )
    if "time_dimension" in arguments:
        exact["time_dimension"] = layer.field(arguments["time_dimension"], "time_dimension", near).name
    if "period" in arguments:
        exact["period"] = times.written(layer.period(arguments["period"]))
    if "filters" in arguments:
        exact["filters"] = [
            filters.resolved(layer, each, f"filters[{n}]", near)
            for n, each in enumerate(arguments["filters"])
        ]
    return exact


def metrics_of(arguments: Mapping[str, Any]) -> list[str]:
    return [*([arguments["metric"]] if "metric" in arguments else []), *arguments.get("metrics", ())]


def question_of(arguments: Mapping[str, Any]) -> Question:
    """What resolved arguments ask. Vary it with `dataclasses.replace`."""
    return Question(
        list(dict.fromkeys(metrics_of(arguments))),
        [*([arguments["dimension"]] if "dimension" in arguments else []), *arguments.get("dimensions", ())],
        arguments.get("grain"),
        times.read(arguments["period"]) if "period" in arguments else None,
        arguments.get("filters", ()),
        arguments.get("time_dimension"),
    )
