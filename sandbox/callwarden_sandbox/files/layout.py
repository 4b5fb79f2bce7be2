"""Finds the table among a file's rows: past titles and blank rows, and before a footer."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise, zip_longest
from statistics import median_high

from . import numeric, temporal
from .column import MISSING
from .options import TableOptions
from .origin import Origin

Row = tuple[int, list[str]]
"""A line or sheet row number, from 1, and the trimmed cells."""

HEAD_ROWS = 200
_MAX_TITLE_ROWS = 30
_VALUE = re.compile(f"{numeric.ANY_NUMBER}|{temporal.ANY_DATE}")
_YEAR = re.compile(r"(?:19|20)\d\d")
_DIGIT = re.compile(r"\d")
_ADDRESS = re.compile(r"[^@\s]+@[^@\s.]+\.[^@\s]+|https?://\S+")
_UNIT = re.compile(rf"[(\[].*[)\]]|%|{numeric.CURRENCY}")
_TOTAL = re.compile(
    r"(?:grand |sub-?)?(?:totals?|totale|totaal|sum|summe|gesamt(?:summe)?) ?:?", re.IGNORECASE
)


def split(rows: Iterable[Row], origin: Origin, options: TableOptions) -> tuple[list[str], Iterator[Row]]:
    """The header's cells, and the data rows, each as wide as the header."""
    filled = (row for row in rows if any(row[1]) and row[0] >= (options.header_row or 0))
    head = list(islice(filled, HEAD_ROWS))
    if not head:
        raise origin.problem("there are no rows to read. To leave it out, set {options}.skip.")
    if options.header_row == 0:
        head = [row for row in head if row[0] >= (options.data_row or 0)]
        header = [""] * max((len(cells) for _, cells in head), default=1)
    else:
        if options.header_row not in (None, head[0][0]):
            raise origin.problem("this row is blank. Correct {options}.header_row.", row=options.header_row)
        (_, header), *head = head if options.header_row else head[_find_header(head, origin) :]
        if options.data_row is None:
            _check_first_row(head, origin)

    first, width = options.data_row or 0, len(header)
    # Exports that were joined into one file repeat their header.
    repeated = header if _count(header) > 1 else None
    data = (row for row in chain(head, filled) if row[0] >= first and row[1] != repeated)
    return header, (
        row if len(row[1]) == width else _fit(row, header, origin, options)
        for row in _without_footer(data, origin, options)
    )


def _count(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _is_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell) is not None


def _first_cell(cells: list[str]) -> str:
    return next(filter(None, cells))


def _find_header(head: list[Row], origin: Origin) -> int:
    """The position in `head` of the first row that is not a title or a detail of the export."""
    counts = [_count(cells) for _, cells in head]
    widest = max(counts)
    gaps = [at for at in range(1, counts.index(widest) + 1) if head[at][0] > head[at - 1][0] + 1]

    def is_preamble(at: int) -> bool:
        if counts[at] == widest:
            return False
        if counts[at] == widest - 1 and not head[at][1][0] and _looks_like_data(head[at + 1][1]):
            return False  # pandas leaves the index column unnamed.
        if counts[at] == 2 and (at < max(gaps, default=0) or _first_cell(head[at][1]).endswith(":")):
            return True
        return counts[at] * 2 <= widest

    at = next(at for at in range(len(head)) if not is_preamble(at))
    number, header = head[at]
    below = [cells for _, cells in head[at + 1 :]]
    if at:
        above = head[at - 1][1]
        over_values = any(_is_value(cell) for cells in below for cell in cells)
        is_title = _count(above) == 1 or _first_cell(above).endswith(":")
        # Otherwise this may be one stray wide row, and the rows above it data.
        stays_wide = below and median_high(counts[at + 1 :]) > max(counts[:at])
        if at > _MAX_TITLE_ROWS or not stays_wide or not (at in gaps or (is_title and over_values)):
            raise origin.problem(
                "the rows above this one are narrower, so it is unclear which holds the column names. "
                "Set {options}.header_row, or quote cells that contain the delimiter.",
                row=number,
                value=header,
            )
    if _looks_like_data(header) or _resembles_rows(header, below):
        raise origin.problem(
            "this row should hold the column names, but looks like data. "
            "Set {options}.header_row to the row of the names, or to 0 if there is none.",
            row=number,
            value=header,
        )
    return at


