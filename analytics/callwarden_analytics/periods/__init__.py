"""Time expressions as ranges of days."""

from dataclasses import dataclass
from datetime import date, timedelta


@dataclass(frozen=True)
class Period:
    start: date
    end: date
    """Exclusive."""
    unit: str
    count: int
    to_date: bool = False


def resolve(text: str, *, today: date, fiscal_year_start_month: int = 1) -> Period:
    first, _, last = text.partition(" to ")
    start, end = date.fromisoformat(first), date.fromisoformat(last or first) + timedelta(1)
    return Period(start, end, "day", (end - start).days)


def previous(period: Period, today: date) -> Period:
    return Period(period.start - (period.end - period.start), period.start, period.unit, period.count)


def year_before(period: Period, today: date) -> Period:
    start, end = (day.replace(year=day.year - 1) for day in (period.start, period.end))
    return Period(start, end, period.unit, period.count)
