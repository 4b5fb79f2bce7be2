"""Looks into an .xlsx file for what calamine would not report, before calamine loads it."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

MAX_CELLS = 2_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^>]*? r="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')
# A formula whose result is the empty text has t="str" and an empty value.
_FORMULA_WITHOUT_RESULT = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


class UnfitSheet(Exception):
    """Its text says what is wrong and what to do, and holds no cell values."""


def unpacked_size(path: Path) -> int:
    with ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist() if member.filename.endswith(".xml"))


def check_sheet(path: Path, name: str) -> None:
    """calamine allocates the rectangle around all cells, and reads a formula with no result as empty."""
    height = width = 0
    for block in _blocks(path, name):
        if b"</f>" in block and (formula := _FORMULA_WITHOUT_RESULT.search(block)):
            raise UnfitSheet(
                f"the formula in cell {formula[1].decode()} has no saved result. "
                "Open the workbook in a spreadsheet program and save it."
            )
        if cells := _FILLED_CELL.findall(block):
            height = max(height, int(cells[-1][1]))
            width = max(width, *map(_column_number, {letters for letters, _ in cells}))
        if height * width > MAX_CELLS:
            raise UnfitSheet(
                f"the sheet spans over {MAX_CELLS:,} cells (at least {height:,} rows by {width:,} columns). "
                "Delete stray cells, or save it as CSV."
            )


def _blocks(path: Path, name: str) -> Iterator[bytes]:
    """The sheet's XML, in pieces that end between rows."""
    with ZipFile(path) as archive, archive.open(_member(archive, name)) as member:
        rest = b""
        while chunk := member.read(2**20):
            block, _, rest = (rest + chunk).rpartition(b"row>")
            yield block


def _member(archive: ZipFile, name: str) -> str:
    if "xl/workbook.xml" not in archive.namelist():
        raise BadZipFile("There is no xl/workbook.xml in the archive.")
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    sheet = {sheet.get("name"): sheet for sheet in sheets}[name]
    attributes = {key.rpartition("}")[2]: value for key, value in sheet.items()}
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {link.get("Id"): link.attrib["Target"] for link in links}[attributes["id"]]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
