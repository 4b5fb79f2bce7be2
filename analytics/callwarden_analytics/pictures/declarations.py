from typing import Any

from callwarden_analytics.tooling.parameters import closed, names, text
from callwarden_analytics.tooling.spec import Spec

KINDS = ("bar", "stacked_bar", "line", "area", "pie", "scatter", "heatmap")
NEEDS = ("vl_convert", "fontTools", "font_source_sans_pro", "pylopdf_fonts_zh_cn")


def choice(description: str, *values: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(values), "description": description}


def _pixels(description: str, least: int, most: int) -> dict[str, Any]:
    return {"type": "integer", "minimum": least, "maximum": most, "description": description}


_KIND = choice("Chosen to suit the data if left out.", *KINDS)
_THEME = choice("light if left out; print is in greys.", "light", "dark", "print")
_TITLE = text("A headline that states the finding, in the user's language.")
_TIME_ZONE = text("The zone to show times in, such as Asia/Shanghai. The result's own, or UTC, if left out.")
DOCUMENT = {
    "title": text("The heading, in the user's language."),
    "results": names("The call_id of each chart or table to include, in order.", 20, 1),
    "summary": {
        "type": "string",
        "maxLength": 10_000,
        "description": "The findings, as plain text, shown under the heading.",
    },
    "headings": names("A heading for each of the results, in the same order.", 20),
    "time_zone": _TIME_ZONE,
}
"""What a dashboard and a report both take."""


def _spec(name: str, display_name: str, description: str, parameters: dict[str, Any]) -> Spec:
    return Spec(
        name,
        description,
        parameters,
        f"callwarden_analytics.pictures.{name}",
        "visualization",
        display_name,
        template="pictures",
        needs=NEEDS,
        extra="charts",
        prepares=False,
    )


TOOLS = (
    _spec(
        "create_chart",
        "Create a chart",
        "Draw a chart (graph, plot) of an earlier result, as PNG, SVG and Vega-Lite files. Pass that result's "
        "call_id; do not copy its rows. The kind and columns are chosen for you unless you name them.",
        closed(
            {
                "result": text("The call_id of an earlier result that holds rows."),
                "data": {
                    "type": "array",
                    "items": {"type": "object"},
                    "maxItems": 200,
                    "description": 'In place of result, rows that no tool gave: [{"region": "East", "sales": 5}].',
                },
                "kind": _KIND,
                "title": _TITLE,
                "x": text("The column of categories or times."),
                "y": names("The columns of numbers to draw, which must share a unit.", 8),
                "series": text("A column whose values each get a colour; in a heatmap, a row."),
                "unit": text("The unit of y, such as USD or %, if the result states none."),
                "part": text("Which member of the result to draw, if it holds several tables."),
                "time_zone": _TIME_ZONE,
            }
        ),
    ),
    _spec(
        "apply_chart_style",
        "Restyle a chart",
        "Change the look of an existing chart: theme, colours, titles, size or labels. Gives new files and a new "
        "call_id; what you leave out stays as it was.",
        closed(
            {
                "chart": text("The call_id that create_chart or this tool gave."),
                "theme": _THEME,
                "colors": {
                    "type": "array",
                    "items": {"type": "string", "pattern": "^#[0-9a-fA-F]{6}$"},
                    "maxItems": 10,
                    "description": "One for each series, such as #1f5fa8.",
                },
                "highlight": text("A category or series to stress; the others turn grey."),
                "kind": _KIND,
                "title": _TITLE,
                "subtitle": text("A line under the title, in place of the period and filters."),
                "x_title": text("The name of the axis of categories or times."),
                "y_title": text("The name of the axis of numbers."),
                "value_labels": {
                    "type": "boolean",
                    "description": "Whether to write each value by its mark.",
                },
                "legend": choice("Where the legend goes.", "top", "right", "bottom"),
                "width": _pixels("Of the picture, in pixels; 800 if left out.", 400, 2000),
                "height": _pixels("Of the plot, in pixels.", 150, 1500),
            },
            "chart",
        ),
    ),
    _spec(
        "compose_dashboard",
        "Compose a dashboard",
        "Arrange earlier charts and tables on one HTML page that works offline. A result of one row becomes "
        "tiles of key figures. For PDF or Excel, use export_report.",
        closed(DOCUMENT | {"theme": _THEME}, "title", "results"),
    ),
)
