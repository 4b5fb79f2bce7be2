"""The periods that one is compared with. Compare them with `elapsed(period, today)`, not with the period itself."""

from dataclasses import replace
from datetime import date

from callwarden_analytics.periods.period import DAY, MONTHS, Period, shift


def elapsed(period: Period, today: date) -> Period:
    """A running period without today, which is only partly there, unless today is its first day."""
    if not period.start <= today < period.end:
        return period
    end = max(today, period.start + DAY)
    return period if end == period.end else replace(period, end=end, to_date=True)


def previous(period: Period, today: date) -> Period:
    """The period before; of a running one, only as many days as have elapsed."""
    period = elapsed(period, today)
    months = MONTHS.get(period.unit, 0) * period.count
    if months and months % 12 == 0:
        return _years_before(period, months // 12)
    start = shift(period.start, period.unit, -period.count)
    is_whole = months and not period.to_date
    end = period.start if is_whole else min(start + (period.end - period.start), period.start)
    return replace(period, start=start, end=end)


def year_before(period: Period, today: date) -> Period:
    """The same dates a year earlier. Weeks go back by 52, which keeps their weekdays."""
    period = elapsed(period, today)
    if period.unit == "week":
        return replace(period, start=shift(period.start, "week", -52), end=shift(period.end, "week", -52))
    return _years_before(period, 1)


def _years_before(period: Period, years: int) -> Period:
    start, end = (shift(day, "year", -years) for day in (period.start, period.end))
    if (period.end.month, period.end.day) == (2, 29):
        end = shift(period.end - DAY, "year", -years) + DAY
    return replace(period, start=start, end=max(end, start + DAY))
