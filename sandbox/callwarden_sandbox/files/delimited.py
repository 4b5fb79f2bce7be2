"""Splits a CSV or TSV file into rows.

The standard library does the splitting because it counts lines and takes mixed line ends. DuckDB's reader
accepts ragged rows only in modes that drop fields, or everything after an unclosed quote, without an error.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from .layout import HEAD_ROWS, Row
from .options import TableOptions
from .origin import Origin

if TYPE_CHECKING:
    from _csv import Reader

MAX_CELL_CHARACTERS = 1_000_000
_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\n?', re.IGNORECASE)
_SET_ENCODING = "Save it as UTF-8, or set {options}.encoding, such as cp1252 or utf-16."


def read_rows(path: Path, origin: Origin, options: TableOptions) -> Iterator[Row]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    lines = _lines(path, origin, options.encoding or "utf-8")
    head = [next(lines, "").removeprefix("\ufeff"), *islice(lines, HEAD_ROWS + (options.header_row or 0))]
    if "\0" in head[0]:
        raise origin.problem(f"this is not text in the expected encoding. {_SET_ENCODING}", row=1)
    delimiter = options.delimiter
    if declared := _SEP_LINE.fullmatch(head[0]):
        head[0] = "\n"
        delimiter = delimiter or declared[1]
    delimiter = delimiter or _find_delimiter(head[max((options.header_row or 0) - 1, 0) :], origin, options)

    reader = _reader(chain(head, lines), delimiter, options, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, list(map(str.strip, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise origin.problem(
            f"a quote is not closed at the end of its cell, or a cell has over {MAX_CELL_CHARACTERS:,} "
            "characters. If quotes are ordinary text in this file, set {options}.quote to ''.",
            row=line,
            value=str(error),
        ) from None


def _lines(path: Path, origin: Origin, encoding: str) -> Iterator[str]:
    count = 0
    try:
        with path.open(encoding=encoding) as file:
            for line in file:
                count += 1
                yield line
    except UnicodeDecodeError as error:
        raise origin.problem(
            f"this is not {encoding} text. {_SET_ENCODING}",
            row=count + 1 + error.object.count(b"\n", 0, error.start),
            value=error.object[max(error.start - 20, 0) : error.end + 20],
        ) from None


def _reader(lines: Iterable[str], delimiter: str, options: TableOptions, *, strict: bool) -> "Reader":
    return csv.reader(
        lines,
        delimiter=delimiter,
        quotechar=options.quote or '"',
        quoting=csv.QUOTE_NONE if options.quote == "" else csv.QUOTE_MINIMAL,
        skipinitialspace=delimiter != " ",
        strict=strict,
    )


def _find_delimiter(head: list[str], origin: Origin, options: TableOptions) -> str:
    """The delimiter that splits the most rows into the same number of cells, then the one that gives more."""
    if origin.file.lower().endswith(".tsv"):
        return "\t"
    scores = {}
    for delimiter in _DELIMITERS:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            widths.update(map(len, _reader(head, delimiter, options, strict=False)))
        scores[delimiter] = max(
            ((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0)
        )
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] == scores[second] != (0, 0):
        raise origin.problem(f"the delimiter could be {best!r} or {second!r}. Set {{options}}.delimiter.")
    return best
