"""Paints a layout as PDF, with its fonts embedded and its charts as vectors. No text is read as markup."""

import io
import itertools

import vl_convert
from fpdf import FPDF
from pypdf import PdfReader, PdfWriter, Transformation

from callwarden_analytics.exports.columns import least_width
from callwarden_analytics.exports.layout import MARGIN, Box, Figure, Layout, Text
from callwarden_analytics.pictures import fonts
from callwarden_analytics.pictures.sections import Document

MAX_CELLS = 120_000
_A4 = (595.28, 841.89)


def write(document: Document) -> tuple[bytes, list[str], list[str]]:
    tables = [each for each in document.sections if not each.chart and not each.is_tiles]
    is_wide = any(least_width(each.grid(200)) > _A4[0] - 2 * MARGIN for each in tables)
    width, height = _A4[::-1] if is_wide else _A4
    layout = Layout(
        width, height, _most_rows([(len(each.table.rows), len(each.table.columns)) for each in tables])
    )
    layout.place(document)
    layout.number_pages(document.title)

    pdf = FPDF(unit="pt", format=(width, height))
    pdf.set_auto_page_break(False)
    pdf.alias_nb_pages("")  # Otherwise "{nb}" in a cell would become the number of pages.
    pdf.c_margin = 0
    pdf.set_title(document.title)
    pdf.set_lang(document.language)
    for page in layout.pages:
        pdf.add_page()
        for box in (each for each in page if isinstance(each, Box)):
            pdf.set_fill_color(box.colour)
            pdf.rect(box.x, box.y, box.width, box.height, "F")
        for colour, texts in itertools.groupby(
            (each for each in page if isinstance(each, Text)), lambda each: each.colour
        ):
            pdf.set_text_color(colour)
            pdf.set_fill_color(colour)  # With the two alike, the colour is not written again for each text.
            for text in texts:
                _text(pdf, text)
    return _with_figures(bytes(pdf.output()), layout), layout.notes, layout.missing_glyphs()


def _most_rows(sizes: list[tuple[int, int]]) -> int:
    """The longest tables give way, so that all of them together stay within MAX_CELLS."""
    most = max((rows for rows, _ in sizes), default=0)
    while sum(min(rows, most) * columns for rows, columns in sizes) > MAX_CELLS:
        most = most * 9 // 1000 * 100 or most // 2
    return most


def _text(pdf: FPDF, text: Text) -> None:
    runs = list(fonts.runs(text.text, bold=text.bold))
    if any(font not in fonts.OURS for font, _ in runs):
        return _shaped(pdf, text, runs)
    x = text.x
    for font, run in runs:
        pdf.set_font(_added(pdf, font), size=text.size)
        pdf.text(x, text.baseline, run)
        if len(runs) > 1:
            x += fonts.width(run, text.size, bold=text.bold)
    return None


def _shaped(pdf: FPDF, text: Text, runs: list[tuple[fonts.Font, str]]) -> None:
    """Scripts such as Arabic join their letters and run from the right. That is too slow for all text."""
    whole = "".join(run for _, run in runs)
    used = sorted(dict.fromkeys(font for font, _ in runs), key=lambda font: font in fonts.OURS)
    first, *others = (_added(pdf, font) for font in used)
    pdf.set_font(first, size=text.size)
    pdf.set_fallback_fonts(others)
    pdf.set_text_shaping(True)
    pdf.set_xy(text.x, text.baseline - 0.8 * text.size)
    pdf.cell(h=text.size, text=whole)
    pdf.set_text_shaping(False)


def _added(pdf: FPDF, font: fonts.Font) -> str:
    name = font.path.stem.lower()
    if name not in pdf.fonts:
        pdf.add_font(name, fname=font.path)
    return name


def _with_figures(content: bytes, layout: Layout) -> bytes:
    figures = [(n, each) for n, page in enumerate(layout.pages) for each in page if isinstance(each, Figure)]
    if not figures:
        return content
    writer = PdfWriter(clone_from=io.BytesIO(content))
    for n, (x, y, scale, picture) in figures:
        [drawn] = PdfReader(io.BytesIO(vl_convert.svg_to_pdf(picture.svg))).pages
        placing = Transformation().scale(scale * picture.width / float(drawn.mediabox.width))
        writer.pages[n].merge_transformed_page(
            drawn, placing.translate(x, layout.height - y - picture.height * scale), over=False
        )
        writer.pages[n].compress_content_streams()
    file = io.BytesIO()
    writer.write(file)
    return file.getvalue()
