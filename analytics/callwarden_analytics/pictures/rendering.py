"""Draws a chart as SVG and PNG."""

import json
import re
from typing import Any, NamedTuple
from xml.etree import ElementTree

import vl_convert

from callwarden_analytics.pictures import fonts
from callwarden_analytics.pictures.chart import Chart
from callwarden_analytics.pictures.points import points_of
from callwarden_analytics.pictures.sections import file_name, lacking
from callwarden_analytics.pictures.specification import specification, title_of
from callwarden_analytics.pictures.themes import FONTS
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Failed, Fault

SVG = "http://www.w3.org/2000/svg"
_VEGA_LITE = "application/vnd.vegalite.v6+json"

ElementTree.register_namespace("", SVG)
for _folder in fonts.FOLDERS:
    vl_convert.register_font_directory(str(_folder))


class Picture(NamedTuple):
    svg: str
    width: float
    height: float
    texts: list[str]
    notes: list[str]
    specification: dict[str, Any]


def draw(chart: Chart, prefix: str = "c") -> Picture:
    """Pictures that share a page need different prefixes, for their ids."""
    points = points_of(chart)
    described = specification(chart, points)
    root = ElementTree.fromstring(vl_convert.vegalite_to_svg(described, allowed_base_urls=[]))
    texts = []
    for node in list(root.iter()):
        if node.tag in (f"{{{SVG}}}text", f"{{{SVG}}}tspan") and node.text:
            texts.append(node.text)
            set_text(node, node.text)
        elif node.get("role") == "graphics-symbol" and node.tag == f"{{{SVG}}}path":
            ElementTree.SubElement(node, f"{{{SVG}}}title").text = node.get("aria-label")  # A tooltip.
        node.attrib.pop("style", None)
        for name in node.attrib.keys() & {"id", "fill", "clip-path"}:
            node.set(name, re.sub(r"^(url\(#)?(?=clip|gradient)", rf"\1{prefix}", node.attrib[name]))
    if not texts:  # Vega only logs its errors, and gives an empty picture.
        raise Failed(Fault("cannot_draw", "The chart could not be drawn. Try another kind."))
    size = (float(root.attrib[name]) for name in ("width", "height"))
    return Picture(
        ElementTree.tostring(root, "unicode"), next(size), next(size), texts, points.notes, described
    )


def set_text(node: ElementTree.Element, text: str) -> None:
    """Names each run's font. The renderer would otherwise pick any font that has the characters."""
    runs = list(fonts.runs(text))
    if all(font is fonts.LATIN for font, _ in runs):
        node.text = "".join(run for _, run in runs)
        return
    if all(each in fonts.CHINESE.widths for _, run in runs for each in run):
        runs = [(fonts.CHINESE, "".join(run for _, run in runs))]  # It takes one font for a line if it can.
    node.text = None
    for font, run in runs:
        span = ElementTree.SubElement(node, f"{{{SVG}}}tspan", {"font-family": f"'{font.family}', {FONTS}"})
        span.text = run


def png(svg: str, scale: float = 2) -> bytes:
    return vl_convert.svg_to_png(svg, scale=scale)


def publish(ctx: Context, chart: Chart) -> dict[str, Any]:
    picture, name = draw(chart), file_name(title_of(chart), "chart")
    whole = picture.specification | {"usermeta": {"callwarden": chart.model_dump()}}
    files = [
        ctx.save_file(f"{name}.png", png(picture.svg), "image/png"),
        ctx.save_file(f"{name}.svg", picture.svg.encode(), "image/svg+xml"),
        ctx.save_file(f"{name}.vl.json", json.dumps(whole, ensure_ascii=False).encode(), _VEGA_LITE),
    ]
    drawn = {"x": [each.name for each in chart.x], "y": [each.name for each in chart.y]}
    drawn |= {"series": [chart.series.name]} if chart.series else {}
    notes = picture.notes + ["The result has no rows, so the chart says so."] * (not chart.table.rows)
    return {"title": title_of(chart), "kind": chart.kind, "drawn": drawn, "files": files} | lacking(
        notes, fonts.missing(picture.texts)
    )
