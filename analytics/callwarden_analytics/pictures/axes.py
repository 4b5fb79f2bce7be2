"""Axes and colours. An expression here is built from our own constants, never from anyone's text."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any

from callwarden_analytics.pictures import fonts, formats
from callwarden_analytics.pictures.chart import Chart
from callwarden_analytics.pictures.points import Points
from callwarden_analytics.pictures.themes import THEMES
from callwarden_analytics.pictures.words import one_line, say
from callwarden_policy.errors import Fault, Invalid, nearest

type Json = dict[str, Any]

LABEL = {"field": "label"}
_DAY = 86_400_000
_TICKS = {
    "en": {"year": "%Y", "quarter": "Q%q %Y", "month": "%b %Y", "day": "%-d %b %Y", "minute": "%-d %b %H:%M"},
    "zh": {
        "year": "%Y年",
        "quarter": "%Y年Q%q",
        "month": "%Y年%-m月",
        "day": "%Y-%m-%d",
        "minute": "%m-%d %H:%M",
    },
}


def number_labels(chart: Chart, values: list[float], unit: str) -> str:
    divisor, suffix = formats.scale_of(max(map(abs, values)), chart.language)
    ending = suffix + ("%" if unit == "%" else "")
    return f"datum.value === 0 ? '0' : format(datum.value / {divisor:.0f}, ',.12~g') + '{ending}'"


def value_title(chart: Chart) -> str:
    named = [each for each in chart.y if not each.is_yardstick] or chart.y
    return one_line(
        chart.y_title or (formats.heading(named[0], chart.table) if len(named) == 1 else chart.unit)
    )


def value_axis(chart: Chart, points: Points, field: str = "value") -> Json:
    axis = {"labelExpr": number_labels(chart, points.values, chart.unit), "tickCount": 6}
    axis |= {"domain": False, "ticks": False, "title": value_title(chart) or None}
    if all(each.is_integer() for each in points.values):
        axis["tickMinStep"] = 1
    return {"field": field, "type": "quantitative", "axis": axis}


def category_axis(chart: Chart, points: Points, *, across: bool) -> Json:
    """`across` is along the bottom, where labels that would collide are thinned out."""
    axis: Json = {"title": one_line(chart.x_title) or None, "ticks": False, "labelLimit": chart.width // 3}
    names = points.categories
    if across:
        step = math.ceil(len(names) * (widest(names) + 14) / (chart.width - 120))
        axis["labelAngle"] = 0 if step == 1 or points.is_ordered else -40
        step = step if points.is_ordered else math.ceil(len(names) * 24 / (chart.width - 120))
        axis |= {"values": names[::step]} if step > 1 else {}
    return {"field": "category", "type": "nominal", "scale": {"domain": names}, "axis": axis}


def fold_labels(category: Json, rows: list[Json], room: float) -> bool:
    """Puts long labels on two lines. Longer ones lose their middle, since names often differ only at the end."""
    folded = {}
    for name in category["scale"]["domain"]:
        first, *rest = fonts.wrap(name, room, 13)
        if len(rest) > 1:
            rest = ["…" + fonts.wrap(name[::-1], room - 13, 13)[0][::-1]]
        folded[name] = "\n".join([first, *rest])
    if list(folded) == list(folded.values()) or len(set(folded.values())) < len(folded):
        return False
    for row in rows:
        row["category"] = folded[row["category"]]
    category["scale"]["domain"] = list(folded.values())
    rise = "indexof(datum.value, '\\n') < 0 ? 0 : -7"
    category["axis"] |= {
        "labelExpr": "split(datum.value, '\\n')",
        "labelLimit": 0,
        "labelOffset": {"expr": rise},
    }
    return True


def widest(texts: list[str], size: float = 13) -> float:
    return max(fonts.width(each, size) for each in texts)


def place_axis(chart: Chart, points: Points) -> Json:
    if points.axis == "category":
        return category_axis(chart, points, across=True)
    [column], places = chart.x, sorted({each.place or 0 for each in points.all})
    values = chart.table.values(column)
    title = one_line(chart.x_title) or formats.heading(column, chart.table, values)
    if points.axis == "number":
        labels = (
            number_labels(chart, places, column.unit) if column.is_quantity else "format(datum.value, '~f')"
        )
        axis: Json = {"title": title, "labelExpr": labels, "tickCount": 8, "grid": False}
        axis |= {"tickMinStep": 1} if all(float(each).is_integer() for each in places) else {}
        scale = {"zero": False, "nice": chart.kind == "scatter"}
        return {"field": "place", "type": "quantitative", "scale": scale, "axis": axis}
    grain, days = formats.grain_of(column, values), (places[-1] - places[0]) / _DAY
    fitting = max((chart.width - 120) // (60 if grain == "year" else 85), 2)
    axis = {"title": title if chart.x_title or title != column.label else None, "grid": False}
    if grain in ("year", "quarter", "month") or (grain == "day" and days < 180):
        axis["values"] = places[:: math.ceil(len(places) / fitting)]
    elif days >= 180:
        grain, axis["values"] = "month", _month_starts(places[0], places[-1], fitting)
    else:
        grain, axis["tickCount"] = "day" if days > 2 * fitting else "minute", fitting - 1
    pattern = "%H:%M:%S" if 0 < days * 1440 < 10 else _TICKS[chart.language][grain]
    axis |= {"format": pattern, "labelOverlap": "greedy", "labelSeparation": 8, "labelFlush": False}
    return {"field": "place", "type": "temporal", "scale": {"type": "utc"}, "axis": axis}


def _month_starts(first: float, last: float, most: int) -> list[float]:
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    start, end = (
        each.year * 12 + each.month - 1
        for each in (epoch + timedelta(milliseconds=at) for at in (first, last))
    )
    needed = math.ceil((end - start + 1) / most)
    step = next((each for each in (1, 2, 3, 6) if each >= needed), 12 * math.ceil(needed / 12))
    months = (datetime(n // 12, n % 12 + 1, 1, tzinfo=UTC) for n in range(start, end + 1) if n % step == 0)
    return [at for each in months if (at := each.timestamp() * 1000) >= first]


def colours(chart: Chart, names: list[str]) -> list[str]:
    theme = THEMES[chart.theme]
    own = [*chart.colors, *(each for each in theme.series if each not in chart.colors)]
    if chart.highlight in names:
        return [own[0] if name == chart.highlight else theme.muted for name in names]
    is_baseline = [each.is_yardstick for each in chart.y]
    if (
        len(names) == len(is_baseline) == 2
        and any(is_baseline)
        and len(chart.colors) < 2
        and not chart.series
    ):
        return [theme.muted if each else own[0] for each in is_baseline]
    other = say(chart.language, "Other")
    return [theme.muted if name == other else own[n % len(own)] for n, name in enumerate(names)]


def legend_of(chart: Chart, field: str, names: list[str]) -> Json:
    orient = chart.legend or ("right" if chart.kind == "pie" else "top")
    columns = 1 if orient == "right" else max(int((chart.width - 140) // (min(widest(names), 220) + 36)), 1)
    if orient != "right" and chart.kind.endswith("bar") and len(names) > 3:
        columns = max(columns * 2 // 3, 1)  # Long labels may take a third of the width.
    legend = {"title": None, "orient": orient, "columns": columns, "symbolOpacity": 1}
    scale = {"domain": names, "range": colours(chart, names)}
    return {"field": field, "type": "nominal", "scale": scale, "legend": legend if names != [""] else None}


def check_highlight(chart: Chart, points: Points) -> None:
    on_bars = chart.kind in ("bar", "stacked_bar", "pie")
    known = tuple(filter(None, [*points.series, *(points.categories if on_bars else ())]))
    if chart.highlight and chart.highlight not in known:
        message = f"The chart shows no {chart.highlight!r} to highlight."
        raise Invalid(
            Fault("invalid_value", message, "highlight", known[:50], nearest(chart.highlight, known))
        )
