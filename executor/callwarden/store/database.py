"""The SQLite file. Statements are written in SQLAlchemy Core, compiled once, and run on the driver."""

import contextlib
import fcntl
import functools
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy.dialects import sqlite

from callwarden_policy.errors import SetupError

DATABASE_FILE = "state.db"
_MIGRATIONS = Path(__file__).parent / "migrations"
_LOCK_SECONDS = 5
_DIALECT = sqlite.dialect(paramstyle="named")

type Row = sqlite3.Row


class Busy(OSError):
    pass


def existing(path: Path) -> Path:
    if not path.exists():
        raise SetupError(f"nothing has been recorded yet: there is no {path}")
    return path


class Connection:
    def __init__(self, state: Path, *, read_only: bool = False) -> None:
        self._path = existing(state / DATABASE_FILE)
        uri = f"{self._path.as_uri()}?mode={'ro' if read_only else 'rw'}"
        self._driver = sqlite3.connect(
            uri, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        self._driver.row_factory = sqlite3.Row
        self._driver.execute("PRAGMA synchronous = FULL")
        self._driver.execute("PRAGMA secure_delete = ON")  # Or erased values would stay in free pages.
        self._inode = self._path.stat().st_ino
        self._waits = True

    def execute(self, statement: sqlalchemy.ClauseElement, /, **values: Any) -> sqlite3.Cursor:
        sql, constants = _compiled(statement)
        return self._driver.execute(sql, constants | values)

    def one(self, statement: sqlalchemy.ClauseElement, /, **values: Any) -> Row | None:
        rows = self.execute(statement, **values).fetchall()
        return rows[0] if rows else None

    @contextlib.contextmanager
    def transaction(self, *, wait: bool = True, keep: bool = True) -> Iterator[None]:
        """With `keep`, on disk when it ends without an error. Raises Busy while another process is writing."""
        if os.stat(self._path).st_ino != self._inode:
            raise OSError(f"{self._path} was replaced, so what is written would be lost")
        if wait != self._waits:
            self._driver.execute(f"PRAGMA busy_timeout = {_LOCK_SECONDS * 1000 * wait}")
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


@contextlib.contextmanager
def exclusively(state: Path) -> Iterator[None]:
    """Creates the state folder, closed to other users, and keeps other processes from setting it up too."""
    state.mkdir(mode=0o700, exist_ok=True)
    state.chmod(0o700)
    (state / ".gitignore").write_text("*\n")
    with open(state / "setup.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def migrate(state: Path) -> None:
    known = sorted(path.stem for path in (_MIGRATIONS / "versions").glob("*.py"))
    with contextlib.closing(sqlite3.connect(state / DATABASE_FILE, timeout=_LOCK_SECONDS)) as driver:
        driver.execute("PRAGMA journal_mode = WAL")
        stamped = driver.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchall()
        version = (
            driver.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0] if stamped else None
        )
    if version == known[-1]:
        return
    if version and version not in known:
        raise SetupError(f"{state} was written by a newer Callwarden (schema {version}). Upgrade to open it.")

    from alembic import command, config  # Slow to import, and seldom needed.

    url = sqlalchemy.URL.create("sqlite", database=str(state / DATABASE_FILE))
    engine = sqlalchemy.create_engine(url, connect_args={"autocommit": False}, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(settings, "head")


@contextlib.contextmanager
def reading(state: Path) -> Iterator[Connection]:
    try:
        with contextlib.closing(Connection(state, read_only=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise SetupError(f"{state / DATABASE_FILE} cannot be read: {error}") from error
