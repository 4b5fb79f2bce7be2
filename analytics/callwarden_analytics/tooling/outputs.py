"""The parts that outputs share. A table is {"columns", "rows", "truncated"}, with what it is about beside them.

A column has a `name` and a `type`. It also has a `label` to show, a `role` (time, dimension or metric), and,
if it holds quantities, a `unit`. A time column has its `grain`. Decimals are text, so that they stay exact.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.model import Field, Metric
from callwarden_analytics.semantic.question import Question


def label_of(thing: Field | Metric) -> str:
    words = (thing.short if isinstance(thing, Field) else thing.name).replace("_", " ")
    return thing.label or words[:1].upper() + words[1:]


def metric_column(metric: Metric, kind: str) -> dict[str, Any]:
    return {
        "name": metric.name,
        "type": kind,
        "role": "metric",
        "label": label_of(metric),
        "unit": metric.unit,
    }


def field_column(field: Field, kind: str, beside: Sequence[str] = ()) -> dict[str, Any]:
    """It goes by its short name, unless another field or a metric in `beside` does too."""
    others = [name.rpartition(".")[2] for name in beside if name != field.name]
    role = "time" if field.is_time else "dimension" if field.is_dimension or not field.unit else "metric"
    name = field.name if field.short in others else field.short
    unit = {"unit": field.unit} if field.unit else {}
    return {"name": name, "type": kind, "role": role, "label": label_of(field), "field": field.name, **unit}


def percent_column(name: str, label: str) -> dict[str, Any]:
    return {"name": name, "type": "DOUBLE", "role": "metric", "label": label, "unit": "%"}


def time_column(grain: str, kind: str) -> dict[str, Any]:
    label = grain.replace("_", " ").capitalize()
    return {"name": grain, "type": kind, "role": "time", "label": label, "grain": grain}


def about(layer: Layer, question: Question, time_dimensions: Sequence[str]) -> dict[str, Any]:
    """What every result states: its model, its exact range and zone, and its filters."""
    period: Mapping[str, Any] = layer.stated(question.period)
    on = {"time_dimensions": list(time_dimensions)} if time_dimensions else {}
    return {"model": layer.model.name, "period": {**period, **on}, "filters": list(question.filters)}
