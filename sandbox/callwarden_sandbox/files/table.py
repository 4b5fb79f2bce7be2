"""Turns rows of text into a typed table."""

import csv
from collections.abc import Iterable
from pathlib import Path

from duckdb import DuckDBPyConnection

from callwarden_policy.errors import did_you_mean, nearest

from . import inference, layout
from .column import Column
from .names import column_names, one_line
from .numeric import STORED_NUMBER
from .options import FileOptions, TableOptions
from .origin import Origin
from .sql import file_pattern, identifier, literal

MAX_COLUMNS = 1000
_MAX_ROW_BYTES = 8_000_000


def load(
    db: DuckDBPyConnection, rows: Iterable[layout.Row], origin: Origin, source: FileOptions, scratch: Path
) -> None:
    options = source.for_table(origin.table)
    header, data = layout.split(rows, origin, options)
    if len(header) > MAX_COLUMNS:
        raise origin.problem(f"there are over {MAX_COLUMNS:,} columns. Split it, or save it as Parquet.")
    written = [cell.removeprefix(STORED_NUMBER) for cell in header]
    names = column_names(written)
    for cell, name in zip(written, names, strict=True):
        if cell and name != one_line(cell) and not options.number_repeated_names:
            raise origin.problem(
                f"two columns have this name, and a rule for it would miss the second. Rename one, or set "
                f"{{options}}.number_repeated_names to call it {name!r}.",
                column=one_line(cell),
            )
    for name in source.tables.get(origin.table, TableOptions()).types:
        if name.lower() not in map(str.lower, names):
            hint = did_you_mean(nearest(name, names))
            raise origin.problem(f"there is no column {name!r}, which {{options}}.types lists.{hint}")

    _stage(db, data, len(header), options, scratch / "rows.csv")
    types = {name.lower(): kind for name, kind in options.types.items()}
    columns = [
        Column(db, origin, options, name, f"c{at}", types.get(name.lower())) for at, name in enumerate(names)
    ]
    columns = [column for column, cell in zip(columns, header, strict=True) if cell or not column.is_blank()]
    outputs = (
        f"{column.converted(reading) if reading else _as_text(column)} AS {identifier(column.name)}"
        for column, reading in zip(columns, inference.readings(columns), strict=True)
    )
    db.execute(f"CREATE TABLE built.{identifier(origin.table)} AS SELECT {', '.join(outputs)} FROM staged")
    db.execute("DROP TABLE staged")


def _as_text(column: Column) -> str:
    return f"nfc_normalize(replace({column.staged_as}, {literal(STORED_NUMBER)}, ''))"


def _stage(
    db: DuckDBPyConnection, rows: Iterable[layout.Row], width: int, options: TableOptions, path: Path
) -> None:
    """Fills the table `staged` with the row numbers as `line` and the cells as `c0`, `c1` and so on."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
        for number, cells in rows:
            # Joining is several times faster than the writer, and most rows need no quotes.
            text = "\t".join(cells)
            if '"' in text or "\n" in text or "\r" in text or text.count("\t") >= width:
                writer.writerow([number, *cells])
            else:
                file.write(f"{number}\t{text}\n")
    db.execute(
        """CREATE TEMP TABLE staged AS FROM read_csv(
            ?, columns = ?, nullstr = ?, max_line_size = ?, buffer_size = ?, auto_detect = false,
            header = false, delim = '\t', quote = '"', escape = '"', new_line = '\\n',
            hive_partitioning = false
        )""",
        [
            file_pattern(path),
            {"line": "BIGINT"} | {f"c{at}": "VARCHAR" for at in range(width)},
            ["", *(options.null_values or ())],
            _MAX_ROW_BYTES,
            2 * _MAX_ROW_BYTES,
        ],
    )
    path.unlink()
