"""Which parts of a model a caller may be told of: those that it could query."""

from collections.abc import Iterable
from functools import cached_property

from callwarden_analytics.semantic.model import Dataset, Field, Join, Metric, Model, quoted
from callwarden_analytics.semantic.source import Source
from callwarden_policy.errors import Fault, Invalid


class Sight:
    def __init__(self, model: Model, source: Source) -> None:
        self._model, self._source = model, source

    @cached_property
    def fields(self) -> list[Field]:
        return [
            field
            for field in self._model.fields.values()
            if self._may_read((field.dataset, column) for column in field.columns)
            and field.dataset in self._readable
        ]

    @cached_property
    def metrics(self) -> list[Metric]:
        return [
            metric
            for metric in self._model.metrics.values()
            if all(
                each.home in self._readable and self._may_compute(each.columns) for each in metric.measures
            )
        ]

    @property
    def datasets(self) -> list[Dataset]:
        return [dataset for name, dataset in self._model.datasets.items() if name in self._readable]

    def no_time(self, name: str) -> Invalid:
        message = f"{name} has no date of its own. Leave out the period and grain, or give time_dimension."
        accepted = tuple(field.name for field in self.fields if field.is_time)
        return Invalid(Fault("no_time_dimension", message, "time_dimension", accepted))

    def is_masked(self, field: Field) -> bool:
        return any(self._source.is_masked(field.dataset, column) for column in field.columns)

    def may_join(self, joins: Iterable[Join]) -> bool:
        return all(self._may_compute(join.columns) for join in joins)

    def _may_compute(self, columns: tuple[tuple[str, str], ...]) -> bool:
        return self._may_read(columns) and not any(self._source.is_masked(*each) for each in columns)

    def _may_read(self, columns: Iterable[tuple[str, str]]) -> bool:
        return all(_sql(*each) in self._readable.get(each[0], ()) for each in columns)

    @cached_property
    def _readable(self) -> dict[str, set[str]]:
        model = self._model
        used = {(field.dataset, column) for field in model.fields.values() for column in field.columns}
        used |= {each for join in model.joins for each in join.columns}
        used |= {
            each for metric in model.metrics.values() for part in metric.measures for each in part.columns
        }
        found = {
            name: self._source.readable(
                name, ["1", *(_sql(*each) for each in sorted(used) if each[0] == name)]
            )
            for name in model.datasets
        }
        return {name: set(columns) for name, columns in found.items() if columns}


def _sql(dataset: str, column: str) -> str:
    return f"{quoted(dataset)}.{quoted(column)}"
