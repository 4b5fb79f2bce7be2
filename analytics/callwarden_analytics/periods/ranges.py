"""Whole expressions: one period, a range between two, or a period up to today."""

import re
import unicodedata
from dataclasses import replace
from datetime import date

from callwarden_analytics.periods import chinese, english
from callwarden_analytics.periods.parts import Part, read, size
from callwarden_analytics.periods.period import DAY, Period, Unclear, between, floor, span
from callwarden_analytics.periods.placing import Calendar

_LONGEST = 200
_FORMS = (
    'Forms that work: "yesterday", "last month", "last 3 months", "past 7 days", "year to date", "March 2025", '
    '"Q3 2025", "FY2025", "week 12 2025", "2025-03-15", "2025-03-01 to 2025-03-15", "since March", "上个月", '
    '"近7天", "2025年第三季度".'
)
_PUNCTUATION = str.maketrans("\u2010\u2011\u2013\u2014\u2212\u2018\u2019\u301c", "-----''~")


def resolve(text: str, *, today: date, fiscal_year_start_month: int = 1) -> Period:
    """Raises ValueError, with the forms that work, unless the whole text means exactly one period."""
    try:
        if len(text) > _LONGEST:
            raise Unclear(f"it is longer than {_LONGEST} characters")
        plain = " ".join(unicodedata.normalize("NFKC", text).lower().translate(_PUNCTUATION).split())
        words = english.simplified(chinese.translated(plain))
        words, fiscal = re.subn(r"\bfiscal ", "", re.sub(r"\bfiscal (?=\d{4})", "fiscal year ", words))
        return _expression(words, Calendar(today, fiscal_year_start_month if fiscal else 1))
    except Unclear as error:
        reason = str(error)
    except (ValueError, OverflowError):
        reason = "it is outside the calendar"
    raise ValueError(f'Cannot read "{text[:_LONGEST]}" as a period of whole days: {reason}. {_FORMS}')


def _expression(words: str, calendar: Calendar) -> Period:
    if match := re.fullmatch("between (.+) and (.+)", words):
        words = f"{match[1]} to {match[2]}"
    words = re.sub("^since (.+?)(?: to today)?$", r"from \1 to today", words)
    words = re.sub(
        r"^(?:from )?(?:start |beginning )?(?=(?:year|quarter|month|week) to today)", "this ", words
    )
    words = re.sub("^from (?:start |beginning )?(?=.*(?: to |-))", "", words)
    if (match := re.fullmatch(f"({'|'.join(english.WEEKDAYS)}) (.+)", words)) and _names_a_day(match[2]):
        period = _expression(match[2], calendar)
        if period.start.weekday() != english.WEEKDAYS.index(match[1]):
            raise Unclear(f"{period.start} is not a {match[1].title()}")
        return period
    match = re.fullmatch("week (?:(starting|beginning|commencing|ending|ended) )?(.+)", words)
    if match and _names_a_day(match[2]):
        day = _expression(match[2], calendar).start
        start = floor(day, "week") if not match[1] else day - 6 * DAY if "end" in match[1] else day
        return span(start, "week")
    return _only_reading(words, calendar)


def _only_reading(words: str, calendar: Calendar) -> Period:
    """A hyphen can be part of a date or stand between two, so each is tried."""
    found, reasons, parts = set(), [], None
    try:
        parts = read(words)
    except Unclear as error:
        reasons.append(str(error))
    if parts:
        return calendar.place(parts)
    for joint in re.finditer(" to " if " to " in words else "-", words):
        before, after = words[: joint.start()], words[joint.end() :]
        if joint[0] == "-" and before.isalpha() and after.isdigit():
            raise Unclear(f"{after} can be a day or a year")
        try:
            if (first := read(before)) and (last := read(after)):
                found.add(_range(first, last, calendar))
        except Unclear as error:
            reasons.append(str(error))
    if len(found) == 1:
        return found.pop()
    raise Unclear(
        "it can be read in several ways" if found else next(iter(reasons), "the wording is not known")
    )


def _names_a_day(words: str) -> bool:
    return any(part.unit == "day" for part in read(words) or ())


def _range(first: list[Part], last: list[Part], calendar: Calendar) -> Period:
    """Both ends are included. An end takes the larger parts that it lacks from the other."""
    if last == [Part("day", "offset", 0)]:
        return _to_date(calendar.place(first), calendar.today)
    last = _with_unit(last, first)
    first = _with_unit(first, last)
    if [part.unit for part in last] == ["year", "day"] and first[0].unit == "month":
        last.insert(1, first[0])  # March 10-16, 2025
    for_first, for_last = _lacking(first, last), _lacking(last, first)
    start = calendar.place(for_first + first)
    if _is_open(first) and _is_open(last) and not for_first and last[0].unit != "day":
        year = floor(start.start + 3 * DAY * (start.unit == "week"), "year", calendar.first_month).year
        for_last = [Part("year", "nth", year + (calendar.first_month > 1))]
    end = calendar.place(for_last + last)
    # "November to February 2025" runs over New Year; "March 20 to March 5" is a mistake.
    if end.end <= start.start and end.start.month != start.start.month:
        if [part.unit for part in for_first] == ["year"]:
            start = calendar.place([_moved(for_first[0], -1), *first])
        elif [part.unit for part in for_last] == ["year"]:
            end = calendar.place([_moved(for_last[0], 1), *last])
    if end.end <= start.start:
        raise Unclear("it ends before it starts")
    if start.unit == end.unit == "week" and (end.end - start.start).days % 7 == 0:
        return span(start.start, "week", (end.end - start.start).days // 7)
    return between(start.start, end.end)


def _to_date(period: Period, today: date) -> Period:
    if period.start > today:
        raise Unclear("it starts after today")
    if period.end > today:
        return replace(period, end=today + DAY, to_date=True)
    return Period(period.start, today + DAY, "day", (today - period.start).days + 1, True)


def _with_unit(parts: list[Part], other: list[Part]) -> list[Part]:
    """In "4 to 22 January" and "1-3月" a bare number is of the same kind as the other end."""
    if [part.unit for part in parts[-2:]] == ["month", ""]:
        return [*parts[:-1], replace(parts[-1], unit="day")]
    if parts[-1].unit or other[-1].unit in ("", "year") or other[-1].how not in ("nth", "named"):
        return parts
    if other[-1].unit == "month" and not 1 <= parts[-1].n <= 12:
        raise Unclear(f"there is no month {parts[-1].n}")
    return [*parts[:-1], replace(other[-1], n=parts[-1].n)]


def _is_open(parts: list[Part]) -> bool:
    return parts[0].unit != "year" and parts[0].how in ("nth", "named")


def _lacking(parts: list[Part], other: list[Part]) -> list[Part]:
    if not _is_open(parts) or size(other[-1]) < size(parts[0]):
        return []
    return [part for part in other if size(part) < size(parts[0])]


def _moved(year: Part, years: int) -> Part:
    return Part("year", "offset", years - year.n) if year.how == "last" else replace(year, n=year.n + years)
