"""One process's hold on the state: a writer name, a connection to write with and one to read with."""

import shutil
import sqlite3
from pathlib import Path
from typing import IO

from callwarden.store.connection import detail_of
from callwarden.store.database import exclusively
from callwarden.store.lease import FileLease, Lease, locked
from callwarden.store.location import DATABASE_FILE, cluster_of
from callwarden.store.schema import migrate_file
from callwarden.store.sealing import Sealer
from callwarden_policy.egress.hosts import Destination
from callwarden_policy.errors import SetupError


class Store:
    def __init__(self, state: Path, role: str) -> None:
        self.state, self.cluster = state, None
        self._lock: IO[str] | None = None
        try:
            with exclusively(state):
                self.cluster = cluster_of(state)
                self.sealer, self._lease = self._open(role)
        except (OSError, sqlite3.Error) as error:
            where = "PostgreSQL" if self.cluster else state
            raise SetupError(f"the state in {where} cannot be opened: {detail_of(error)}") from error
        self.writer, self.reading, self.writing = self._lease.name, self._lease.reading, self._lease.writing
        self.epoch = self._lease.epoch
        self.borrow = self._lease.borrow
        """Whether that writer's process has ended, or has been silent for longer than its lease."""
        self.leads = self._lease.leads
        """Whether this node does the chores that a cluster needs only once."""

    @property
    def term(self) -> int:
        """Rises whenever other nodes may have taken this process for dead."""
        return self._lease.epoch

    @property
    def outage(self) -> str:
        return self._lease.outage

    @property
    def servers(self) -> list[Destination]:
        """Where the database listens. No tool may go there."""
        if self.cluster is None:
            return []
        from callwarden.store.wire import servers_of

        return servers_of(self.cluster.conninfo)

    def has_held_since(self, term: int) -> bool:
        """Whether nobody can have taken this process for dead since that term began."""
        return not self._lease.outage and self.term == term

    def close(self) -> None:
        self._lease.close()
        if self._lock:
            self._lock.close()

    def _clear_leftovers(self) -> None:
        """A cluster does not soon give a dead node's name again, so no successor would clear its folder."""
        for folder in self.state.glob("node-*.run"):
            if lock := locked(self.state, folder.stem):
                with lock:
                    shutil.rmtree(folder, ignore_errors=True)

    def _open(self, role: str) -> tuple[Sealer, Lease]:
        if self.cluster:
            from callwarden.store.heartbeat import Heartbeat  # Only a cluster pays for the imports.
            from callwarden.store.joining import join

            sealer, lease = join(self.state, self.cluster), Heartbeat(self.cluster, role)
            if role == "node":
                self._clear_leftovers()
                self._lock = locked(self.state, lease.name)
            return sealer, lease
        sealer = Sealer(self.state, create=not (self.state / DATABASE_FILE).exists())
        migrate_file(self.state)
        return sealer, FileLease(self.state, role)


def sealer_of(state: Path) -> Sealer:
    cluster = cluster_of(state)
    return Sealer(state, create=False, given=cluster.key if cluster else None)
