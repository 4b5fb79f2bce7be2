"""Takes what was erased out of the files: SQLite's write-ahead logs, and the unused parts of its pages."""

import contextlib
import sqlite3
import time
from pathlib import Path

from callwarden.audit.archive import opened
from callwarden.audit.index import INDEX_FILE
from callwarden.store.database import DATABASE_FILE

_QUICK_BYTES = 50_000_000
_PATIENCE_SECONDS = 10


def can_rewrite_unnoticed(state: Path) -> bool:
    """Calls cannot commit while the file is rewritten."""
    return (state / DATABASE_FILE).stat().st_size < _QUICK_BYTES or not any(state.glob("node-*.run"))


def scrub(state: Path, *, rewrite: tuple[str, ...] = ()) -> bool:
    """False if a long read keeps a log from being emptied. `rewrite` names the files to make anew."""
    with opened(state) as archive:
        while archive.index.advance():
            pass
    emptied = [_scrub(state / name, name in rewrite) for name in (DATABASE_FILE, INDEX_FILE)]
    return all(emptied)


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
