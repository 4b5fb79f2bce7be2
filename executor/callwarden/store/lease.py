"""A writer name belongs to one live process, so that its audit chains cannot fork."""

import contextlib
import fcntl
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Protocol

from sqlalchemy import bindparam
from sqlalchemy.dialects.sqlite import insert

from callwarden.store.connection import Connection
from callwarden.store.sqlite import Sqlite
from callwarden.store.tables import writers

NEXT_EPOCH = (
    insert(writers)
    .values(name=bindparam("name"), epoch=1)
    .on_conflict_do_update(index_elements=["name"], set_={"epoch": writers.c.epoch + 1})
    .returning(writers.c.epoch)
)


class Lease(Protocol):
    name: str
    epoch: int
    """Rises whenever others may have taken the name's holder for dead."""
    reading: Connection
    writing: Connection

    @property
    def outage(self) -> str: ...
    def borrow(self, writer: str) -> contextlib.AbstractContextManager[bool]: ...
    def leads(self) -> bool: ...
    def close(self) -> None: ...


def names_for(role: str) -> Iterator[str]:
    return (f"{role}-{number}" for number in itertools.count())


def locked(state: Path, name: str) -> IO[str] | None:
    lock = open(state / f"{name}.lock", "w")  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


class FileLease:
    """On one machine, the kernel knows who lives."""

    outage = ""

    def __init__(self, state: Path, role: str) -> None:
        self._state = state
        self.name, self._lock = next(
            (name, lock) for name in names_for(role) if (lock := locked(state, name))
        )
        self.reading: Connection = Sqlite(state, read_only=True)
        self.writing: Connection = Sqlite(state)
        with self.writing.transaction():
            self.epoch: int = self.writing.execute(NEXT_EPOCH, name=self.name).fetchall()[0]["epoch"]

    @contextlib.contextmanager
    def borrow(self, writer: str) -> Iterator[bool]:
        lock = locked(self._state, writer)
        with lock or contextlib.nullcontext():
            yield lock is not None

    def leads(self) -> bool:
        return True

    def close(self) -> None:
        self.reading.close()
        self.writing.close()
        self._lock.close()
