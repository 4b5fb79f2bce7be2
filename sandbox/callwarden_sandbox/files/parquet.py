"""Copies Parquet files, alone or as the parts of one table."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from duckdb import DuckDBPyConnection

from .discovery import PARQUET_SUFFIX
from .numeric import PLAIN_INTEGER
from .origin import Origin, reading, unreadable
from .sql import file_pattern, identifier, literal
from .temporal import PLAIN_DATE

_PART = re.compile(r"part[-_.]?\d.*|(?:data|chunk)[-_]?\d[\d_-]*|\d[\d_-]*|[0-9a-f]{32}-\d+", re.IGNORECASE)
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


def table_path(file: str) -> PurePosixPath:
    """The file itself, or the folder whose table it is a part of."""
    path = PurePosixPath(file)
    for depth, folder in enumerate(path.parent.parts):
        if "=" in folder:
            return PurePosixPath(*path.parts[:depth])
    if _PART.fullmatch(path.stem) or path.parent.suffix.lower() == PARQUET_SUFFIX:
        return path.parent
    return path


def load(db: DuckDBPyConnection, parts: Mapping[str, Path], origin: Origin, scratch: Path) -> None:
    partitions = {file: _partition(file) for file in parts}
    partition_types = {
        key: _partition_type([partition.get(key, "NULL") for partition in partitions.values()])
        for key in dict.fromkeys(key for partition in partitions.values() for key in partition)
    }
    table = f"built.{identifier(origin.table)}"
    types: dict[str, str] = {}
    link = scratch / "part.parquet"
    for file, path in parts.items():
        # The name of a partition's folder holds a cell value, so messages leave it out.
        shown = re.sub(r"=[^/]*/", "=*/", file)
        # DuckDB takes a path for a pattern, and no escaping covers a backslash.
        link.unlink(missing_ok=True)
        link.symlink_to(path.absolute())
        with reading(shown):
            query = f"FROM read_parquet({literal(file_pattern(link))}, hive_partitioning = false)"
            stored = {name.lower() for name in db.sql(query).columns}
            added = "".join(
                f", {value}::{partition_types[key]} AS {identifier(key)}"
                for key, value in partitions[file].items()
                if key.lower() not in stored
            )
            query = f"SELECT *{added} {query}"
            if not types:
                db.execute(f"CREATE TABLE {table} AS {query} LIMIT 0")
                types = {name.lower(): kind for name, kind, *_ in db.execute(f"DESCRIBE {table}").fetchall()}
            for name, kind, *_ in db.execute(f"DESCRIBE {query}").fetchall():
                if name.lower() not in types:
                    db.execute(f"ALTER TABLE {table} ADD COLUMN {identifier(name)} {kind}")
                if (earlier := types.setdefault(name.lower(), kind)) != kind:
                    raise unreadable(
                        f"{shown}, column {name!r}: it is {kind} here, but {earlier} in earlier parts of "
                        f"table {origin.table!r}. Write all parts with the same types.",
                        file,
                    )
            db.execute(f"INSERT INTO {table} BY NAME {query}")


def _partition(file: str) -> dict[str, str]:
    """The columns that folders such as `year=2024` stand for, and their values as SQL."""
    pairs = (folder.split("=", 1) for folder in PurePosixPath(file).parent.parts if "=" in folder)
    return {
        unquote(key): "NULL" if value in _NULL_PARTITIONS else literal(unquote(value)) for key, value in pairs
    }


def _partition_type(values: list[str]) -> str:
    for kind, pattern in ("BIGINT", PLAIN_INTEGER), ("DATE", PLAIN_DATE):
        if all(re.fullmatch(f"NULL|'(?:{pattern})'", value) for value in values):
            return kind
    return "VARCHAR"
