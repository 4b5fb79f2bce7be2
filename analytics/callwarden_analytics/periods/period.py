"""A range of days, and calendar arithmetic."""

from calendar import monthrange
from dataclasses import dataclass
from datetime import date, timedelta

DAY = timedelta(1)
DAYS = {"day": 1, "week": 7}
MONTHS = {"month": 1, "quarter": 3, "half": 6, "year": 12}


@dataclass(frozen=True)
class Period:
    start: date
    end: date
    """Exclusive."""
    unit: str
    """day, week, month, quarter, half or year. The period before this one starts `count` of them earlier."""
    count: int
    to_date: bool = False
    """Whether it was cut off after today."""


class Unclear(ValueError):
    """The words were read, but name no period, or several."""


def shift(day: date, unit: str, count: int) -> date:
    """A day that the other month lacks becomes its last."""
    if unit in DAYS:
        return day + timedelta(DAYS[unit] * count)
    year, month = divmod(day.year * 12 + day.month - 1 + MONTHS[unit] * count, 12)
    return date(year, month + 1, min(day.day, monthrange(year, month + 1)[1]))


def floor(day: date, unit: str, first_month: int = 1) -> date:
    if unit in DAYS:
        return day - timedelta(day.weekday() % DAYS[unit])
    return shift(day.replace(day=1), "month", -((day.month - first_month) % MONTHS[unit]))


def span(start: date, unit: str, count: int = 1) -> Period:
    return Period(start, shift(start, unit, count), unit, count)


def between(start: date, end: date) -> Period:
    """Counted in months if it is made of whole ones, otherwise in days."""
    if start.day == end.day == 1:
        return Period(start, end, "month", (end.year - start.year) * 12 + end.month - start.month)
    return Period(start, end, "day", (end - start).days)
