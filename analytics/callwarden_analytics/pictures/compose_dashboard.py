"""One HTML file with no script, which loads nothing."""

import base64
import hashlib
import io
from pathlib import Path
from typing import Any

import fontTools.subset
from fontTools.ttLib import TTFont
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from callwarden_analytics.pictures import fonts
from callwarden_analytics.pictures.rendering import draw
from callwarden_analytics.pictures.sections import document, file_name, lacking
from callwarden_analytics.pictures.themes import FONTS, THEMES
from callwarden_analytics.tooling.context import Context

MAX_ROWS = 1000
_HALF, _WHOLE = 620, 1260
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGE, _STYLE = map(_TEMPLATES.get_template, ("dashboard.html", "dashboard.css"))


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    whole, theme = document(ctx, arguments), arguments.get("theme", "light")
    wide = [not each.chart and (each.is_tiles or len(each.table.columns) > 5) for each in whole.sections]
    cards, notes, texts, is_left = [], [], [whole.title, whole.date, *whole.paragraphs], True
    for n, section in enumerate(whole.sections):
        is_wide = wide[n] or (is_left and wide[n + 1 : n + 2] != [False])  # No card stands beside a gap.
        is_left = is_wide or not is_left
        card: dict[str, Any] = {"section": section, "is_wide": is_wide}
        if section.chart:
            look = {"theme": theme, "width": _WHOLE if is_wide else _HALF}
            picture = draw(section.chart.model_copy(update=look), f"c{n}")
            card |= {"svg": Markup(picture.svg), "notes": picture.notes}
            texts += picture.texts
        else:
            grid = section.grid(MAX_ROWS)
            card |= {"grid": grid, "notes": section.notes(MAX_ROWS)}
            texts += [
                section.heading,
                section.scope,
                section.summary,
                *card["notes"],
                *grid.headings,
                *(grid.total or ()),
            ]
            texts += map("".join, grid.rows)
        cards.append(card)
        notes += card["notes"]
    characters = set().union(*texts, "\N{WHITE SQUARE}" * bool(missing := fonts.missing(texts)))
    faces = [
        (font.family, weight, _subset(font, used))
        for font, weight in ((fonts.LATIN, 400), (fonts.BOLD, 700), (fonts.CHINESE, 400))
        if (
            used := (characters & font.widths.keys())
            - (fonts.LATIN.widths.keys() if font is fonts.CHINESE else set())
        )
    ]
    style = _STYLE.render(theme=THEMES[theme], faces=faces, fonts=FONTS)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    page = _PAGE.render(document=whole, cards=cards, style=Markup(style), digest=digest)
    file = ctx.save_file(f"{file_name(whole.title, 'dashboard')}.html", page.encode(), "text/html")
    return {"title": whole.title, "files": [file]} | lacking(notes, missing)


def _subset(font: fonts.Font, characters: set[str]) -> str:
    subset: Any = fontTools.subset
    cutter = subset.Subsetter(
        subset.Options(layout_features=[], hinting=False, drop_tables=["GSUB", "GPOS", "BASE", "DSIG"])
    )
    cutter.populate(text="".join(characters))
    with TTFont(font.path, recalcBBoxes=False) as face, io.BytesIO() as file:
        cutter.subset(face)
        face.flavor = "woff"
        face.save(file)
        return base64.b64encode(file.getvalue()).decode()
