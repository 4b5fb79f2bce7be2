"""The marks of a chart: never more than can be read, and with a note on whatever was left out."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Literal, NoReturn

from callwarden_analytics.pictures import formats
from callwarden_analytics.pictures.chart import Chart
from callwarden_analytics.pictures.tables import Column, Value
from callwarden_analytics.pictures.words import say
from callwarden_policy.errors import Fault, Invalid

MAX_SERIES = 8
MAX_CATEGORIES = 30
MAX_IN_ORDER = 400
MAX_POINTS = 20_000
_MAX_BARS = 72
_INHERITED = (
    *(
        "constructor",
        "hasOwnProperty",
        "isPrototypeOf",
        "propertyIsEnumerable",
        "toLocaleString",
        "toString",
        "valueOf",
    ),
    *("__proto__", "__defineGetter__", "__defineSetter__", "__lookupGetter__", "__lookupSetter__"),
)
"""Vega groups by the keys of a plain object, which has these already. It draws no trailing space."""
_ADDS_UP = ("stacked_bar", "area", "pie")


@dataclass(frozen=True)
class Point:
    category: str
    series: str
    value: float | None
    place: float | None = None
    """On an axis of time, in milliseconds, or of numbers."""
    is_flagged: bool = field(default=False, compare=False)


@dataclass
class Points:
    all: list[Point]
    axis: Literal["category", "time", "number"]
    is_ordered: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def categories(self) -> list[str]:
        return list(dict.fromkeys(each.category for each in self.all))

    @property
    def series(self) -> list[str]:
        return list(dict.fromkeys(each.series for each in self.all))

    @property
    def values(self) -> list[float]:
        return [each.value for each in self.all if each.value is not None]


def points_of(chart: Chart) -> Points:
    if len(chart.table.rows) * len(chart.y) > MAX_POINTS:
        _refuse(f"A chart has at most {MAX_POINTS:,} points. Draw fewer columns, or aggregate first.", "y")
    points = _read(chart)
    if not points.values:
        return points
    if missing := sum(each.value is None for each in points.all):
        points.notes.append(say(chart.language, "Missing values: {count:,}.", count=missing))
    if points.axis != "category":
        points.all = [each for each in points.all if each.place is not None]
    _check(chart, points)
    _keep_largest(chart, points, "series", MAX_CATEGORIES if chart.kind == "heatmap" else MAX_SERIES)
    if chart.kind == "pie":
        points.all.sort(key=lambda each: -(each.value or 0))
        _keep_largest(chart, points, "category", MAX_SERIES)
    elif points.axis == "category" and not points.is_ordered and chart.kind not in ("line", "area"):
        most = _MAX_BARS // len(points.series) if chart.kind == "bar" else MAX_CATEGORIES
        _keep_largest(chart, points, "category", min(most, MAX_CATEGORIES))
    elif points.axis == "category" and len(points.categories) > MAX_IN_ORDER:
        _refuse(
            f"x has over {MAX_IN_ORDER} values. Draw a line over dates or numbers, or aggregate first.",
            "kind",
        )
    return points


def _read(chart: Chart) -> Points:
    table, language = chart.table, chart.language
    labels = _legends(chart)
    first = chart.x[0] if len(chart.x) == 1 else None
    is_ordered = bool(
        first and (first.kind in ("date", "time") or (first.kind == "number" and _is_scale(chart, first)))
    )
    places = list(map(_place, table.values(first))) if first and is_ordered else [None] * len(table.rows)
    categories, groups = _names(chart, chart.x), _names(chart, [chart.series] if chart.series else [])
    is_continuous = is_ordered and chart.kind in ("line", "area", "scatter")
    found, flags = [], table.values(chart.flag) if chart.flag else [None] * len(table.rows)
    for column, label in zip(chart.y, labels, strict=True):
        own = label if len(chart.y) > 1 and chart.x else ""
        for category, group, value, place, flag in zip(
            categories, groups, table.values(column), places, flags, strict=True
        ):
            number = (
                float(value)
                if isinstance(value, Decimal) and (place is not None or not is_continuous)
                else None
            )
            series = " · ".join(filter(None, (group, own)))
            found.append(
                Point(
                    category if chart.x else label,
                    series,
                    number,
                    place,
                    bool(flag) and not column.is_yardstick,
                )
            )
    if is_ordered:
        found.sort(key=lambda each: (each.place is None, each.place or 0))
    points = Points(found, "category", is_ordered, formats.caveats(table, language))
    if first and is_continuous:
        points.axis = "number" if first.kind == "number" else "time"
    return points


def _is_scale(chart: Chart, column: Column) -> bool:
    """Years and hours have an order. Ids have none that matters."""
    return chart.kind in ("line", "area", "scatter") or (
        len(set(chart.table.values(column))) <= MAX_CATEGORIES
        and not column.name.lower().endswith(("id", "key", "code"))
    )


def _legends(chart: Chart) -> list[str]:
    """Two periods side by side go by their dates."""
    spans = [formats.span(chart.table.about.get(name), chart.language) for name in ("baseline", "period")]
    names = [each.name for each in chart.y]
    if (
        all(spans)
        and spans[0] != spans[1]
        and len(names) == 2
        and "baseline" in names
        and not any("change" in name for name in names)
    ):
        return [spans[name != "baseline"] for name in names]
    labels = [each.label for each in chart.y]
    return labels if len(set(labels)) == len(labels) else names


def _names(chart: Chart, columns: list[Column]) -> list[str]:
    nothing = say(chart.language, "(none)")
    parts = [formats.texts(each, chart.table.values(each), chart.language) for each in columns]
    if len(parts) == 1:
        return [f"{text} " if text in _INHERITED else text or nothing for text in parts[0]]
    return [" · ".join(filter(None, row)) or nothing for row in zip(*parts, strict=True)] or [""] * len(
        chart.table.rows
    )


def _place(value: Value) -> float | None:
    """A time is drawn where its clock shows it, whatever the zone of whoever renders the specification."""
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return moment.replace(tzinfo=UTC).timestamp() * 1000
    return float(value) if isinstance(value, Decimal) else None


def _check(chart: Chart, points: Points) -> None:
    if chart.kind == "pie" and (len(points.series) > 1 or min(points.values) < 0 or not any(points.values)):
        _refuse("A pie shows one series of parts, none of them negative. Use bar.", "kind")
    if chart.kind == "heatmap" and len(points.series) < 2:
        _refuse("A heatmap needs a series column for its rows. Name one, or use bar.", "series")
    has_clock = (
        points.axis == "time" and chart.x[0].kind == "time"
    )  # It shows an hour twice when summer ends.
    if not (chart.kind == "scatter" or (chart.kind == "line" and has_clock)):
        # Adding such rows up would be wrong for ratios and averages.
        (category, _), count = Counter((each.category, each.series) for each in points.all).most_common(1)[0]
        if count > 1:
            _refuse(f"{count} rows have {category!r} for x. Aggregate first, or name a series column.", "x")


def _keep_largest(chart: Chart, points: Points, which: Literal["series", "category"], most: int) -> None:
    sizes: dict[str, float] = {}
    for each in points.all:
        sizes[getattr(each, which)] = sizes.get(getattr(each, which), 0) + abs(each.value or 0)
    if len(sizes) <= most:
        return
    folds = chart.kind in _ADDS_UP and (which == "series" or chart.kind == "pie")
    other = say(chart.language, "Other")
    ranked = sorted(sizes, key=lambda name: (folds and name == other, -sizes[name]))
    rank = {name: n for n, name in enumerate(ranked[: most - folds])}
    rest = [each for each in points.all if getattr(each, which) not in rank]
    points.all = [each for each in points.all if getattr(each, which) in rank]
    if which == "category":
        points.all.sort(key=lambda each: rank[each.category])
    if not folds:
        phrase = f"The {{shown}} largest of {{count:,}} {'series' if which == 'series' else 'categories'} are shown."
        points.notes.append(say(chart.language, phrase, shown=most, count=len(sizes)))
        return
    sums: dict[Point, float] = {}
    for each in rest:
        key = (
            replace(each, value=None, series=other) if which == "series" else Point(other, each.series, None)
        )
        sums[key] = sums.get(key, 0) + (each.value or 0)
    points.all += [replace(key, value=total) for key, total in sums.items()]
    if points.is_ordered and which == "series":
        points.all.sort(key=lambda each: (each.place is None, each.place or 0))
    points.notes.append(
        say(chart.language, "{count:,} smaller ones are summed as Other.", count=len(sizes) - len(rank))
    )


def _refuse(message: str, name: str) -> NoReturn:
    raise Invalid(Fault("cannot_draw", message, name))
