"""Bars: upright, or lying where their labels need the room."""

from callwarden_analytics.pictures import axes
from callwarden_analytics.pictures.axes import Json
from callwarden_analytics.pictures.chart import Chart
from callwarden_analytics.pictures.points import Points
from callwarden_analytics.pictures.themes import THEMES


def bars(chart: Chart, points: Points, rows: list[Json]) -> Json:
    names, series, theme = points.categories, points.series, THEMES[chart.theme]
    is_stacked = chart.kind == "stacked_bar" and len(series) > 1
    abreast = len(series) if not is_stacked and len(rows) > len(names) else 1
    is_crowded = len(names) > 10 or len(names) * (axes.widest(names) + 14) > chart.width - 120
    lies = (is_crowded or chart.shows_causes) and not points.is_ordered
    along, up = ("y", "x") if lies else ("x", "y")
    category, value = axes.category_axis(chart, points, across=not lies), axes.value_axis(chart, points)
    category["scale"] |= {"paddingInner": 0.28, "paddingOuter": 0.2 if len(names) > 3 else 0.8}
    shared: Json = {along: category}
    if abreast > 1:
        shared[f"{along}Offset"] = {"field": "series", "type": "nominal", "scale": {"domain": series}}
    bar: Json = {up: value | {"stack": "zero" if is_stacked else None}, "order": {"field": "order"}}
    if len(series) > 1:
        bar["color"] = axes.legend_of(chart, "series", series)
        if chart.highlight in names:
            bar["opacity"] = {"field": "strength", "type": "quantitative", "scale": None}
    else:
        bar["color"] = {"field": "colour", "type": "nominal", "scale": None}
    by_name = dict(zip(names, axes.colours(chart, names), strict=True))
    for row in rows:
        plain = theme.negative if (row["value"] or 0) < 0 else axes.colours(chart, [""])[0]
        row["colour"] = by_name[row["category"]] if chart.highlight or not chart.x else plain
        row["strength"] = 1 if row["category"] == chart.highlight else 0.35
        row["end"] = row["value"] or 0
    layers: list[Json] = [{"mark": {"type": "bar"}, "encoding": shared | bar}]
    thickness = 26 if abreast == 1 else 17 * abreast + 8
    if lies and axes.fold_labels(category, rows, chart.width / 3):
        thickness = max(thickness, 36)
    height = max(len(names) * thickness, 150) if lies else 320
    slot = ((chart.height or height) if lies else chart.width - 120) / len(names) / abreast
    fits = "label" in rows[0] and slot >= (
        14 if lies else axes.widest([row["label"] for row in rows], 12) * 1.3
    )
    if not is_stacked and "label" in rows[0] and (fits if chart.value_labels is None else chart.value_labels):
        low, high = min(0, *points.values), max(0, *points.values)
        margin = (high - low) * (0.1 if lies else 0.07)
        value["scale"] = bar[up]["scale"] = layers[0]["encoding"][up]["scale"] = {
            "domain": [low - margin * (low < 0), high + margin * (high > 0 or low == 0) or 1 * (low == 0)],
            "nice": False,
        }
        for test, sign in (("datum.end >= 0", 1), ("datum.end < 0", -1)):
            beside = {"align": "left" if sign > 0 else "right", "dx": 5 * sign} if lies else {"dy": -9 * sign}
            encoding = shared | {up: value | {"field": "end"}, "text": axes.LABEL}
            layers.append(
                {"transform": [{"filter": test}], "mark": {"type": "text", **beside}, "encoding": encoding}
            )
    elif is_stacked and chart.value_labels and "label" in rows[0]:
        middle = {
            up: value | {"stack": "zero", "bandPosition": 0.5},
            "order": bar["order"],
            "text": axes.LABEL,
        }
        layers.append({"mark": {"type": "text", "color": theme.paper}, "encoding": shared | middle})
    if min(points.values) < 0:
        category["axis"]["domain"] = False
        zero = {"data": {"values": [{}]}, "mark": {"type": "rule", "color": theme.quiet}}
        layers.append(zero | {"encoding": {up: {"datum": 0, "type": "quantitative"}}})
    return {"layer": layers, "height": height}
