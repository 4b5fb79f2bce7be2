"""Numbers, dates and what a table is about, as a reader expects them."""

import contextlib
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from callwarden_analytics.pictures.tables import Column, Table, Value
from callwarden_analytics.pictures.words import Language, one_line, say

MINUS = "\N{MINUS SIGN}"
DASH = "\N{EN DASH}"
_SCALES = {
    "en": ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")),
    "zh": ((1e12, "万亿"), (1e8, "亿"), (1e4, "万")),
}
_DATES = {
    "en": {"year": "%Y", "quarter": "Q{q} %Y", "month": "%b %Y", "day": "%-d %b %Y"},
    "zh": {"year": "%Y年", "quarter": "%Y年Q{q}", "month": "%Y年%-m月", "day": "%Y年%-m月%-d日"},
}
_SIGNS = {"in": ":", "not_in": " ≠", "gt": " >", "ge": " ≥", "lt": " <", "le": " ≤"}


def scale_of(largest: float, language: Language) -> tuple[float, str]:
    scales = _SCALES[language] if largest >= 10_000 else ()
    return next((each for each in scales if largest >= each[0]), (1, ""))


def short(number: float, unit: str, language: Language) -> str:
    """About three digits, for a label on a mark."""
    divisor, suffix = scale_of(abs(number), language)
    number /= divisor
    digits = f"{number:,.0f}" if 100 <= abs(number) < 1e6 else f"{number + 0:.3g}"
    return digits.replace("-", MINUS) + suffix + ("%" if unit == "%" else "")


def texts(column: Column, values: Sequence[Value], language: Language, most: int = 200) -> list[str]:
    """A column's cells, all in one format. Exact numbers keep every digit."""
    places, grain = places_of(column, values), grain_of(column, values)

    def text(value: Value) -> str:
        if isinstance(value, Decimal):
            if not column.is_quantity:
                return f"{value:f}"
            is_lost = not column.is_exact and value and not -places <= value.adjusted() < 18
            return (f"{value:.3g}" if is_lost else f"{value:z,.{places}f}").replace("-", MINUS)
        if isinstance(value, date):
            return moment(value, grain, language)
        return (
            "" if value is None else one_line(str(value).lower() if isinstance(value, bool) else value, most)
        )

    return list(map(text, values))


def places_of(column: Column, values: Sequence[Value]) -> int:
    numbers = [each for each in values if isinstance(each, Decimal) and each]
    needed = max((_places(each) for each in numbers), default=0)
    if column.is_exact:  # Zeros that a product of decimals left beyond the cents say nothing.
        return max(needed, min(2, max((-int(each.as_tuple().exponent) for each in numbers), default=0)))
    largest = max((each.adjusted() for each in numbers), default=0)
    return min(
        2 if needed == 1 and column.unit != "%" and largest > 1 else needed,
        8,
        max(1 if column.unit == "%" else 2, 2 - largest),
    )


def _places(number: Decimal) -> int:
    return len(f"{number:f}".partition(".")[2].rstrip("0"))


def grain_of(column: Column, values: Sequence[Value]) -> str:
    """The coarsest that loses nothing."""
    moments = [each for each in values if isinstance(each, date)]
    clocks = [each.time() for each in moments if isinstance(each, datetime) and each.time() != time()]
    if clocks:
        fine = "microsecond" if any(each.microsecond for each in clocks) else "second"
        return fine if any(each.second or each.microsecond for each in clocks) else "minute"
    if column.grain:
        return {"fiscal_quarter": "month", "fiscal_year": "month"}.get(column.grain) or (
            column.grain if column.grain in _DATES["en"] else "day"
        )
    return "month" if len(set(moments)) > 2 and all(each.day == 1 for each in moments) else "day"


def moment(value: date, grain: str, language: Language) -> str:
    formats = _DATES[language]
    clock = {"minute": " %H:%M", "second": " %H:%M:%S", "microsecond": " %H:%M:%S.%f"}.get(grain, "")
    return value.strftime(formats.get(grain, formats["day"]).format(q=(value.month + 2) // 3) + clock)


def heading(column: Column, table: Table, values: Sequence[Value] = ()) -> str:
    is_zoned = column.kind == "time" and any(isinstance(each, datetime) and each.tzinfo for each in values)
    extra = table.zone if is_zoned else column.unit
    return f"{column.label} ({extra})" if extra else column.label


def span(period: Any, language: Language) -> str:
    """Nothing, for what is not one of our periods."""
    with contextlib.suppress(TypeError, KeyError, ValueError, OverflowError):
        first, last = (date.fromisoformat(period[name][:10]) for name in ("start", "last_day"))
        months = last.month - first.month + 1
        if first.day == 1 == (last + timedelta(1)).day:
            whole = {1: "month", 3: "quarter", 12: "year"}.get(months)
            if whole and first.year == last.year and (first.month - 1) % months == 0:
                return moment(first, whole, language)
            return f"{moment(first, 'month', language)} {DASH} {moment(last, 'month', language)}"
        return f" {DASH} ".join(dict.fromkeys(moment(each, "day", language) for each in (first, last)))
    return ""


def scope(table: Table, language: Language) -> str:
    """The period, its baseline and the filters."""
    period, baseline = (span(table.about.get(name), language) for name in ("period", "baseline"))
    parts = [say(language, "{what} against {other}", what=period, other=baseline) if baseline else period]
    with contextlib.suppress(TypeError, KeyError, AttributeError):
        for each in table.about.get("filters", ()):
            name, op = each["dimension"].rpartition(".")[2].replace("_", " "), each.get("op", "in")
            values = ", ".join(map(str, each.get("values", ())))
            parts.append(f"{name[:1].upper()}{name[1:]}{_SIGNS.get(op, ' ' + op.replace('_', ' '))} {values}")
    return one_line(" · ".join(part.strip() for part in parts if part), 300)


def caveats(table: Table, language: Language) -> list[str]:
    notes = table.about.get("notes")
    said = (
        [one_line(each, 500) for each in notes[:5] if isinstance(each, str)]
        if isinstance(notes, list)
        else []
    )
    return [say(language, "The result was cut, so rows are missing.")] * bool(
        table.about.get("truncated")
    ) + said


def title_of(what: Sequence[Column], by: Column | None, language: Language) -> str:
    names = ", ".join(each.label for each in what if len(what) == 1 or not each.is_yardstick)
    if by is None or not names:
        return names
    if names.isascii() and by.label.isascii():  # Chinese has no spaces to keep them apart.
        language = "en"
    if by.kind in ("date", "time"):
        return say(language, "{what} over time", what=names)
    return say(
        language, "{what} by {by}", what=names, by=by.label if by.label[1:2].isupper() else by.label.lower()
    )
