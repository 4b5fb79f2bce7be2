"""Chooses the dimensions to search when the caller names none."""

import math
from itertools import groupby

from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.model import Field, Metric

_SAMPLE = 20_000
_MOST_VALUES = 200
_MOST = 8


def choose(layer: Layer, metric: Metric, leaves: int) -> tuple[list[str], list[str]]:
    """Those with the fewest values that make about `leaves` combinations at most, and those that were left out."""
    homes = {measure.home for measure in metric.measures}
    fields = sorted(layer.dimensions_of(metric.name), key=lambda field: field.dataset)
    by_dataset = {home: list[Field]() for home in homes} | {
        name: list(each) for name, each in groupby(fields, lambda field: field.dataset)
    }
    rows, values = dict[str, float](), dict[str, int]()
    for name, own in by_dataset.items():
        count, *distinct = _sampled(layer, name, own)
        rows[name] = count if count < _SAMPLE else math.inf
        values |= {field.name: number for field, number in zip(own, distinct, strict=True)}
    chosen: list[Field] = []
    for field in sorted(fields, key=lambda field: values[field.name]):
        tried = [*chosen, field]
        # A dataset's dimensions cannot make more combinations than it has rows.
        size = math.prod(
            min(count, math.prod(values[each.name] for each in tried if each.dataset == name))
            for name, count in rows.items()
        )
        if (
            min(size, sum(rows[home] for home in homes)) <= leaves
            and values[field.name] <= _MOST_VALUES
            and len(chosen) < _MOST
        ):
            chosen = tried
    return [field.name for field in chosen], [field.name for field in fields if field not in chosen]


def _sampled(layer: Layer, dataset: str, fields: list[Field]) -> list[int]:
    """How many rows the dataset starts with, and how many values each field has in them."""
    selected = ", ".join(["1 AS one", *(f"{field.sql} AS d{n}" for n, field in enumerate(fields))])
    counts = ", ".join(["COUNT(*) AS n", *(f"COUNT(DISTINCT d{n}) AS n{n}" for n in range(len(fields)))])
    sample = f"SELECT {selected} FROM {layer.model.datasets[dataset].aliased} LIMIT {_SAMPLE}"
    row = layer.source.table(f"SELECT {counts} FROM ({sample}) AS sample", keep="rows")["rows"][0]
    return [max(1, int(count)) for count in row]
