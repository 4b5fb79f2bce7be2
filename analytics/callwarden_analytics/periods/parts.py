"""Reads simplified words as parts, such as a year, a quarter in it, or its last three weeks."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from callwarden_analytics.periods.english import LETTERS, MONTH_NAMES, WEEKDAYS
from callwarden_analytics.periods.period import Unclear

UNITS = ("year", "half", "quarter", "month", "week", "weekend", "workdays", "day")


@dataclass(frozen=True)
class Part:
    unit: str
    """One of UNITS, or empty for a bare number."""
    how: str
    """nth, named (a month or weekday), offset (from today), or the word before a count of units."""
    n: int


_UNIT = f"({'|'.join(UNITS)})"
_MONTH = f"({'|'.join(MONTH_NAMES)})"
_WEEKDAY = f"({'|'.join(WEEKDAYS)})"
_STEPS = {
    "this": 0,
    "last": -1,
    "previous": -1,
    "past": -1,
    "next": 1,
    "today": 0,
    "yesterday": -1,
    "tomorrow": 1,
}
_STEP = "(this|last|previous|past|next)"


def _year(digits: str) -> Part:
    """Two digits are 1969 to 2068, as in POSIX."""
    return Part("year", "nth", int(digits) + (0 if len(digits) == 4 else 1900 if int(digits) > 68 else 2000))


def _month(said: str) -> Part:
    number = int(said) if said.isdigit() else MONTH_NAMES.index(said) + 1
    if not 1 <= number <= 12:
        raise Unclear(f"there is no month {said}")
    return Part("month", "named", number)


def _day(digits: str) -> Part:
    return Part("day", "nth", int(digits))


def _weekday(name: str) -> Part:
    return Part("day", "named", WEEKDAYS.index(name))


def _either_order(first: str, second: str) -> list[Part]:
    if int(first) != int(second) and max(int(first), int(second)) <= 12:
        raise Unclear(f"{first}/{second} can be month/day or day/month")
    month, day = sorted((first, second), key=int)
    return [_month(month), _day(day)]


_RULES: tuple[tuple[str, Callable[..., list[Part]]], ...] = (
    (r"(\d{4})([-/.])(\d\d?)\2(\d\d?)", lambda y, _, m, d: [_year(y), _month(m), _day(d)]),
    (r"(\d{4})(\d\d)(\d\d)", lambda y, m, d: [_year(y), _month(m), _day(d)]),
    (r"(\d\d?)([-/.])(\d\d?)\2(\d{4})", lambda a, _, b, y: [_year(y), *_either_order(a, b)]),
    (rf"(\d\d?)[-/]{_MONTH}[-/](\d{{4}}|\d\d)", lambda d, m, y: [_year(y), _month(m), _day(d)]),
    (rf"(\d{{4}})[-/.]{_MONTH}[-/.](\d\d?)", lambda y, m, d: [_year(y), _month(m), _day(d)]),
    (r"(\d{4})[-/. ](\d\d?)(?![ \w])", lambda y, m: [_year(y), _month(m)]),
    (r"(19\d\d|20\d\d)(\d\d)", lambda y, m: [_year(y), _month(m)]),
    (r"(\d\d?)[-/.](\d{4})", lambda m, y: [_year(y), _month(m)]),
    (r"(\d\d?)/(\d\d?)", _either_order),
    (r"(today|yesterday|tomorrow)", lambda word: [Part("day", "offset", _STEPS[word])]),
    (
        rf"(\d+) {_UNIT} (ago|hence)",
        lambda n, u, way: [Part(u, "offset", int(n) * (-1 if way == "ago" else 1))],
    ),
    (rf"(last|previous|past|next|final|front|back) (\d+) {_UNIT}", lambda how, n, u: [Part(u, how, int(n))]),
    (rf"1th (\d+) {_UNIT}", lambda n, u: [Part(u, "first", int(n))]),
    (rf"(last|final) {_UNIT}", lambda how, u: [Part(u, how, 1)]),
    (rf"{_STEP} {_UNIT}", lambda step, u: [Part(u, "offset", _STEPS[step])]),
    (rf"{_STEP} {_MONTH}", lambda step, m: [Part("year", "offset", _STEPS[step]), _month(m)]),
    (rf"{_STEP} {_WEEKDAY}", lambda step, d: [Part("week", "offset", _STEPS[step]), _weekday(d)]),
    (r"(\d+)th (half|quarter|month|week|weekend|day)", lambda n, u: [Part(u, "nth", int(n))]),
    (r"([qh]) (\d)[-/ ](\d\d)", lambda u, n, y: [Part(LETTERS[u], "nth", int(n)), _year(y)]),
    (r"(\d) ([qh]) (\d\d)", lambda n, u, y: [Part(LETTERS[u], "nth", int(n)), _year(y)]),
    (r"([qhw]|quarter|week) (\d\d?)", lambda u, n: [Part(LETTERS[u[0]], "nth", int(n))]),
    (r"(\d) ([qh])", lambda n, u: [Part(LETTERS[u], "nth", int(n))]),
    (r"month (\d\d?)", lambda n: [Part("month", "nth", int(n))]),
    (rf"(?:month )?{_MONTH}[- ](3[2-9]|[4-9]\d)", lambda m, y: [_month(m), _year(y)]),
    (rf"(\d\d?)(?:th)? {_MONTH}", lambda d, m: [_month(m), _day(d)]),
    (rf"{_MONTH} (\d\d?)", lambda m, d: [_month(m), _day(d)]),
    (rf"(?:month )?{_MONTH}", lambda m: [_month(m)]),
    (_WEEKDAY, lambda d: [_weekday(d)]),
    (r"(?:year )?'(\d\d)", lambda y: [_year(y)]),
    (r"year (\d{4}|\d\d)", lambda y: [_year(y)]),
    (r"(\d{4})(?: year(?! \d))?", lambda y: [_year(y)]),
    (r"(\d\d?)th", lambda d: [_day(d)]),
    (r"(weekend|workdays)", lambda u: [Part(u, "named", 1)]),
    (r"(\d\d?)", lambda n: [Part("", "nth", int(n))]),
)
# A hyphen joins parts only next to a year: elsewhere it makes a range.
_END = r"(?:$|[ /.]|(?<=\d{4})-(?=[a-z])|(?<=year \d\d)-(?=[qh] )|-(?=\d{4}$|'|year ))"


def read(words: str) -> list[Part] | None:
    """The parts, largest first; None if the words are not those of one period."""
    parts: list[Part] = []
    while words:
        for pattern, build in _RULES:
            if match := re.match(pattern + _END, words):
                parts += build(*match.groups())
                words = words[match.end() :]
                break
        else:
            return None
    if not parts or len({part.unit for part in parts}) < len(parts):
        return None
    return sorted(parts, key=size)


def size(part: Part) -> int:
    return UNITS.index(part.unit) if part.unit else len(UNITS)
