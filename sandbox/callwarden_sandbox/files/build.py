"""Builds one DuckDB database from a source's files."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import duckdb

from callwarden_policy.errors import did_you_mean, nearest

from . import delimited, parquet, table
from .discovery import PARQUET_SUFFIX, SUFFIXES, WORKBOOK_SUFFIXES
from .names import table_name
from .options import FileOptions
from .origin import Origin, reading, unreadable
from .sql import literal
from .workbook import Workbook


def build_database(
    files: Mapping[str, Path],
    target: Path,
    options: FileOptions,
    *,
    memory_mb: int,
    threads: int,
    spill_dir: Path,
    spill_mb: int,
) -> None:
    """Writes a table for each file or sheet to `target`, which is replaced only if all of them load.

    The keys of `files` are paths within the source, and name the tables. `memory_mb` is for the whole
    process, and DuckDB gets half. Raises `Failed` with the code `source_unreadable`.
    """
    spill_dir.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=spill_dir) as scratch, TemporaryDirectory(dir=target.parent) as staging:
        unfinished = Path(staging, "built.duckdb")
        config: dict[str, str | bool | int | float | list[str]] = {
            "memory_limit": f"{memory_mb // 2}MiB",
            "threads": threads,
            "async_threads": 0,
            "temp_directory": f"{scratch}/spill",
            "max_temp_directory_size": f"{spill_mb}MiB",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            # Parquet parts are all read through one link.
            "enable_external_file_cache": False,
        }
        with reading("The source"), duckdb.connect(config=config) as db:
            db.execute("SET enable_progress_bar = false")
            db.execute(f"ATTACH {literal(str(unfinished))} AS built")
            _load_tables(_tables(db, files, options, Path(scratch)), options)
            db.execute("CHECKPOINT built")
        unfinished.replace(target)


_Table = tuple[Origin, Callable[[], None]]
"""A table, and the function that loads it."""


def _load_tables(tables: Iterator[_Table], options: FileOptions) -> None:
    seen: dict[str, Origin] = {}
    for origin, load in tables:
        if (other := seen.setdefault(origin.table, origin)) is not origin:
            raise unreadable(
                f"{other} and {origin} would both be table {origin.table!r}. Rename one of them."
            )
        if not options.for_table(origin.table).skip:
            with reading(str(origin)):
                load()
    if not seen:
        raise unreadable(
            f"The source has no tables. It needs a file with data: {', '.join(sorted(SUFFIXES))}."
        )
    for name in options.tables:
        if name not in seen:
            hint = did_you_mean(nearest(name, seen))
            raise unreadable(f"The source has no table {name!r}, which read.tables lists.{hint}")


def _tables(
    db: duckdb.DuckDBPyConnection, files: Mapping[str, Path], options: FileOptions, scratch: Path
) -> Iterator[_Table]:
    datasets: dict[PurePosixPath, dict[str, Path]] = {}
    for file, path in sorted(files.items()):
        within = PurePosixPath(file)
        name = _name(within)
        if within.suffix.lower() == PARQUET_SUFFIX:
            whole = within if len(files) == 1 and not within.parent.parts else parquet.table_path(file)
            datasets.setdefault(whole, {})[file] = path
        elif within.suffix.lower() not in WORKBOOK_SUFFIXES:
            origin = Origin(file, name)
            rows = delimited.read_rows(path, origin, options.for_table(name))
            yield origin, partial(table.load, db, rows, origin, options, scratch)
        elif len(files) > 1 and options.for_table(name).skip:
            yield Origin(file, name), lambda: None
        else:
            with reading(file):
                book = Workbook(file, path)
                sheets = book.sheet_names()
            for sheet in sheets:
                prefix = "" if len(files) == 1 else name
                origin = Origin(file, name if len(sheets) == 1 else table_name(prefix, sheet), sheet)
                yield origin, partial(table.load, db, book.read_rows(origin, sheet), origin, options, scratch)
    for whole, parts in datasets.items():
        origin = Origin(str(whole), _name(whole))
        yield origin, partial(parquet.load, db, parts, origin, scratch)


def _name(path: PurePosixPath) -> str:
    return table_name(*path.parent.parts, path.stem if path.suffix.lower() in SUFFIXES else path.name)
