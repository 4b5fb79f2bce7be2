"""One process's hold on the state: a writer name, a connection to write with and one to read with."""

import contextlib
import fcntl
import itertools
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from sqlalchemy import bindparam
from sqlalchemy.dialects.sqlite import insert

from callwarden.store.database import DATABASE_FILE, Connection, exclusively, migrate
from callwarden.store.sealing import Sealer
from callwarden.store.tables import writers
from callwarden_policy.errors import SetupError

_NEXT_EPOCH = (
    insert(writers)
    .values(name=bindparam("name"), epoch=1)
    .on_conflict_do_update(index_elements=["name"], set_={"epoch": writers.c.epoch + 1})
    .returning(writers.c.epoch)
)


class Store:
    """A writer name belongs to one live process, so its audit chains cannot fork."""

    def __init__(self, state: Path, role: str) -> None:
        self.state = state
        try:
            with exclusively(state):
                self.sealer = Sealer(state, create=not (state / DATABASE_FILE).exists())
                migrate(state)
            names = (f"{role}-{number}" for number in itertools.count())
            self.writer, self._lease = next((name, lease) for name in names if (lease := self._take(name)))
            self.reading, self.writing = Connection(state, read_only=True), Connection(state)
            with self.writing.transaction():
                self.epoch: int = self.writing.execute(_NEXT_EPOCH, name=self.writer).fetchall()[0]["epoch"]
        except (OSError, sqlite3.Error) as error:
            raise SetupError(f"the state in {state} cannot be opened: {error}") from error

    @contextlib.contextmanager
    def borrow(self, writer: str) -> Iterator[bool]:
        """Whether that writer's process has ended. If so, nobody can take its name meanwhile."""
        lease = self._take(writer)
        with lease or contextlib.nullcontext():
            yield lease is not None

    def _take(self, name: str) -> IO[str] | None:
        lease = open(self.state / f"{name}.lock", "w")  # noqa: SIM115
        try:
            fcntl.flock(lease, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lease.close()
            return None
        return lease

    def close(self) -> None:
        self.reading.close()
        self.writing.close()
        self._lease.close()
