"""The SQLite file, which has one writer at a time."""

import contextlib
import functools
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy.dialects import sqlite

from callwarden.store.connection import Busy, Connection, Tenants
from callwarden.store.location import DATABASE_FILE
from callwarden_policy.errors import SetupError

LOCK_SECONDS = 5
_DIALECT = sqlite.dialect(paramstyle="named")


def existing(path: Path) -> Path:
    if not path.exists():
        raise SetupError(f"nothing has been recorded yet: there is no {path}")
    return path


class Sqlite(Connection):
    def __init__(self, state: Path, *, read_only: bool = False) -> None:
        self._path = existing(state / DATABASE_FILE)
        uri = f"{self._path.as_uri()}?mode={'ro' if read_only else 'rw'}"
        self._driver = sqlite3.connect(
            uri, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        self._driver.row_factory = sqlite3.Row
        self._driver.execute("PRAGMA synchronous = FULL")
        self._driver.execute("PRAGMA secure_delete = ON")  # Or erased values would stay in free pages.
        self._inode = self._path.stat().st_ino
        self._waits = True

    def execute(self, statement: sqlalchemy.ClauseElement, /, **values: Any) -> sqlite3.Cursor:
        sql, constants = _compiled(statement)
        return self._driver.execute(sql, constants | values)

    append = execute  # type: ignore[assignment]

    @contextlib.contextmanager
    def transaction(self, *, wait: bool = True, keep: bool = True, tenants: Tenants = None) -> Iterator[None]:
        """Raises Busy while another process is writing."""
        if os.stat(self._path).st_ino != self._inode:
            raise OSError(f"{self._path} was replaced, so what is written would be lost")
        if wait != self._waits:
            self._driver.execute(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000 * wait}")
            self._waits = wait
        try:
            self._driver.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            raise Busy(str(error)) if error.sqlite_errorname.startswith("SQLITE_BUSY") else error from None
        with self._driver:
            yield
            if not keep:
                self._driver.rollback()

    def close(self) -> None:
        self._driver.close()


@functools.lru_cache(256)
def _compiled(statement: sqlalchemy.ClauseElement) -> tuple[str, dict[str, Any]]:
    compiled = statement.compile(dialect=_DIALECT)
    return str(compiled), dict(compiled.params or {})
