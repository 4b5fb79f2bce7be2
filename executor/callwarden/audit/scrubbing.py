"""Takes what was erased out of the files: SQLite's write-ahead logs, and the unused parts of its pages."""

import contextlib
import sqlite3
import time
from pathlib import Path

from sqlalchemy import text

from callwarden.audit.archive import opened
from callwarden.audit.index import INDEX_FILE
from callwarden.store.database import DATABASE_FILE
from callwarden.store.location import Cluster, cluster_of

_QUICK_BYTES = 50_000_000
_PATIENCE_SECONDS = 10
_VACUUM_SECONDS = 6 * 3600
_OWN_TABLES = text("SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = current_schema()")


def can_rewrite_unnoticed(state: Path) -> bool:
    """Calls cannot commit while the file is rewritten."""
    if cluster_of(state):
        return False
    return (state / DATABASE_FILE).stat().st_size < _QUICK_BYTES or not any(state.glob("node-*.run"))


def scrub(state: Path, *, rewrite: tuple[str, ...] = ()) -> bool:
    """False if a long read keeps a log from being emptied. `rewrite` names the files to make anew."""
    with opened(state) as archive:
        while archive.index.advance():
            pass
    if cluster := cluster_of(state):
        _vacuum(cluster, DATABASE_FILE in rewrite)
        return scrub_index(state, INDEX_FILE in rewrite)
    emptied = [_scrub(state / name, name in rewrite) for name in (DATABASE_FILE, INDEX_FILE)]
    return all(emptied)


def scrub_index(state: Path, rewrite: bool = False) -> bool:
    return _scrub(state / INDEX_FILE, rewrite)


def _vacuum(cluster: Cluster, rewrite: bool) -> None:
    """The server's own logs and backups are beyond reach."""
    from callwarden.store.postgres import Postgres

    with contextlib.closing(Postgres(cluster, "vacuum", _VACUUM_SECONDS)) as connection:
        for (table,) in connection.execute(_OWN_TABLES):
            connection.execute(text(f"VACUUM {'FULL' if rewrite else ''} {table}"))


def _scrub(path: Path, rewrite: bool) -> bool:
    with contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as driver:
        if rewrite:
            driver.execute("VACUUM")
        driver.execute("PRAGMA busy_timeout = 50")  # It holds up writers while it waits for readers.
        end = time.monotonic() + _PATIENCE_SECONDS
        while driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            if time.monotonic() > end:
                return False
            time.sleep(0.2)
    return True
