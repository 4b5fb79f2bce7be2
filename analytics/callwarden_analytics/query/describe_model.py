from typing import Any

from callwarden_analytics.semantic import names
from callwarden_analytics.semantic.filters import as_text, visible_values
from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.model import Field, Metric, Named
from callwarden_analytics.semantic.source import REFUSALS
from callwarden_analytics.semantic.times import is_temporal
from callwarden_analytics.tooling.arguments import resolve
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Fault, Invalid
from callwarden_sandbox.inside.worker import HostError

_SAMPLED, _LOOKED_UP = 20, 200
_MOST_DIMENSIONS_SAMPLED = 60
"""Each takes a scan of its column."""


def prepare(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    if "search" in arguments and "dimension" not in arguments:
        raise Invalid(Fault("missing_field", "search needs the dimension to search in.", "dimension"))
    return resolve(ctx, arguments) if arguments else arguments


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    if "dimension" in arguments:
        layer = ctx.layer(arguments)
        field = layer.model.fields[arguments["dimension"]]
        values = _values(layer, field, min(_LOOKED_UP, ctx.rows - 1), arguments.get("search", ""))
        return {"model": layer.model.name, **_field(layer, field), **values}
    layers = [
        ctx.layer({"model": each.name}) for each in ctx.models if arguments.get("model") in (None, each.name)
    ]
    layers = [layer for layer in layers if layer.sight.datasets]
    return {"models": [_model(layer, ctx.rows // len(layers)) for layer in layers]}


def _model(layer: Layer, rows: int) -> dict[str, Any]:
    model, sight = layer.model, layer.sight
    dimensions = [each for each in sight.fields if each.is_dimension]
    sampled = dimensions[: min(_MOST_DIMENSIONS_SAMPLED, rows // (_SAMPLED + 1))]
    datasets = {each.name for each in sight.datasets}
    return {
        **_named(model),
        **_present(instructions=model.instructions),
        "time_zone": model.time_zone,
        "today": layer.today.isoformat(),
        "fiscal_year_start_month": model.fiscal_year_start_month,
        "metrics": [_metric(each) for each in sight.metrics],
        "dimensions": [
            _field(layer, each) | (_sample(layer, each) if each in sampled else {}) for each in dimensions
        ],
        "other_fields": [_field(layer, each) for each in sight.fields if not each.is_dimension],
        "datasets": [
            _named(each)
            | _present(
                belongs_to=[j.parent for j in model.joins if j.child == each.name and j.parent in datasets]
            )
            for each in sight.datasets
        ],
    }


def _present(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _named(thing: Named) -> dict[str, Any]:
    return _present(
        name=thing.name, label=thing.label, description=thing.description, synonyms=thing.synonyms
    )


def _metric(metric: Metric) -> dict[str, Any]:
    dated = list(dict.fromkeys(each.time for each in metric.measures if each.time))
    return (
        _named(metric)
        | {"unit": metric.unit, "additive": metric.kind == "sum"}
        | _present(time_dimensions=dated)
    )


def _field(layer: Layer, field: Field) -> dict[str, Any]:
    return _named(field) | _present(
        unit=field.unit, is_time=field.is_time, masked=layer.sight.is_masked(field)
    )


def _sample(layer: Layer, field: Field) -> dict[str, Any]:
    """One field whose expression fails on the data must not hide the whole model."""
    try:
        return _range_or_values(layer, field)
    except HostError as error:
        if error.code not in REFUSALS:
            raise
        return {}


def _range_or_values(layer: Layer, field: Field) -> dict[str, Any]:
    if layer.sight.is_masked(field):
        return {}
    if not is_temporal(layer.source.type_of(field.name)):
        return _values(layer, field, _SAMPLED, "")
    first, last = layer.days_covered(field)
    return {"first_day": first, "last_day": last}


def _values(layer: Layer, field: Field, most: int, like: str) -> dict[str, Any]:
    """Aliases are shown only for values that the caller can see, since the others may be another tenant's."""
    found = visible_values(layer, field, most + 1, like)
    if like and (
        wanted := [v for v, said in field.aliases.items() if names.folded(like) in map(names.folded, said)]
    ):
        found += [
            each for value in wanted for each in visible_values(layer, field, 1, value) if each not in found
        ]
    values = found[:most]
    aliases = {text: field.aliases[text] for text in map(as_text, values) if text in field.aliases}
    return {"values": values} | _present(aliases=aliases, has_more_values=len(found) > most)
