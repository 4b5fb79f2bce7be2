"""Places a report on pages, in points from the top left. PDF and image only paint what is placed here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from callwarden_analytics.exports.columns import PAD, Band, bands
from callwarden_analytics.pictures import fonts, formats
from callwarden_analytics.pictures.rendering import Picture, draw
from callwarden_analytics.pictures.sections import Document, Grid, Section
from callwarden_analytics.pictures.themes import LIGHT
from callwarden_analytics.pictures.words import say

MARGIN = 46
_PIXELS_A_POINT = 1.45
_MOST_LINES = 12
_NEARLY_EMPTY = 0.7
"""A tall chart shrinks to fit a page that has this much room left."""
_KEPT_TOGETHER = 12
"""A table of so few rows is not split over two pages."""


class Text(NamedTuple):
    x: float
    baseline: float
    text: str
    size: float
    colour: str = LIGHT.ink
    bold: bool = False


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str


class Figure(NamedTuple):
    x: float
    y: float
    scale: float
    picture: Picture


@dataclass
class Layout:
    width: float
    height: float
    most_rows: int
    pages: list[list[Text | Box | Figure]] = field(default_factory=lambda: [[]])
    notes: list[str] = field(default_factory=list)
    y: float = MARGIN

    @property
    def room(self) -> float:
        return self.width - 2 * MARGIN

    def missing_glyphs(self) -> list[str]:
        items = [item for page in self.pages for item in page]
        drawn = [text for each in items if isinstance(each, Figure) for text in each.picture.texts]
        return fonts.missing(["".join([*drawn, *(each.text for each in items if isinstance(each, Text))])])

    def place(self, document: Document) -> None:
        self._paragraph(document.title, 22, bold=True)
        self._paragraph(document.date, 9, LIGHT.quiet)
        self.pages[-1].append(Box(MARGIN, self.y + 6, self.room, 1.5, LIGHT.series[0]))
        self.y += 18
        for each in document.paragraphs:
            self._paragraph(each, 11)
            self.y += 5
        for n, section in enumerate(document.sections):
            self.y += 14
            if section.chart:
                self._chart(section, n)
            else:
                self._table(section)

    def number_pages(self, title: str) -> None:
        [name], baseline = fonts.wrap(title, self.room - 70, 8, most=1), self.height - 26
        for n, page in enumerate(self.pages, 1):
            number = f"{n} / {len(self.pages)}"
            page.append(Text(MARGIN, baseline, name, 8, LIGHT.quiet))
            page.append(Text(self.width - MARGIN - fonts.width(number, 8), baseline, number, 8, LIGHT.quiet))

    def _turn(self, needed: float) -> bool:
        """Starts a new page if this one has no room."""
        if is_full := self.y + needed > self.height - MARGIN and self.y > MARGIN:
            self.pages.append([])
            self.y = MARGIN
        return is_full

    def _paragraph(self, text: str, size: float, colour: str = LIGHT.ink, *, bold: bool = False) -> None:
        for line in fonts.wrap(text, self.room, size, bold=bold) if text else ():
            self._turn(size * 1.4)
            self.pages[-1].append(Text(MARGIN, self.y + size, line, size, colour, bold))
            self.y += size * 1.4

    def _chart(self, section: Section, n: int) -> None:
        assert section.chart
        width = round(self.room * _PIXELS_A_POINT) + 40  # Its own padding goes into the margin.
        picture = draw(section.chart.model_copy(update={"width": width}), f"c{n}")
        page, left = self.height - 2 * MARGIN, self.height - MARGIN - self.y
        tallest = left if left > _NEARLY_EMPTY * page else page
        scale = min(self.room / (picture.width - 40), tallest / picture.height)
        self._turn((picture.height - 30) * scale)
        self.pages[-1].append(Figure(MARGIN - 20 * scale, self.y - 14 * scale, scale, picture))
        self.y += (picture.height - 20) * scale
        self.notes += picture.notes

    def _table(self, section: Section) -> None:
        grid, notes = section.grid(self.most_rows), section.notes(self.most_rows)
        self._turn(
            80
            + len(section.summary) / 6
            + 18.5 * (len(grid.rows) + 1 if len(grid.rows) <= _KEPT_TOGETHER else 3)
        )
        self._paragraph(section.heading, 14, bold=True)
        self._paragraph(section.scope, 9, LIGHT.quiet)
        self.y += 3
        self._paragraph(section.summary, 10)
        self.y += 4
        if section.is_tiles:
            self._tiles(grid)
        elif grid.rows:
            for band in bands(grid, self.room):
                if self._band(grid, band):
                    notes.append(say(section.language, "Long texts are shortened."))
        self._paragraph(" ".join(dict.fromkeys(notes)), 8.5, LIGHT.quiet)
        self.notes += notes

    def _tiles(self, grid: Grid) -> None:
        tiles, step = (
            list(zip(grid.headings, grid.rows[0], strict=True)),
            self.room / min(len(grid.headings), 4),
        )
        for start in range(0, len(tiles), 4):
            self._turn(46)
            for n, (heading, value) in enumerate(tiles[start : start + 4]):
                x, [label] = MARGIN + n * step, fonts.wrap(heading, step - 14, 8.5, most=1)
                size = min(18, (step - 16) / (fonts.width(value, 1, bold=True) or 1))
                self.pages[-1] += [
                    Box(x, self.y, 2, 36, LIGHT.series[0]),
                    Text(x + 9, self.y + 10, label, 8.5, LIGHT.quiet),
                    Text(x + 9, self.y + 31, value or formats.DASH, size, bold=True),
                ]
            self.y += 46

    def _band(self, grid: Grid, band: Band) -> bool:
        """The headings repeat on every page. True if a text had to be shortened."""
        headings, is_cut = self._cells(band, grid.headings, bold=True), False
        for n, row in enumerate([*grid.rows, *([grid.total] if grid.total else [])]):
            is_total = n == len(grid.rows)
            cells = self._cells(band, row, bold=is_total)
            is_cut |= any(lines[-1].endswith("…") and len(lines) == _MOST_LINES for lines in cells)
            beside = (0 if n else _height(headings, band)) + (
                20 if grid.total and n == len(grid.rows) - 1 else 0
            )
            if self._turn(_height(cells, band) + beside) or not n:
                self._row(grid, band, headings, LIGHT.series[0], LIGHT.paper, bold=True)
            shade = LIGHT.rule if is_total else LIGHT.band if n % 2 else ""
            self._row(grid, band, cells, shade, LIGHT.ink, bold=is_total)
        self.pages[-1].append(Box(MARGIN, self.y, sum(band.widths), 0.5, LIGHT.muted))
        self.y += 8
        return is_cut

    def _cells(self, band: Band, row: Sequence[str], *, bold: bool) -> list[list[str]]:
        return [
            fonts.wrap(row[index], width - 2 * PAD + 0.01, band.size, bold=bold, most=_MOST_LINES)
            for index, width in zip(band.indexes, band.widths, strict=True)
        ]

    def _row(
        self, grid: Grid, band: Band, cells: list[list[str]], shade: str, ink: str, *, bold: bool
    ) -> None:
        page, x, size = self.pages[-1], float(MARGIN), band.size
        if shade:
            page.append(Box(x, self.y, sum(band.widths), _height(cells, band), shade))
        for index, width, lines in zip(band.indexes, band.widths, cells, strict=True):
            for n, line in enumerate(filter(None, lines)):
                inset = width - PAD - fonts.width(line, size, bold=bold) if grid.is_number[index] else PAD
                page.append(Text(x + inset, self.y + 3 + size * (1 + 1.3 * n), line, size, ink, bold))
            x += width
        self.y += _height(cells, band)


def _height(cells: list[list[str]], band: Band) -> float:
    return max(map(len, cells)) * band.size * 1.3 + 6
