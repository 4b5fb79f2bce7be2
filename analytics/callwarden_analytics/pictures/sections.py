"""What a dashboard or a report holds, before it is laid out."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from callwarden_analytics.pictures import formats
from callwarden_analytics.pictures.chart import Chart, chart_in
from callwarden_analytics.pictures.tables import Table, tables_in
from callwarden_analytics.pictures.words import Language, clean, language_of, one_line, say
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Fault, Invalid

MAX_CELLS = 500_000
_MOST_TILES = 8
_MOST_REPORTED = 50


class Grid(NamedTuple):
    """A table as text."""

    headings: list[str]
    is_number: list[bool]
    rows: list[tuple[str, ...]]
    total: list[str] | None


@dataclass
class Section:
    heading: str
    table: Table
    language: Language
    chart: Chart | None = None

    @property
    def scope(self) -> str:
        return formats.scope(self.table, self.language)

    @property
    def summary(self) -> str:
        """An analysis states its findings."""
        summary = self.table.about.get("summary")
        return one_line(summary, 2000) if isinstance(summary, str) else ""

    @property
    def is_tiles(self) -> bool:
        columns = self.table.columns
        is_figures = len(columns) <= _MOST_TILES and all(each.is_quantity for each in columns)
        return not self.chart and len(self.table.rows) == 1 and is_figures

    def totals(self) -> list[Any] | None:
        """As the result states them. They cover rows that a ranking leaves out, and are right for ratios."""
        totals, columns = self.table.about.get("totals"), self.table.columns
        if not (isinstance(totals, dict) and self.table.rows and not columns[0].is_quantity):
            return None
        names = [each.name for each in columns]
        if (
            "contribution" in names and "baseline" in names
        ):  # A root cause analysis names its totals its own way.
            names[names.index("contribution")], names[names.index("baseline") - 1] = "change", "value"
        found = list(map(totals.get, names))
        row = [each.get("value") if isinstance(each, dict) else None for each in found]
        return row if any(each is not None for each in row) else None

    def grid(self, most_rows: int) -> Grid:
        total = self.totals()
        table = self.table.model_copy(
            update={"rows": self.table.rows[:most_rows] + ([total] if total else [])}
        )
        headings, cells = [], []
        for column in table.columns:
            values = table.values(column)
            headings.append(formats.heading(column, table, values))
            cells.append(formats.texts(column, values, self.language, 2000))
        rows = list(zip(*cells, strict=True))
        last = [say(self.language, "Overall"), *rows.pop()[1:]] if total else None
        return Grid(headings, [each.is_quantity for each in table.columns], rows, last)

    def notes(self, most_rows: int) -> list[str]:
        count, notes = len(self.table.rows), formats.caveats(self.table, self.language)
        if count > most_rows:
            phrase = "The first {shown:,} of {count:,} rows are shown."
            notes.append(say(self.language, phrase, shown=most_rows, count=count))
        return notes if count else [say(self.language, "No data"), *notes]


@dataclass
class Document:
    title: str
    paragraphs: list[str]
    sections: list[Section]
    language: Language
    made: datetime

    @property
    def date(self) -> str:
        return f"{formats.moment(self.made, 'minute', self.language)} {self.made.tzinfo}"


def earlier(ctx: Context, call_id: str) -> Any:
    return ctx.ask_host({"ask": "result", "call_id": call_id}, b"")


def document(ctx: Context, arguments: dict[str, Any]) -> Document:
    results, headings = arguments["results"], arguments.get("headings", [])
    if headings and len(headings) != len(results):
        message = f"Give one heading for each of the {len(results)} results, or none."
        raise Invalid(Fault("invalid_value", message, "headings"))
    language, sections = language_of(arguments["title"]), list[Section]()
    for n, call_id in enumerate(results):
        output, field = earlier(ctx, call_id), f"results[{n}]"
        heading = one_line(headings[n]) if headings else ""
        if chart := chart_in(output, field):
            chart.title = heading or chart.title
            own = formats.title_of(chart.y, next(iter(chart.x), None), language)
            sections.append(Section(one_line(chart.title) or own, chart.table, language, chart))
            continue
        for index, (name, table) in enumerate(tables_in(output, field, arguments.get("time_zone")).items()):
            own = one_line(name.replace("_", " ").capitalize()) or _heading(
                table, language, len(sections) + 1
            )
            sections.append(Section(heading if heading and not index else own, table, language))
        if sum(len(each.table.rows) * len(each.table.columns) for each in sections) > MAX_CELLS:
            message = f"The results have over {MAX_CELLS:,} cells together. Take fewer rows or columns."
            raise Invalid(Fault("too_large", message, field))
    paragraphs = [clean(each).expandtabs(4) for each in re.split("\r\n|[\r\n]", arguments.get("summary", ""))]
    made = ctx.now.astimezone(ZoneInfo(sections[0].table.zone))
    return Document(
        one_line(arguments["title"]), [each for each in paragraphs if each.strip()], sections, language, made
    )


def _heading(table: Table, language: Language, number: int) -> str:
    numbers = [each for each in table.columns if each.is_quantity][:1]
    labels = [each for each in table.columns if not each.is_quantity and each.name != "rank"]
    title = (
        formats.title_of(numbers, next(iter(labels), None), language)
        if len(labels) <= 2 or "summary" in table.about
        else ""
    )
    return title or say(language, "Table {number}", number=number)


def file_name(title: str, otherwise: str) -> str:
    return re.sub(r"[\W_]+", "-", title.lower())[:60].strip("-") or otherwise


def lacking(notes: list[str], glyphs: list[str]) -> dict[str, Any]:
    """The part of an output that says what a file does not show."""
    if glyphs:
        notes = [*notes, f"No font has {len(glyphs)} of the characters, so they appear as boxes."]
    said = {"notes": list(dict.fromkeys(notes)), "missing_glyphs": glyphs[:_MOST_REPORTED]}
    return {name: each for name, each in said.items() if each}
