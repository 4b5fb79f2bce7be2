"""Lines, areas, dots, pies and heatmaps."""

from callwarden_analytics.pictures import axes
from callwarden_analytics.pictures.axes import Json
from callwarden_analytics.pictures.chart import Chart
from callwarden_analytics.pictures.points import Points
from callwarden_analytics.pictures.themes import THEMES


def lines(chart: Chart, points: Points, rows: list[Json]) -> Json:
    series = points.series
    low, high = min(points.values), max(points.values)
    is_flat = 0.7 * high < low < high  # From zero, such a line would show no change.
    shared: Json = {
        "x": axes.place_axis(chart, points),
        "y": axes.value_axis(chart, points)
        | {"scale": {"zero": chart.kind == "area" or not (is_flat or chart.kind == "scatter")}},
        "color": axes.legend_of(chart, "series", series),
    }
    is_sparse = len(rows) / len(series) <= 40
    dot: Json = {"type": "point", "filled": True, "opacity": 1, "size": 36 if is_sparse else 8}
    if chart.kind == "scatter":
        marks = [dot | {"opacity": 0.75 if len(rows) < 500 else 0.35, "size": 55 if len(rows) < 500 else 16}]
    elif chart.kind == "area":
        marks, shared["order"] = [{"type": "area", "opacity": 0.85}], {"field": "order"}
    else:  # A value between two gaps has no line, so it needs a dot.
        line = {"type": "line", "strokeWidth": 2.2 if len(rows) < 1000 else 1, "strokeJoin": "round"}
        marks = [line, *([dot] if is_sparse or len(points.values) < len(rows) else [])]
    layers: list[Json] = [{"mark": mark, "encoding": dict(shared)} for mark in marks]
    if chart.kind == "line" and chart.theme == "print" and len(series) > 1:
        layers[0]["encoding"]["strokeDash"] = shared["color"] | {"scale": {"domain": series}}
    if chart.kind == "line" and chart.flag:
        ring = {
            "type": "point",
            "size": 130,
            "strokeWidth": 2,
            "opacity": 1,
            "color": THEMES[chart.theme].negative,
        }
        flagged = [{"filter": "datum.is_flagged"}]
        layers.append({"transform": flagged, "mark": ring, "encoding": {"x": shared["x"], "y": shared["y"]}})
    labelled = len(rows) <= 13 and len(series) == 1 if chart.value_labels is None else chart.value_labels
    if labelled and chart.kind != "area" and "label" in rows[0]:
        encoding = {"x": shared["x"], "y": shared["y"], "text": axes.LABEL}
        for n, row in enumerate(rows if len(series) == 1 else ()):
            around = [each["value"] for each in rows[max(n - 1, 0) : n + 2] if each["value"] is not None]
            row["is_dip"] = bool(row["value"]) and row["value"] < sum(around) / len(around)
        mark = {"type": "text", "dy": {"expr": "datum.is_dip ? 15 : -13"}}  # Away from the line.
        layers.append({"mark": mark, "encoding": encoding})
        shared["y"]["scale"] |= {"padding": 20} if is_flat else {}
        if points.axis != "category":
            shared["x"]["scale"]["padding"] = 24
    return {"layer": layers}


def pie(chart: Chart, points: Points, rows: list[Json]) -> Json:
    total, radius = sum(points.values), min((chart.height or 320) / 2, chart.width / 4) - 24
    for n, row in enumerate(rows):
        share = (row["value"] or 0) / total
        row |= {"order": n, "label": f"{row['label']} ({share:.0%})" if share >= 0.035 else ""}
    shared = {"theta": {"field": "value", "type": "quantitative", "stack": True}, "order": {"field": "order"}}
    ring = {
        "type": "arc",
        "innerRadius": radius * 0.58,
        "outerRadius": radius,
        "stroke": THEMES[chart.theme].paper,
    }
    layers = [
        {"mark": ring, "encoding": shared | {"color": axes.legend_of(chart, "category", points.categories)}}
    ]
    if chart.value_labels is not False:
        side = "(datum.value_start + datum.value_end) / 2 < " + repr(total / 2) + " ? 'left' : 'right'"
        text = {"type": "text", "radius": radius + 10, "fontSize": 13, "align": {"expr": side}}
        layers.append({"mark": text, "encoding": shared | {"text": axes.LABEL}})
    return {"layer": layers}


def heatmap(chart: Chart, points: Points, rows: list[Json]) -> Json:
    theme, values, series = THEMES[chart.theme], points.values, points.series
    strong, largest = axes.colours(chart, [""])[0], max(map(abs, values)) or 1
    least = min(values) if 0 < min(values) < largest else 0
    scale = {"domain": [least, largest], "range": [theme.band, strong], "interpolate": "lab"}
    if min(values) < 0:
        scale |= {"domain": [-largest, 0, largest], "range": [theme.negative, theme.band, strong]}
    legend = {
        "title": axes.value_title(chart) or None,
        "labelExpr": axes.number_labels(chart, values, chart.unit),
    }
    side = {"title": None, "ticks": False, "domain": False, "labelLimit": chart.width // 4}
    narrower = chart.model_copy(
        update={"width": max(chart.width - 80 - min(int(axes.widest(series)), chart.width // 4), 200)}
    )
    shared = {
        "x": axes.category_axis(narrower, points, across=True),
        "y": {"field": "series", "type": "nominal", "scale": {"domain": series}, "axis": side},
    }
    colour = {"field": "value", "type": "quantitative", "scale": scale, "legend": legend}
    layers = [{"mark": {"type": "rect", "stroke": theme.paper}, "encoding": shared | {"color": colour}}]
    fits = (narrower.width - 80) / len(points.categories) >= 40
    if "label" in rows[0] and (fits if chart.value_labels is None else chart.value_labels):
        ink = {
            "condition": {
                "test": f"abs(datum.value) > {least + 0.6 * (largest - least)!r}",
                "value": theme.paper,
            },
            "value": theme.ink,
        }
        layers.append({"mark": {"type": "text"}, "encoding": shared | {"text": axes.LABEL, "color": ink}})
    return {"layer": layers, "height": max(30 * len(series), 150)}
