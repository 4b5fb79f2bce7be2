"""Finds the days that parts stand for: the largest is placed from today, and each other inside the one before."""

from dataclasses import dataclass, replace
from datetime import date

from callwarden_analytics.periods.parts import Part
from callwarden_analytics.periods.period import DAY, Period, Unclear, floor, shift, span

_OF_A_WEEK = {"weekend": (5, 2), "workdays": (0, 5)}
_COUNTS_FROM_TODAY = {"front": "past", "back": "next", "last": "previous"}
_IN_A_YEAR = ("nth", "named", "first", "final")


@dataclass(frozen=True)
class Calendar:
    today: date
    first_month: int

    def place(self, parts: list[Part]) -> Period:
        first, *rest = parts
        if any(not part.unit for part in parts):
            raise Unclear("a number has no unit")
        if first.unit in _OF_A_WEEK and first.how not in ("nth", "named"):
            return self.place([replace(first, unit="week"), Part(first.unit, "named", 1), *rest])
        if first.unit in _OF_A_WEEK:
            return self.place([Part("week", "offset", 0), *parts])
        if first.unit != "year" and first.how in _IN_A_YEAR:
            return self._latest(parts)
        period = self._from_today(first)
        for part in rest:
            period = self._inside(period, part)
        return period

    def _latest(self, parts: list[Part]) -> Period:
        """Without a year, it is the latest that has begun; but halves and week numbers are this year's."""
        first = parts[0]
        around = "year" if first.unit != "day" else "week" if first.how == "named" else "month"
        is_ahead = self.place([Part(around, "offset", 0), first]).start > self.today
        steps = -1 if is_ahead and first.unit not in ("half", "week") else 0
        return self.place([Part(around, "offset", steps), *parts])

    def _from_today(self, part: Part) -> Period:
        unit, how, n = part.unit, _COUNTS_FROM_TODAY.get(part.how, part.how), part.n
        current = floor(self.today, unit, self.first_month)
        if how == "offset":
            return span(shift(current, unit, n), unit)
        if how == "nth" and n >= 1000:
            # A fiscal year is named after the year in which it ends.
            return span(date(n - (self.first_month > 1), self.first_month, 1), unit)
        if how in _IN_A_YEAR or not n:
            raise Unclear("it holds no day")
        if how == "next":
            return span(shift(current, unit, 1), unit, n)
        end = self.today if how == "past" and unit not in ("quarter", "half") else current
        return Period(shift(end, unit, -n), end, unit, n)

    def _inside(self, outer: Period, part: Part) -> Period:
        unit, how, n = part.unit, part.how, part.n
        if outer.count > 1 and (outer.unit != "day" or how != "named"):
            raise Unclear(f"it names a {unit} in several {outer.unit}s")
        if unit in _OF_A_WEEK:
            skipped, days = _OF_A_WEEK[unit]
            week = outer if outer.unit == "week" else self._inside(outer, replace(part, unit="week"))
            if week.count > 1:
                raise Unclear("its days are not consecutive")
            return Period(week.start + skipped * DAY, week.start + (skipped + days) * DAY, "week", 1)
        if how == "offset" and not n and outer.unit == "year":
            day = shift(
                self.today, "year", outer.start.year - floor(self.today, "year", self.first_month).year
            )
            return span(floor(day, unit, self.first_month), unit)
        start, end = outer.start, outer.end
        if unit == "week":
            # A week belongs to the month or year that has its Thursday.
            start, end = (floor(day + 3 * DAY, "week") for day in (start, end))
        if how == "named" and unit == "month":
            found = span(shift(start, unit, (n - start.month) % 12), unit)
        elif how == "named" and outer.unit == "week":
            found = span(floor(start, "week") + n * DAY, unit)
        elif how == "nth":
            found = span(shift(start, unit, n - 1), unit)
        elif how in ("first", "front"):
            found = span(start, unit, n)
        elif how in ("last", "final", "back"):
            found = span(shift(end, unit, -n), unit, n)
        else:
            raise Unclear(f"it does not say which {unit} of the {outer.unit}")
        if not start <= found.start < found.end <= end:
            raise Unclear(f"that {outer.unit} has no {unit} {n}")
        return found
