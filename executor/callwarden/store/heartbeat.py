"""A lease by the database's clock, which a thread renews. That thread also notices and mends lost connections."""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Iterator

from sqlalchemy import text

from callwarden.store.connection import Connection, Unreachable
from callwarden.store.lease import NEXT_EPOCH, names_for
from callwarden.store.location import Cluster
from callwarden.store.postgres import Postgres
from callwarden.store.wire import STALL_SECONDS, Request

log = logging.getLogger(__name__)

_LOOP_SECONDS, _RENEWAL_SECONDS, _WRITE_SECONDS, _COMMAND_SECONDS = 2, 4, 20, 120
_RETRY_SECONDS = 0.25
_RESERVED_SECONDS = 7 * 86_400
"""A silent process may only be paused, so its name is kept for it."""
_LOST = "this process was silent for so long that another has taken its name. Restart it."

_NOW = "CAST(extract(epoch FROM clock_timestamp()) AS float)"
_OURS = "name = :name AND holder = :holder"
_TAKEN = text(f"SELECT name FROM writers WHERE expires_at > {_NOW} - {_RESERVED_SECONDS}")
_TAKE = text(f"UPDATE writers SET holder = :holder, expires_at = {_NOW} + :seconds WHERE name = :name")
_RENEW = text(
    f"UPDATE writers SET epoch = epoch + CAST(expires_at <= {_NOW} OR :lapsed = 1 AS integer), "
    f"expires_at = {_NOW} + :seconds WHERE {_OURS} RETURNING epoch"
)
_RELEASE = text(f"UPDATE writers SET holder = NULL, expires_at = NULL WHERE {_OURS}")
_FENCE = f"SELECT 1 FROM writers WHERE name = $1 AND holder = $2 AND expires_at > {_NOW}"
_STANDING = text(f"SELECT expires_at <= {_NOW} FROM writers WHERE name = :name AND holder IS NOT NULL")
_LIVING = text(f"SELECT name FROM writers WHERE name LIKE 'node-%' AND expires_at > {_NOW} ORDER BY name")
NODES = text(f"""
    SELECT name, CASE WHEN expires_at > {_NOW} THEN 'serving' ELSE 'silent' END AS status, epoch,
        (SELECT count(*) FROM calls WHERE status = 'running' AND owner = name) AS running_calls
    FROM writers WHERE name LIKE 'node-%' AND expires_at > {_NOW} - {_RESERVED_SECONDS} ORDER BY name
""")
# The server itself ends a transaction that stands still between statements, but not within a round trip.
_EVICT = text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND application_name = 'callwarden writer'
        AND xact_start IS NOT NULL AND wait_event IN ('ClientRead', 'ClientWrite')
        AND state_change < clock_timestamp() - interval '{STALL_SECONDS} s'
""")


def _clock() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # It runs on while the machine is suspended.


class Heartbeat:
    def __init__(self, cluster: Cluster, role: str) -> None:
        self._seconds, self._holder = cluster.lease_seconds, secrets.token_hex(16)
        self._failure, self._closing = "", threading.Event()
        with contextlib.ExitStack() as stack:
            reading = Postgres(cluster, "reader", _LOOP_SECONDS if role == "node" else _COMMAND_SECONDS)
            stack.callback(reading.close)
            writing = Postgres(cluster, "writer", _WRITE_SECONDS, trouble=self._trouble, fence=self._fence)
            stack.callback(writing.close)
            self._own = stack.enter_context(contextlib.closing(Postgres(cluster, "lease", _RENEWAL_SECONDS)))
            with contextlib.closing(Postgres(cluster, "writer")) as taking, taking.transaction():
                taken = {row[0] for row in taking.execute(_TAKEN)}
                self.name = next(name for name in names_for(role) if name not in taken)
                self.epoch: int = taking.execute(NEXT_EPOCH, name=self.name).fetchall()[0]["epoch"]
                self._renewed_at = self._steady_since = _clock()
                taking.execute(_TAKE, name=self.name, holder=self._holder, seconds=self._seconds)
            self._look_around()
            self._connections = stack.pop_all()
        reading.redials = role != "node"
        self._reading = reading
        self.reading: Connection = reading
        self.writing: Connection = writing
        self._thread = threading.Thread(target=self._beat, name="lease", daemon=True)
        self._thread.start()

    @property
    def outage(self) -> str:
        if self._failure:
            return f"the database cannot be reached: {self._failure}"
        if not self._reading.redials and self._reading.is_lost:
            return "the database cannot be reached: the connection was lost"
        return "this process's lease has run out" if self._has_lapsed() else ""

    @contextlib.contextmanager
    def borrow(self, writer: str) -> Iterator[bool]:
        """After an outage every lease has run out, so the others first get the time to renew theirs."""
        standing = self.reading.one(_STANDING, name=writer)
        is_steady = not self.outage and _clock() - self._steady_since > self._seconds
        yield standing is None or (standing[0] and is_steady)

    def leads(self) -> bool:
        return self._is_first and not self.outage

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        with self._connections, contextlib.suppress(Unreachable):
            if not self._failure:
                self._own.execute(_RELEASE, name=self.name, holder=self._holder)

    def _trouble(self) -> str:
        return self._failure

    def _fence(self) -> Request:
        return Request(_FENCE, [self.name, self._holder])

    def _has_lapsed(self) -> bool:
        return _clock() - self._renewed_at >= self._seconds

    def _beat(self) -> None:
        while not self._closing.wait(_RETRY_SECONDS if self._failure else min(self._seconds / 5, 1)):
            try:
                self._renew()
                self._look_around()
                if not self._reading.redials:
                    self._reading.mend()
                with contextlib.suppress(Unreachable):  # Some hosted servers let nobody end a session.
                    self._own.execute(_EVICT)
            except Unreachable as error:
                if not self._failure:
                    log.error("The database cannot be reached: %s", error.detail)
                self._failure = error.detail
            else:
                if self._failure:
                    log.info("The database is back.")
                self._failure = ""

    def _look_around(self) -> None:
        first = self._own.one(_LIVING)
        self._is_first = first is not None and first[0] == self.name

    def _renew(self) -> None:
        asked_at, lapsed = _clock(), self._has_lapsed()
        row = self._own.one(_RENEW, name=self.name, holder=self._holder, seconds=self._seconds, lapsed=lapsed)
        if row is None:
            raise Unreachable(_LOST)
        if self._failure or row["epoch"] != self.epoch:
            self._steady_since = _clock()
        self.epoch = row["epoch"]  # Before the lease counts again, for whoever compares both.
        self._renewed_at = asked_at
