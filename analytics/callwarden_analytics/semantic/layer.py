"""One model, as one caller sees it: the door through which tools get data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from callwarden_analytics import periods
from callwarden_analytics.periods import Period
from callwarden_analytics.semantic import graph, names, times
from callwarden_analytics.semantic.compiler import compile_question
from callwarden_analytics.semantic.model import Dataset, Field, Metric, Model
from callwarden_analytics.semantic.question import Compiled, Question
from callwarden_analytics.semantic.sight import Sight
from callwarden_analytics.semantic.source import Source
from callwarden_policy.errors import Fault, Invalid
from callwarden_sandbox.sql.decoding import decode_rows

_LONGEST_PERIOD = 200


class Layer:
    """`place` is always the argument that an error should name."""

    def __init__(self, model: Model, source: Source, now: datetime) -> None:
        self.model, self.source = model, source
        self.sight = Sight(model, source)
        self.today: date = now.astimezone(ZoneInfo(model.time_zone)).date()

    def metric(self, said: str, place: str) -> Metric:
        if len(found := names.matching(said, self.model.metrics.values())) == 1:
            return found[0]
        return names.one("metric", said, place, self.sight.metrics)

    def dataset(self, said: str, place: str) -> Dataset:
        if len(found := names.matching(said, self.model.datasets.values())) == 1:
            return found[0]
        return names.one("dataset", said, place, self.sight.datasets)

    def field(self, said: str, place: str, near: Sequence[str] = ()) -> Field:
        """Of several fields with one name, the one in a dataset of `near`, or else the only one that it reaches."""
        found = names.matching(said, self.model.fields.values())
        reached = {name for home in near for name in graph.reach(self.model.joins, home)}
        for choice in (
            found,
            [each for each in found if each.dataset in near and self._same_for_all(each, found, near)],
            [each for each in found if each.dataset in reached],
        ):
            if len(choice) == 1:
                return choice[0]
        if len(found := names.matching(said, self.sight.fields)) > 1:
            raise names.ambiguous("dimension", said, place, found)
        if found:
            return found[0]
        offered = sorted(self.sight.fields, key=lambda each: not each.is_dimension)
        raise names.unknown("dimension", said, place, offered)

    def _same_for_all(self, field: Field, found: list[Field], near: Sequence[str]) -> bool:
        """`name` of orders and of customers are two things; a key and the key that it refers to are one."""
        keys = [
            pair for join in self.model.joins for pair in zip(join.child_keys, join.parent_keys, strict=True)
        ]
        is_key = any((field.sql, other.sql) in keys or (other.sql, field.sql) in keys for other in found)
        return len(set(near)) == 1 or is_key

    def dimensions_of(self, metric: str) -> list[Field]:
        """The readable dimensions, other than times, that split the metric's rows into disjoint groups."""
        homes = {measure.home for measure in self.model.metrics[metric].measures}
        return [
            each
            for each in self.sight.fields
            if each.is_dimension
            and not each.is_time
            and not self.sight.is_masked(each)
            and all(self._has_one_way(home, each.dataset) for home in homes)
        ]

    def _has_one_way(self, start: str, end: str) -> bool:
        try:
            return end in graph.reach(self.model.joins, start) and self.sight.may_join(
                graph.path(self.model.joins, start, end)
            )
        except Invalid:
            return False

    def period(self, said: str, place: str = "period") -> Period:
        """`times.written` makes an argument of the result, which this and `times.read` take back."""
        try:
            if len(said) > _LONGEST_PERIOD:
                raise ValueError("Give only the words that name the period.")
            if times.is_written(said):
                return times.read(said)
            month = self.model.fiscal_year_start_month
            return periods.resolve(said, today=self.today, fiscal_year_start_month=month)
        except (ValueError, OverflowError) as error:
            raise Invalid(Fault("invalid_period", str(error), place)) from None

    def stated(self, period: Period | None) -> dict[str, Any]:
        """The `period` of an output."""
        zone = self.model.time_zone
        if period is None:
            return {"start": None, "end": None, "last_day": None, "time_zone": zone}
        return times.stated(period, zone) | ({"unfinished": True} if period.end > self.today else {})

    def days_covered(self, field: Field) -> list[str | None]:
        """The first and the last day of a time field."""
        kind, dataset = self.source.type_of(field.name), self.model.datasets[field.dataset].aliased
        ends = ", ".join(
            times.Clock(self.model, replace(field, sql=f"{end}({field.sql})"), kind).bucket("day")
            for end in ("MIN", "MAX")
        )
        return list(self.source.table(f"SELECT {ends} FROM {dataset}")["rows"][0])

    def compile(self, question: Question, prefix: str = "p") -> Compiled:
        """Two results with different prefixes have no parameter in common, so one query can hold both."""
        return compile_question(self.model, self.source, question, prefix)

    def query(self, sql: str, parameters: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
        """Every row as Python values, or an error. `source.table` gives them in the shape of an output."""
        return decode_rows(self.source.table(sql, parameters))
