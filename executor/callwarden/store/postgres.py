"""PostgreSQL, with SQLite's promises: one writer at a time for a tenant, and ids that are committed in order."""

import contextlib
import functools
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import ClauseElement, text
from sqlalchemy.dialects import sqlite

from callwarden.store.connection import Connection, Row, Tenants, Unreachable
from callwarden.store.location import Cluster
from callwarden.store.wire import Lost, Request, Wire

# The same text goes to both databases, but for the marks of its parameters.
_DIALECT = sqlite.dialect(paramstyle="numeric_dollar")
_LOCKS = 0x43570000
"""Advisory locks are taken in this order: the whole state, tenants by number, the end of the audit."""
LOCK_ALL = f"SELECT pg_advisory_xact_lock({_LOCKS}, 0)"
_SHARE_ALL = f"SELECT pg_advisory_xact_lock_shared({_LOCKS}, 0)"
_LOCK_TENANT = f"SELECT pg_advisory_xact_lock({_LOCKS + 1}, CAST($1 AS integer))"
_LOCK_END = f"SELECT pg_advisory_xact_lock({_LOCKS + 2}, 0)"
_PATIENT = "SET LOCAL idle_in_transaction_session_timeout = 0"
_UNSENT_BYTES = 2_000_000
_FETCH = text("FETCH 50 FROM streamed")


class _Answer:
    def __init__(self, request: Request, send: Callable[[], None]) -> None:
        self._request, self._send = request, send

    @property
    def rowcount(self) -> int:
        self.fetchall()
        return self._request.count

    def fetchall(self) -> list[Row]:
        if self._request.rows is None:
            self._send()
        assert self._request.rows is not None
        return self._request.rows

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchall())


class Postgres(Connection):
    """Inside a transaction, statements are sent when an answer is wanted, so most share a round trip."""

    is_shared = True

    def __init__(
        self,
        cluster: Cluster,
        role: str = "reader",
        seconds: float = 120,
        *,
        trouble: Callable[[], str] = str,
        fence: Callable[[], Request] | None = None,
    ) -> None:
        """A transaction goes ahead only while `trouble` names none, and if `fence` finds a row."""
        self.redials = True
        """False on the event loop, which must not wait for a connection. Another thread then calls `mend`."""
        self._dial = functools.partial(Wire, cluster.conninfo, role, seconds, trouble)
        self._trouble, self._fence = trouble, fence
        self._wire, self._lock = self._dial(), threading.RLock()
        self._unsent: list[Request] | None = None
        self._unsent_bytes = 0
        self._last: list[Request] = []

    @property
    def is_lost(self) -> bool:
        return self._wire.is_closed

    def mend(self) -> None:
        if self.is_lost:
            self._wire = self._dial()

    def execute(self, statement: ClauseElement, /, **values: Any) -> _Answer:
        request = _request(statement, values)
        with self._lock:
            if self._unsent is None:
                self._begin([request])
            else:
                self._unsent.append(request)
                self._unsent_bytes += 100 + sum(len(value) for value in request.values if value)
                if self._unsent_bytes > _UNSENT_BYTES:
                    self._send()
        return _Answer(request, self._send)

    def append(self, statement: ClauseElement, /, **values: Any) -> None:
        assert self._unsent is not None
        self._last.append(_request(statement, values))

    def stream(self, statement: ClauseElement, /, **values: Any) -> Iterator[Row]:
        declare = _request(statement, values, "DECLARE streamed NO SCROLL CURSOR FOR ")
        is_inside = self._unsent is not None
        with contextlib.nullcontext() if is_inside else self._open([Request("BEGIN"), Request(_PATIENT)]):
            self._send(declare)
            while rows := self.execute(_FETCH).fetchall():
                yield from rows
            self._send(Request("CLOSE streamed"))

    @contextlib.contextmanager
    def transaction(self, *, wait: bool = True, keep: bool = True, tenants: Tenants = None) -> Iterator[None]:
        if trouble := self._trouble():
            raise Unreachable(trouble)
        numbers = sorted({zlib.crc32(tenant.encode()) >> 1 for tenant in tenants or ()})
        opening = [
            Request("BEGIN"),
            Request(LOCK_ALL if tenants is None else _SHARE_ALL),
            *(Request(_LOCK_TENANT, [number]) for number in numbers),
            *([self._fence()] if self._fence else []),
        ]
        with self._open(opening):
            if not opening[-1].rows:
                raise Unreachable("this process's lease has run out")
            yield
            # The last lock is held only within one round trip, while the server writes and flushes.
            last = [Request(_LOCK_END), *self._last] if self._last else []
            self._send(*([*last, Request("COMMIT")] if keep else []))

    def be_patient(self) -> None:
        """For a transaction that takes long, and that no node waits for."""
        self._wire.exchange([Request(_PATIENT)])

    def close(self) -> None:
        with self._lock:
            self.redials = False
            self._wire.close()

    @contextlib.contextmanager
    def _open(self, opening: list[Request]) -> Iterator[None]:
        with self._lock:
            try:
                self._begin(opening)
                self._unsent = []
                yield
            finally:
                self._unsent, self._unsent_bytes, self._last = None, 0, []
                if self._wire.in_transaction:
                    with contextlib.suppress(Unreachable):
                        self._wire.exchange([Request("ROLLBACK")])

    def _begin(self, requests: list[Request]) -> None:
        """A session may have ended unnoticed, so these are sent again on a new one. That must do no harm."""
        if not self.is_lost:
            try:
                return self._wire.exchange(requests)
            except Lost:
                if not self.redials or self._trouble():
                    raise
        if not self.redials:
            raise Lost("the connection was lost")
        self.mend()
        return self._wire.exchange(requests)

    def _send(self, *more: Request) -> None:
        assert self._unsent is not None
        requests, self._unsent, self._unsent_bytes = [*self._unsent, *more], [], 0
        self._wire.exchange(requests)


def _request(statement: ClauseElement, values: dict[str, Any], prefix: str = "") -> Request:
    sql, constants = compiled(statement)
    return Request(prefix + sql, [values.get(name, constant) for name, constant in constants.items()])


@functools.lru_cache(256)
def compiled(statement: ClauseElement) -> tuple[str, dict[str, Any]]:
    """The text, and its parameters in their order."""
    found: Any = statement.compile(dialect=_DIALECT)
    constants = found.params
    return str(found), {name: constants[name] for name in found.positiontup}
