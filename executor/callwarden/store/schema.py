"""Brings a database to the present schema."""

import contextlib
import functools
import sqlite3
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy.ext.compiler import compiles

from callwarden.store.connection import Connection, Unreachable
from callwarden.store.location import DATABASE_FILE, Cluster
from callwarden.store.sqlite import LOCK_SECONDS
from callwarden_policy.errors import SetupError

_MIGRATIONS = Path(__file__).parent / "migrations"
_VERSION = "SELECT max(version_num) FROM alembic_version"
_FACTS = sqlalchemy.text(
    "SELECT to_regclass('alembic_version') IS NOT NULL, current_setting('server_encoding')"
)


@compiles(sqlalchemy.Text, "postgresql")
def _sorted_by_bytes(*_: Any, **__: Any) -> str:
    """As in SQLite, whatever the server's locale."""
    return 'TEXT COLLATE "C"'


def migrate_file(state: Path) -> None:
    with contextlib.closing(sqlite3.connect(state / DATABASE_FILE, timeout=LOCK_SECONDS)) as driver:
        driver.execute("PRAGMA journal_mode = WAL")
        stamped = driver.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchall()
        version = driver.execute(_VERSION).fetchone()[0] if stamped else None
    if _is_behind(version, str(state)):
        url = sqlalchemy.URL.create("sqlite", database=str(state / DATABASE_FILE))
        options = {"autocommit": False}
        _upgrade(sqlalchemy.create_engine(url, connect_args=options, poolclass=sqlalchemy.NullPool))


def migrate_cluster(cluster: Cluster, connection: Connection) -> None:
    from callwarden.store.postgres import LOCK_ALL

    [(stamped, encoding)] = connection.execute(_FACTS)
    if encoding != "UTF8":
        raise SetupError(f"the PostgreSQL database must have the encoding UTF8, not {encoding}")
    version = connection.execute(sqlalchemy.text(_VERSION)).fetchall()[0][0] if stamped else None
    if _is_behind(version, "the PostgreSQL database"):
        try:
            _upgrade(engine_for(cluster, "migration", poolclass=sqlalchemy.NullPool), LOCK_ALL)
        except sqlalchemy.exc.DBAPIError as error:
            raise Unreachable(str(error.orig).partition("\n")[0]) from None


def engine_for(cluster: Cluster, role: str, **pooling: Any) -> sqlalchemy.Engine:
    """For libraries. They print an engine's URL, so this one's is only a label, and is never dialled."""
    from callwarden.store.wire import dial_for_library

    dial = functools.partial(dial_for_library, cluster.conninfo, role)
    return sqlalchemy.create_engine("postgresql+psycopg://state.invalid/callwarden", creator=dial, **pooling)


def _is_behind(version: str | None, where: str) -> bool:
    known = sorted(path.stem for path in (_MIGRATIONS / "versions").glob("*.py"))
    if version and version not in known:
        raise SetupError(f"{where} was written by a newer Callwarden (schema {version}). Upgrade to open it.")
    return version != known[-1]


def _upgrade(engine: sqlalchemy.Engine, lock: str = "") -> None:
    from alembic import command, config  # Slow to import, and seldom needed.

    with engine.begin() as connection:
        if lock:
            connection.exec_driver_sql(lock)
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(settings, "head")
