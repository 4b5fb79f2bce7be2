"""Periods as arguments, and as SQL in the model's time zone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from callwarden_analytics.periods import Period
from callwarden_analytics.periods.period import between, floor
from callwarden_analytics.semantic.model import Field, Model
from callwarden_policy.errors import Fault, Invalid

_EXACT = re.compile(r"\[(\d{4}-\d\d-\d\d), ?(\d{4}-\d\d-\d\d)\)")
_BELOW_A_DAY = ("minute", "hour")


def written(period: Period) -> str:
    """The form that policy sees. It means the same on any day."""
    return f"[{period.start}, {period.end})"


def is_written(text: str) -> bool:
    return bool(_EXACT.fullmatch(text))


def read(text: str) -> Period:
    match = _EXACT.fullmatch(text)
    assert match
    start, end = map(date.fromisoformat, match.groups())
    if start >= end:
        raise ValueError(f"{text} holds no day")
    return between(start, end)


def stated(period: Period, zone: str) -> dict[str, str]:
    return {
        "start": period.start.isoformat(),
        "end": period.end.isoformat(),
        "last_day": (period.end - timedelta(1)).isoformat(),
        "time_zone": zone,
    }


def starts_a(grain: str, day: date, fiscal_year_start_month: int) -> bool:
    unit = grain.removeprefix("fiscal_")
    return unit in _BELOW_A_DAY or floor(day, unit, 1 if unit == grain else fiscal_year_start_month) == day


def is_temporal(kind: str) -> bool:
    return kind == "DATE" or (kind.startswith("TIMESTAMP") and not kind.endswith("]"))


@dataclass(frozen=True)
class Clock:
    """A time field. Its bounds are converted, never the column, so that indexes and statistics still work."""

    model: Model
    field: Field
    kind: str

    def __post_init__(self) -> None:
        if not is_temporal(self.kind):
            message = (
                f"{self.field.name} holds {self.kind}, not dates. Give another time_dimension, "
                "or have the model cast it to DATE or TIMESTAMP."
            )
            raise Invalid(Fault("not_a_time", message, "time_dimension"))

    def within(self, period: Period, bind: Callable[[str], str]) -> str:
        start, end = (self.bound(datetime.combine(day, time()), bind) for day in (period.start, period.end))
        return f"{self.field.sql} >= {start} AND {self.field.sql} < {end}"

    def compared(self, operator: str, values: Sequence[str], bind: Callable[[str], str]) -> str:
        """A date stands for its whole day, so that `<= 2025-03-31` keeps that day's afternoon."""
        tests = []
        for value in values:
            moment = datetime.fromisoformat(value)
            if "T" in value:
                limits = {operator: moment}
            else:
                after = moment + timedelta(1)
                meanings = {"=": {">=": moment, "<": after}, "<=": {"<": after}, ">": {">=": after}}
                limits = meanings.get(operator, {operator: moment})
            tests.append(
                " AND ".join(f"{self.field.sql} {op} {self.bound(at, bind)}" for op, at in limits.items())
            )
        return f"({' OR '.join(tests)})"

    def bound(self, moment: datetime, bind: Callable[[str], str]) -> str:
        zone = ZoneInfo(self.model.time_zone)
        instant = moment if moment.tzinfo else moment.replace(tzinfo=zone)
        if self._has_zone:
            return f"CAST({bind(instant.isoformat())} AS TIMESTAMPTZ)"
        if self.kind == "DATE" and moment.time() == time() and not moment.tzinfo:
            return f"CAST({bind(moment.date().isoformat())} AS DATE)"
        if self.field.stored_in or moment.tzinfo:
            moment = instant.astimezone(UTC).astimezone(ZoneInfo(self.field.stored_in or zone.key))
        return f"CAST({bind(moment.replace(tzinfo=None).isoformat())} AS TIMESTAMP)"

    def bucket(self, grain: str) -> str:
        if grain in _BELOW_A_DAY:
            if self.kind == "DATE":
                message = f"{self.field.name} holds whole days, so the grain must be day or longer."
                raise Invalid(Fault("invalid_value", message, "grain"))
            return f"date_trunc('{grain}', {self._local})"
        if grain == "day":
            return self.field.sql if self.kind == "DATE" else f"CAST({self._local} AS DATE)"
        unit, months = grain.removeprefix("fiscal_"), self.model.fiscal_year_start_month - 1
        if unit == grain or not months:
            return f"CAST(date_trunc('{unit}', {self._local}) AS DATE)"
        shift = f"INTERVAL '{months} months'"
        return f"CAST(date_trunc('{unit}', {self._local} - {shift}) + {shift} AS DATE)"

    @property
    def _has_zone(self) -> bool:
        return "ZONE" in self.kind or "TZ" in self.kind

    @property
    def _local(self) -> str:
        """Zone names were checked at load, so they are safe in quotes."""
        sql, zone = self.field.sql, self.model.time_zone
        if self._has_zone:
            return f"({sql} AT TIME ZONE '{zone}')"
        if self.kind != "DATE" and self.field.stored_in not in ("", zone):
            return f"(({sql} AT TIME ZONE '{self.field.stored_in}') AT TIME ZONE '{zone}')"
        # PostgreSQL would truncate a date as a timestamp with a zone, which is slower.
        return (
            f"CAST({sql} AS TIMESTAMP)" if self.kind == "DATE" and self.model.dialect == "postgres" else sql
        )
