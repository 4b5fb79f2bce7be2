"""Reads the sheets of an Excel workbook as rows of text."""

import datetime
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from zipfile import is_zipfile

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from . import xlsx
from .layout import Row
from .numeric import STORED_NUMBER
from .origin import Origin, unreadable

MAX_UNPACKED_MB = 100
MAX_XLS_MB = 20


class Workbook:
    def __init__(self, file: str, path: Path) -> None:
        self._path = path
        self._zipped = is_zipfile(path)
        size = xlsx.unpacked_size(path) if self._zipped else path.stat().st_size
        limit = MAX_UNPACKED_MB if self._zipped else MAX_XLS_MB
        if size > limit * 2**20:
            raise unreadable(f"{file}: the workbook holds over {limit} MB. Save it as CSV or Parquet.")
        with path.open("rb") as content:  # Opened by content: the suffix does not always tell the format.
            self._book = CalamineWorkbook.from_filelike(content)
        self._sheet = lru_cache(maxsize=1)(self._load)

    def sheet_names(self) -> list[str]:
        """The visible worksheets that hold anything."""
        return [
            sheet.name
            for sheet in self._book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
            and sheet.visible == SheetVisibleEnum.Visible
            and self._has_content(sheet.name)
        ]

    def read_rows(self, origin: Origin, name: str) -> Iterator[Row]:
        try:
            sheet = self._sheet(name)
        except xlsx.UnfitSheet as error:
            raise origin.problem(f"{error} To leave the sheet out, set {{options}}.skip.") from None
        # iter_rows starts at the sheet's first row, but at the first column in use.
        first_column = sheet.start[1] if sheet.start else 0
        merged_down: dict[int, list[tuple[int, int]]] = {}
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            if bottom > top:
                merged_down.setdefault(top, []).append((left - first_column, bottom))
        carried: dict[int, tuple[str, int]] = {}
        rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
        for index, values in enumerate(rows):
            cells = list(map(_text, values))
            # A label merged over several rows belongs to each of them; an amount would be counted twice.
            for column, bottom in merged_down.get(index, ()):
                if 0 <= column < len(cells) and not isinstance(values[column], int | float):
                    carried[column] = cells[column], bottom
            for column, (label, bottom) in carried.items():
                if index <= bottom:
                    cells[column] = label
            yield index + 1, cells

    def _load(self, name: str) -> CalamineSheet:
        if self._zipped:
            xlsx.check_sheet(self._path, name)
        return self._book.get_sheet_by_name(name, load_merged_cells=True)

    def _has_content(self, name: str) -> bool:
        try:
            sheet = self._sheet(name)
        except xlsx.UnfitSheet:
            return True
        return bool(sheet.height) and any(any(map(_text, row)) for row in sheet.iter_rows())


def _text(value: object) -> str:
    match value:
        case str():
            return value.replace("\r\n", "\n").strip()
        case float():
            return _number(value)
        case bool():
            return "true" if value else "false"
        case CellError():
            return value.value
        case datetime.timedelta():
            minutes, rest = divmod(abs(value), datetime.timedelta(minutes=1))
            fraction = f".{rest.microseconds:06}" if rest.microseconds else ""
            sign = "-" if value.days < 0 else ""
            return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{rest.seconds:02}{fraction}"
        case _:
            return str(value)


def _number(value: float) -> str:
    if value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    # Excel shows 15 digits, which hides the binary noise of a formula such as 0.1 + 0.2. Digits past the
    # 15th are taken for noise only where that leaves a shorter number.
    shown = f"{value:.15g}"
    return STORED_NUMBER + (shown if float(shown) == float(f"{value:.13g}") else repr(value))