def _looks_like_data(header: list[str]) -> bool:
    values = list(filter(_is_value, header))
    years = [int(cell) for cell in values if _YEAR.fullmatch(cell)]
    one_column_a_year = len(values) == len(years) > 1 and all(abs(a - b) == 1 for a, b in pairwise(years))
    return bool(values) and not one_column_a_year


def _resembles_rows(header: list[str], below: list[list[str]]) -> bool:
    """Signs that a row of text is a record, which as column names no filter or mask would cover."""
    rows = [cells for cells in below if cells != header]
    for at, name in enumerate(header):
        cells = [row[at] for row in rows if at < len(row) and row[at]]
        if name and (_ADDRESS.fullmatch(name) or name in cells):
            return True
        is_code = _DIGIT.search(name) and not _is_value(name)
        if is_code and {_shape(cell) for cell in cells} == {_shape(name)}:
            return True
    return False


def _shape(cell: str) -> str:
    """`AB-123` and `C-4567` have one shape."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))


def _check_first_row(data: list[Row], origin: Origin) -> None:
    """A row of units, or the second row of a header, would turn the columns below it into text."""
    if len(data) < 2 or any(map(_is_value, data[0][1])):
        return
    labels = []
    for first, *rest in zip_longest(*(cells for _, cells in data), fillvalue=""):
        present = [cell for cell in rest if cell and cell.lower() not in MISSING]
        if first and first.lower() not in MISSING and present and all(map(_is_value, present)):
            labels.append(first)
    mostly_empty = _count(data[0][1]) * 2 <= _count(data[1][1])
    only_dashes = len(data[0][1]) > 1 and not "".join(data[0][1]).strip("-")
    if only_dashes or len(labels) > 1 or (labels and (mostly_empty or _UNIT.fullmatch(labels[0]))):
        raise origin.problem(
            "this row looks like units or a second header, not like the data below it. "
            "Set {options}.data_row to the first row of data, and header_row to the row of the names.",
            row=data[0][0],
            value=data[0][1],
        )


def _without_footer(rows: Iterator[Row], origin: Origin, options: TableOptions) -> Iterator[Row]:
    held = deque(islice(rows, 5 if options.footer_rows is None else options.footer_rows))
    for row in rows:
        held.append(row)
        yield held.popleft()
    if options.footer_rows is not None:
        return
    for at, ((before, above), (number, cells)) in enumerate(pairwise(held), 1):
        label = _first_cell(cells)
        rest = [later for _, later in islice(held, at, None)]
        is_total = _TOTAL.fullmatch(label) and all(_count(later) == 1 for later in rest[1:])
        is_note = number > before + 1 and _count(above) > 2 and " " in label and max(map(_count, rest)) == 1
        if is_total or is_note:
            raise origin.problem(
                "this looks like a total or a note below the data. "
                f"Set {{options}}.footer_rows to {len(rest)} to leave it out, or to 0 to keep it.",
                row=number,
                value=cells,
            )
    yield from held


def _fit(row: Row, header: list[str], origin: Origin, options: TableOptions) -> Row:
    number, cells = row
    if any(cells[len(header) :]):
        fix = "Quote cells that contain the delimiter, or set {options}.delimiter or header_row."
    elif any(header[len(cells) :]) and not options.pad_short_rows:
        fix = "Set {options}.pad_short_rows if the last cells are just empty, or footer_rows for a footer."
    else:
        return number, (cells + [""] * len(header))[: len(header)]
    raise origin.problem(
        f"the header has {len(header)} cells, but this row has {len(cells)}. {fix}", row=number, value=cells
    )
