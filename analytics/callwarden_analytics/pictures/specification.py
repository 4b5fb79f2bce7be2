"""A chart as Vega-Lite. Fields have our own names, and anyone's text is only ever a value or a title."""

from callwarden_analytics.pictures import axes, fonts, formats, marks
from callwarden_analytics.pictures.axes import Json
from callwarden_analytics.pictures.bars import bars
from callwarden_analytics.pictures.chart import Chart
from callwarden_analytics.pictures.points import Points
from callwarden_analytics.pictures.themes import THEMES, config
from callwarden_analytics.pictures.words import one_line, say

_SCHEMA = "https://vega.github.io/schema/vega-lite/v6.json"
_MOST_DESCRIBED = 500


def title_of(chart: Chart) -> str:
    return one_line(chart.title) or formats.title_of(chart.y, next(iter(chart.x), None), chart.language)


def specification(chart: Chart, points: Points) -> Json:
    axes.check_highlight(chart, points)
    room, rows = chart.width - 50, _rows(chart, points)
    under = [one_line(chart.subtitle) or formats.scope(chart.table, chart.language), " ".join(points.notes)]
    if chart.kind == "pie":
        under[0] = " · ".join(filter(None, [chart.unit and axes.value_title(chart), under[0]]))
    draw = {"bar": bars, "stacked_bar": bars, "pie": marks.pie, "heatmap": marks.heatmap}.get(
        chart.kind, marks.lines
    )
    body = (draw if points.values else _nothing)(chart, points, rows)
    for layer in body["layer"]:
        # Left to itself, Vega-Lite would describe marks by an expression that quotes the titles.
        if layer["mark"]["type"] in ("bar", "arc", "rect", "point") and len(rows) <= _MOST_DESCRIBED:
            layer.setdefault("encoding", {})["description"] = {"field": "said"}
        else:
            layer["mark"]["aria"] = False
    return {
        "$schema": _SCHEMA,
        "title": {
            "text": fonts.wrap(title_of(chart), room, 20, bold=True, most=3),
            "subtitle": [line for each in under if each for line in fonts.wrap(each, room, 13, most=4)],
        },
        "width": chart.width - 40,
        "autosize": {"type": "fit-x", "contains": "content"},
        "data": {"values": rows if points.values else [{}]},
        **body,
        "height": chart.height or body.get("height", 320),
        "config": config(THEMES[chart.theme]),
    }


def _rows(chart: Chart, points: Points) -> list[Json]:
    order, rows = {name: n for n, name in enumerate(points.series)}, []
    for each in points.all:
        row: Json = {"series": each.series, "order": order[each.series], "value": each.value}
        row |= {"category": each.category} if points.axis == "category" else {"place": each.place}
        row |= {"is_flagged": True} if each.is_flagged else {}
        if len(points.all) <= _MOST_DESCRIBED:
            label = (
                formats.DASH if each.value is None else formats.short(each.value, chart.unit, chart.language)
            )
            exact = label if each.value is None else f"{each.value:,.12g} {chart.unit}".strip()
            row |= {
                "label": label,
                "said": f"{', '.join(filter(None, [each.category, each.series]))}: {exact}",
            }
        rows.append(row)
    return rows


def _nothing(chart: Chart, *_: object) -> Json:
    mark = {"type": "text", "fontSize": 16, "color": THEMES[chart.theme].quiet}
    return {
        "height": 150,
        "layer": [{"mark": mark, "encoding": {"text": {"value": say(chart.language, "No data")}}}],
    }
