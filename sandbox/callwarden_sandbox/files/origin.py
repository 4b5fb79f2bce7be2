"""Says where a problem is without showing callers what the file holds."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import duckdb
from python_calamine import CalamineError, PasswordError

from callwarden_policy.errors import Failed, Fault


def unreadable(message: str, detail: object = None) -> Failed:
    """`message` reaches every caller of the source. Cell values go in `detail`, for the operator."""
    error = Failed(Fault("source_unreadable", message))
    if detail is not None:
        error.add_note(str(detail)[:1000])
    return error


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Words the errors of libraries, whose own text can quote cells and the jail's paths."""
    try:
        yield
    except (duckdb.OutOfMemoryException, MemoryError) as error:
        raise unreadable(f"{place}: loading needs more memory or spill space than allowed.", error) from None
    except PasswordError as error:
        raise unreadable(f"{place}: the workbook has a password. Save it without one.", error) from None
    except OSError as error:
        raise unreadable(f"{place}: loading failed: {error.strerror or 'input error'}.", error) from None
    except (duckdb.Error, CalamineError, BadZipFile, ParseError, zlib.error, UnicodeError) as error:
        message = f"{place}: loading failed. The file may be damaged, incomplete or of another format."
        raise unreadable(message, error) from None


@dataclass(frozen=True)
class Origin:
    """The file or sheet that a table comes from."""

    file: str
    table: str
    sheet: str | None = None

    def __str__(self) -> str:
        return self.file if self.sheet is None else f"{self.file}, sheet {self.sheet!r}"

    def problem(self, text: str, *, row: int = 0, column: str = "", value: object = None) -> Failed:
        """`{options}` in `text` stands for the place of this table's options."""
        place = str(self)
        if row:
            place += f", {'line' if self.sheet is None else 'row'} {row}"
        if column:
            place += f", column {column!r}"
        text = text.replace("{options}", f"read.tables.{self.table}")
        return unreadable(f"{place}: {text}", None if value is None else f"Found: {value!r}")
