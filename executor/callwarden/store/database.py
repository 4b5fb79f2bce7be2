"""Opens a workspace's state, in whichever database it is."""

import contextlib
import fcntl
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from callwarden.store.connection import Busy as Busy
from callwarden.store.connection import Connection as Connection
from callwarden.store.connection import Row as Row
from callwarden.store.connection import Unreachable as Unreachable
from callwarden.store.connection import detail_of
from callwarden.store.location import DATABASE_FILE as DATABASE_FILE
from callwarden.store.location import cluster_of
from callwarden.store.sqlite import Sqlite
from callwarden_policy.errors import SetupError


@contextlib.contextmanager
def exclusively(state: Path) -> Iterator[None]:
    """Creates the state folder, closed to other users, and keeps other processes from setting it up too."""
    state.mkdir(mode=0o700, exist_ok=True)
    state.chmod(0o700)
    (state / ".gitignore").write_text("*\n")
    with open(state / "setup.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def connect(state: Path) -> Connection:
    """For reading. It may wait long, so it is not for the event loop."""
    if cluster := cluster_of(state):
        from callwarden.store.postgres import Postgres  # Only a cluster pays for the import.

        return Postgres(cluster)
    return Sqlite(state, read_only=True)


def name_of(state: Path) -> str:
    return "the state in PostgreSQL" if cluster_of(state) else str(state / DATABASE_FILE)


@contextlib.contextmanager
def reading(state: Path) -> Iterator[Connection]:
    try:
        with contextlib.closing(connect(state)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise SetupError(f"{name_of(state)} cannot be read: {detail_of(error)}") from error
