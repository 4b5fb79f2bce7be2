"""What an operator writes under a source's `read:` to settle what its files leave open."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

ColumnType = Literal["text", "number", "date", "time", "boolean"]


class ReadOptions(BaseModel):
    """How to read a text file or a sheet. None leaves it to the source's options, then to the reader."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    encoding: str | None = None
    delimiter: str | None = Field(default=None, pattern=r'^[^"\r\n]$')
    quote: Literal['"', "'", ""] | None = None
    header_row: int | None = Field(default=None, ge=0, le=1000)
    """The line or sheet row of the column names, from 1; 0 when there is none."""
    data_row: int | None = Field(default=None, ge=1)
    """The line or sheet row where the data starts, if not right below the header."""
    footer_rows: int | None = Field(default=None, ge=0, le=1000)
    """How many of the last non-blank rows are not data."""
    pad_short_rows: bool | None = None
    number_repeated_names: bool | None = None
    decimal_mark: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    first_year: int | None = Field(default=None, ge=1000, le=9900)
    """The earliest year that a two-digit year can stand for."""
    null_values: tuple[str, ...] | None = None
    types: dict[str, ColumnType] = {}

    @field_validator("encoding")
    @classmethod
    def _is_text_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError("not a text encoding; try utf-8, utf-16 or cp1252") from None
        return name


class TableOptions(ReadOptions):
    skip: bool = False


class FileOptions(ReadOptions):
    """Options for a whole source, and under `tables` what differs for one table."""

    tables: dict[str, TableOptions] = {}

    def for_table(self, name: str) -> TableOptions:
        shared = self.model_dump(exclude={"tables"})
        own = self.tables.get(name, TableOptions())
        merged = shared | own.model_dump(exclude_none=True)
        return TableOptions.model_validate(merged | {"types": self.types | own.types})
