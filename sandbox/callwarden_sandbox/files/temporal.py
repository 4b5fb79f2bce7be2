"""Reads dates and times of day as people write them."""

from .column import Column
from .sql import literal, matches, replaced

_DAY = "(0?[1-9]|[12][0-9]|3[01])"
_MONTH = "(0?[1-9]|1[0-2])"
_YEAR = "([0-9]{4})"
_SHORT_YEAR = "([0-9]{2})"
_MONTH_NAME = (
    "(?i:(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?)\.?"
)
_ORDINAL = rf"{_DAY}(?:st|nd|rd|th|\.)?"
_SECONDS = r"(?::[0-5][0-9](?:\.[0-9]{1,6}0*)?)"
_HALF_DAY = "[ \u00a0\u202f]?[AaPp][Mm]"
_CLOCK_12 = f"(?:0?[1-9]|1[0-2]):[0-5][0-9]{_SECONDS}?{_HALF_DAY}"
CLOCK = f"(?:{_CLOCK_12}|(?:[01]?[0-9]|2[0-3]):[0-5][0-9]{_SECONDS}?)"
_ZONE = "(?:Z|UTC|GMT|[-+](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?)"
_TIME = f"(?:(?:T|,? +){CLOCK}(?: ?{_ZONE})?)?"
EVIDENT_CLOCK = f"{_CLOCK_12}|[0-9]:[0-5][0-9]{_SECONDS}|(?:[01][0-9]|2[0-3]):[0-5][0-9]{_SECONDS}?"
"""Leaves out 2:15, which may be a score or a duration."""

_HAS_TIME = "contains(v, ':')"
_DIGITAL_TIME = f"try_cast(regexp_extract(v, {literal(f'[0-9]+:[0-9]+{_SECONDS}?')}) AS TIME)"
TIME_OF_DAY = f"""{_DIGITAL_TIME} + to_hours(CASE
    WHEN {matches("v", ".*[Pp][Mm].*")} AND hour({_DIGITAL_TIME}) < 12 THEN 12
    WHEN {matches("v", ".*[Aa][Mm].*")} AND hour({_DIGITAL_TIME}) = 12 THEN -12
    ELSE 0
END)"""

# Each spelling's groups, rearranged to year-month-day.
_DMY, _MDY, _YMD = r"\3-\2-\1", r"\3-\1-\2", r"\1-\2-\3"
_UNAMBIGUOUS = {
    f"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}": _YMD,
    f"{_YEAR}[- ]{_MONTH_NAME}[- ]{_DAY}": _YMD,
    f"{_ORDINAL}[-/ ]?{_MONTH_NAME}[-/, ]*{_YEAR}": _DMY,
    f"{_MONTH_NAME} {_ORDINAL},? {_YEAR}": _MDY,
}
_COMPACT = {f"{_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])": _YMD}
_FULL_YEARS = {
    "dmy": {f"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}": _DMY},
    "mdy": {f"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}": _MDY},
    "ymd": {},
}
_NAMED_SHORT_YEAR = {f"{_DAY}[- ]{_MONTH_NAME}[- ]{_SHORT_YEAR}": _DMY}
_SHORT_YEARS = {
    "dmy": {f"{_DAY}[-/.]{_MONTH}[-/.]{_SHORT_YEAR}": _DMY} | _NAMED_SHORT_YEAR,
    "mdy": {f"{_MONTH}[-/.]{_DAY}[-/.]{_SHORT_YEAR}": _MDY} | _NAMED_SHORT_YEAR,
    "ymd": {f"{_SHORT_YEAR}[-/.]{_MONTH}[-/.]{_DAY}": _YMD} | _NAMED_SHORT_YEAR,
}
_VERSION = r"[0-9]\.[0-9]+\.[0-9]{1,2}|[0-9]{1,2}\.(?:[0-9]\.[0-9]{1,2}|[0-9]+\.[0-9])"

PLAIN_DATE = "[0-9]{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])"
PLAIN_TIMESTAMP = f"{PLAIN_DATE}(?:[T ](?:[01][0-9]|2[0-3]):[0-5][0-9]{_SECONDS}?)?"


def _spellings(order: str, *, lenient: bool) -> dict[str, str]:
    return _UNAMBIGUOUS | _FULL_YEARS[order] | _SHORT_YEARS[order] | (_COMPACT if lenient else {})


def _any_of(spellings: dict[str, str]) -> str:
    return f"(?:{'|'.join(spellings)}){_TIME}"


def patterns(*, lenient: bool) -> dict[str, str]:
    """What a date, with or without a time, can look like under each order of day, month and year."""
    return {order: _any_of(_spellings(order, lenient=lenient)) for order in _FULL_YEARS}


ANY_DATE = "|".join(patterns(lenient=False).values())
_SAME_DAY_AND_MONTH = "|".join(f"0?{n}[-/.]0?{n}[-/.]{_YEAR}.*" for n in range(1, 13))
IS_AMBIGUOUS = f"{matches('v', '[0-9]{1,2}[-/.][0-9].*')} AND NOT {matches('v', _SAME_DAY_AND_MONTH)}"


def _canonical(order: str) -> str:
    """SQL for the cell's date as year-month-day, its parts spelt as they are in the cell."""
    cases = (
        f"WHEN {matches('v', spelling + _TIME)} THEN {replaced('v', f'^{spelling}{_TIME}$', rearranged)}"
        for spelling, rearranged in _spellings(order, lenient=True).items()
    )
    return f"CASE {' '.join(cases)} END"


def holds_dates(column: Column) -> bool:
    """Whether cells that each look like a date are dates, and not versions such as 1.2.10."""
    return not column.has(_VERSION)


def conversion(column: Column, order: str) -> str:
    """SQL for the typed cell."""
    day = f"CAST(try_strptime({_canonical(order)}, ['%Y-%m-%d', '%Y-%b-%d']) AS DATE)"
    short = matches("v", _any_of(_SHORT_YEARS[order]))
    if cell := column.find(short):
        first = column.options.first_year
        if first is None:
            raise column.problem(
                "the year has two digits. Set {options}.first_year to the earliest year it can stand for, "
                "or list the column as text in types.",
                cell,
            )
        centuries = f"{first // 100} + CAST(year({day}) < {first % 100} AS INTEGER)"
        day = f"if({short}, CAST({day} + to_centuries({centuries}) AS DATE), {day})"
    _check_days(column, day)
    if not column.find(_HAS_TIME):
        return day
    moment = f"{day} + coalesce({TIME_OF_DAY}, TIME '00:00')"
    zoned = f".*{CLOCK} ?({_ZONE})"
    if not column.has(zoned):
        return moment
    if cell := column.find_other_than(zoned):
        raise column.problem(
            "this cell has no time zone, while others do. "
            "Add it, or list the column as text in {options}.types.",
            cell,
        )
    zone = replaced(f"regexp_extract(v, {literal(zoned + '$')}, 1)", "[A-Z]+", "+00")
    return f"CAST(CAST({moment} AS VARCHAR) || {zone} AS TIMESTAMPTZ)"


def plain_conversion(column: Column) -> str:
    """A faster `conversion`, for cells that all match `PLAIN_TIMESTAMP`."""
    converted = f"try_cast(v AS {'TIMESTAMP' if column.find(_HAS_TIME) else 'DATE'})"
    _check_days(column, converted)
    return converted


def _check_days(column: Column, converted: str) -> None:
    if cell := column.find(f"({converted}) IS NULL"):
        raise column.problem(
            "there is no such day. Correct it, or list the column as text in {options}.types.", cell
        )
