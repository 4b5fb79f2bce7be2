"""A workbook with a sheet for each table. Every cell is written by its type, so text is never a formula."""

import io
import re
import unicodedata
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from xlsxwriter import Workbook

from callwarden_analytics.pictures import formats
from callwarden_analytics.pictures.sections import Document, Section
from callwarden_analytics.pictures.tables import Column, Value
from callwarden_analytics.pictures.themes import LIGHT
from callwarden_analytics.pictures.words import clean, say

_DIGITS = 15
_CHARACTERS = 32_767
_FIRST_DAY = (1900, 3)
"""Excel counts a 29 February 1900, and no day before that year."""
_CLOCKS = {"minute": " hh:mm", "second": " hh:mm:ss", "microsecond": " hh:mm:ss.000"}


def write(document: Document) -> tuple[bytes, list[str], list[str]]:
    file = io.BytesIO()
    with Workbook(file, {"in_memory": True}) as book:
        book.set_properties({"title": document.title})
        writer = _Writer(book)
        cover = say(document.language, "Summary")
        sheets = [writer.table(each, cover) for each in document.sections]
        writer.cover(document, cover, sheets)
    return file.getvalue(), writer.notes, []


class _Writer:
    def __init__(self, book: Workbook) -> None:
        self.book, self.notes = book, list[str]()
        self._plain = book.add_format({"valign": "top"})

    def table(self, section: Section, reserved: str) -> str:
        """The headings are the first row, where programs and filters expect them."""
        sheet, table = self.book.add_worksheet(self._name(section.heading, reserved)), section.table
        for index, column in enumerate(table.columns):
            values = table.values(column)
            heading = formats.heading(column, table, values)
            top = {"bold": True, "font_color": LIGHT.paper, "bg_color": LIGHT.series[0]}
            self._text(sheet, 0, index, heading, self.book.add_format(top))
            style = self.book.add_format({"num_format": _number_format(column, values), "valign": "top"})
            for row, value in enumerate(values, 1):
                self._cell(sheet, row, index, value, column, style)
            shown = formats.texts(column, values[:200], "en")
            sheet.set_column(
                index, index, min(max(_width(heading) + 4, *(_width(each) + 3 for each in ["", *shown])), 60)
            )
        if table.columns:
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, len(table.rows), len(table.columns) - 1)
            sheet.repeat_rows(0)
            sheet.fit_to_pages(1, 0)
        if section.chart:
            from callwarden_analytics.pictures.rendering import (
                draw,
                png,
            )  # A chart shows that they are installed.

            image = {"image_data": io.BytesIO(png(draw(section.chart).svg)), "x_scale": 0.5, "y_scale": 0.5}
            sheet.insert_image(1, len(table.columns) + 1, "chart.png", image)
        self.notes += formats.caveats(table, section.language)
        return str(sheet.name)

    def cover(self, document: Document, name: str, sheets: list[str]) -> None:
        sheet, add = self.book.add_worksheet(name), self.book.add_format
        bold, wrapped = add({"bold": True}), add({"text_wrap": True, "valign": "top"})
        lines = [
            (document.title, add({"bold": True, "font_size": 16})),
            (document.date, wrapped),
            ("", wrapped),
        ]
        lines += [(each, wrapped) for each in document.paragraphs]
        for section, tab in zip(document.sections, sheets, strict=True):
            said = [section.scope, section.summary, *formats.caveats(section.table, section.language)]
            heading = tab if tab == section.heading else f"{tab}: {section.heading}"
            lines += [("", wrapped), (heading, bold), *((each, wrapped) for each in said if each)]
        for row, (text, style) in enumerate(lines):
            self._text(sheet, row, 0, text, style)
        sheet.set_column(0, 0, 110)
        sheet.hide_gridlines(2)

    def _cell(self, sheet: Any, row: int, index: int, value: Value, column: Column, style: Any) -> None:
        if isinstance(value, bool):
            sheet.write_boolean(row, index, value, self._plain)
        elif isinstance(value, Decimal):
            if column.is_exact and len("".join(map(str, value.as_tuple().digits)).strip("0")) > _DIGITS:
                self._note(
                    f"Numbers in {column.name} with over {_DIGITS} digits are text, since Excel would round them."
                )
                sheet.write_string(row, index, f"{value:f}", self._plain)
            else:
                sheet.write_number(row, index, float(value), style)
        elif isinstance(value, date) and (value.year, value.month) >= _FIRST_DAY:
            sheet.write_datetime(
                row, index, value.replace(tzinfo=None) if isinstance(value, datetime) else value, style
            )
        elif value is not None:
            self._text(
                sheet, row, index, value.isoformat() if isinstance(value, date) else value, self._plain
            )

    def _text(self, sheet: Any, row: int, index: int, text: str, style: Any) -> None:
        fit = clean(text)
        if fit != text:
            self._note("Control characters were replaced by U+FFFD.")
        if len(fit.encode("utf-16-le")) > 2 * _CHARACTERS:
            self._note(f"Texts were cut to the {_CHARACTERS:,} characters that a cell holds.")
            fit = fit.encode("utf-16-le")[: 2 * _CHARACTERS].decode("utf-16-le", "ignore")
        if fit.startswith("<r>") and fit.endswith("</r>"):  # XlsxWriter would take it for its own XML.
            sheet.write_rich_string(row, index, fit[0], fit[1], fit[2:], style)
        else:
            sheet.write_string(row, index, fit, style)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _name(self, heading: str, reserved: str) -> str:
        taken = {"history", reserved.lower(), *(name.lower() for name in self.book.sheetnames)}
        stem = re.sub("[][:*?/\\\\'\U00010000-\U0010ffff]", " ", heading).strip() or "Table"
        names = (stem[:31].strip(), *(f"{stem[:26].strip()} ({n})" for n in range(2, len(taken) + 2)))
        return next(name for name in names if name.lower() not in taken)


def _number_format(column: Column, values: list[Value]) -> str:
    if column.kind in ("date", "time"):
        return "yyyy-mm-dd" + _CLOCKS.get(formats.grain_of(column, values), "")
    places = min(formats.places_of(column, values), 30)
    return ("#,##0" if column.is_quantity else "0") + ("." + "0" * places) * bool(places)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)
