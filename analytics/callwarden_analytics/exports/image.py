"""Paints a layout as one tall PNG."""

import math
from xml.etree import ElementTree

from callwarden_analytics.exports.layout import MARGIN, Box, Layout, Text
from callwarden_analytics.pictures import fonts
from callwarden_analytics.pictures.rendering import SVG, png, set_text
from callwarden_analytics.pictures.sections import Document
from callwarden_analytics.pictures.themes import FONTS, LIGHT
from callwarden_policy.errors import Fault, Invalid

MAX_ROWS = 50
MAX_HEIGHT = 8000
_WIDTH = 700


def write(document: Document) -> tuple[bytes, list[str], list[str]]:
    layout = Layout(_WIDTH, math.inf, MAX_ROWS)
    layout.place(document)
    height = math.ceil(layout.y + MARGIN - 10)
    if height > MAX_HEIGHT:
        raise Invalid(
            Fault("too_large", "That is too much for one image. Use pdf, or fewer results.", "format")
        )
    root = ElementTree.Element(f"{{{SVG}}}svg", {"width": str(_WIDTH), "height": str(height)})

    def add(tag: str, **attributes: object) -> ElementTree.Element:
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        return ElementTree.SubElement(root, f"{{{SVG}}}{tag}", named)

    add("rect", width=_WIDTH, height=height, fill=LIGHT.paper)
    for each in layout.pages[0]:
        if isinstance(each, Box):
            add("rect", x=each.x, y=each.y, width=each.width, height=each.height, fill=each.colour)
        elif isinstance(each, Text):
            font = {"font_family": FONTS, "font_size": each.size, "font_weight": 700 if each.bold else 400}
            x = each.x
            for _, run in fonts.runs(each.text):
                node = add("text", x=x, y=each.baseline, fill=each.colour, **font)
                node.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
                set_text(node, run)
                x += fonts.width(run, each.size, bold=each.bold)
        else:
            group = add("g", transform=f"translate({each.x} {each.y}) scale({each.scale})")
            group.append(ElementTree.fromstring(each.picture.svg))
    return png(ElementTree.tostring(root, "unicode")), layout.notes, layout.missing_glyphs()
