"""One session with PostgreSQL. Many statements travel in one round trip, and every wait has a deadline."""

import functools
import os
import re
import select
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from callwarden.store.connection import Row, Unreachable
from callwarden_policy.egress.hosts import Destination, canonical
from callwarden_policy.errors import SetupError

STALL_SECONDS = 3
"""How long a node may stand still inside a transaction, where it holds up the others."""
_DEFAULTS = {
    "connect_timeout": 3,
    "target_session_attrs": "read-write",
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
}
_SESSION = f"""
    SET idle_in_transaction_session_timeout = '{STALL_SECONDS}s';
    SET lock_timeout = '{STALL_SECONDS * 3}s';
    SET default_transaction_isolation = 'read committed';
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_SLICE_MS = 200
_TYPES = {int: 20, bool: 20, float: 701, bytes: 17}
_ESCAPED = re.compile("\x01(.)", re.DOTALL)


class Lost(Unreachable):
    """The session is over. What was sent may or may not have happened."""


def options_of(conninfo: str, role: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(conninfo)
    except psycopg.Error:  # Its message may quote the password.
        raise SetupError("state.postgres is not a PostgreSQL connection string") from None
    return _DEFAULTS | given | {"application_name": f"callwarden {role}", "client_encoding": "UTF8"}


def servers_of(conninfo: str) -> list[Destination]:
    given = options_of(conninfo, "")

    def listed(option: str, default: str = "") -> list[str]:
        return str(given.get(option) or os.environ.get(f"PG{option.upper()}", default)).split(",")

    hosts = [host for host in listed("host", "localhost") + listed("hostaddr") if host]
    return [
        Destination("127.0.0.1" if host[0] in "/@" else canonical(host), int(port or 5432))
        for host in hosts
        for port in listed("port")
    ]


def is_same_database(first: str, second: str) -> bool:
    one, other = (
        given.get("dbname") or given.get("user") for given in map(conninfo_to_dict, (first, second))
    )
    return one == other and not set(servers_of(first)).isdisjoint(servers_of(second))


def dial(conninfo: str, role: str) -> psycopg.Connection[Any]:
    return psycopg.connect(**options_of(conninfo, role), autocommit=True, prepare_threshold=None)


def dial_for_library(conninfo: str, role: str) -> psycopg.Connection[Any]:
    driver = dial(conninfo, role)
    driver.execute(f"SET idle_in_transaction_session_timeout = '{STALL_SECONDS * 3}s'")
    driver.autocommit = False
    return driver


class Request:
    def __init__(self, sql: str, values: Sequence[Any] = ()) -> None:
        self.key = sql, tuple(_TYPES.get(type(value), 0) for value in values)
        self.values = [_encoded(value) for value in values]
        self.rows: list[Row] | None = None
        """None until it has been answered."""
        self.count = 0


class Wire:
    def __init__(self, conninfo: str, role: str, seconds: float, trouble: Callable[[], str]) -> None:
        """A wait ends after `seconds`, or once `trouble` names a reason."""
        self._seconds, self._trouble = seconds, trouble
        self._prepared: dict[tuple[str, tuple[int, ...]], bytes] = {}
        self._names = 0
        try:
            self._driver = dial(conninfo, role)
            self._pq, self._loader = self._driver.pgconn, Transformer(self._driver)
            self._pq.enter_pipeline_mode()
        except psycopg.Error as error:
            raise Lost(_first_line(error)) from None
        self.exchange([Request(statement) for statement in _SESSION.split(";")])

    @property
    def is_closed(self) -> bool:
        return self._driver.closed

    @property
    def in_transaction(self) -> bool:
        return not self.is_closed and self._pq.transaction_status != TransactionStatus.IDLE

    def exchange(self, requests: Sequence[Request]) -> None:
        """After a statement that fails, the others are not run."""
        try:
            failure = self._exchange(requests, time.monotonic() + self._seconds)
        except BaseException as error:
            self.close()
            if isinstance(error, psycopg.Error | OSError):
                raise Lost(_first_line(error)) from None
            raise
        if failure:
            raise Unreachable(failure)

    def close(self) -> None:
        self._driver.close()

    def _exchange(self, requests: Sequence[Request], deadline: float) -> str:
        pq, failure = self._pq, ""
        expected: list[tuple[Request, bool]] = []
        for request in requests:
            sql, types = request.key
            if (name := self._prepared.get(request.key)) is None:
                self._names += 1
                name = self._prepared[request.key] = b"s%d" % self._names
                pq.send_prepare(name, sql.encode(), types)
                expected.append((request, False))
            pq.send_query_prepared(name, request.values, [kind == 17 for kind in types], 1)
            expected.append((request, True))
        pq.pipeline_sync()
        while pq.flush():
            self._wait(select.POLLIN | select.POLLOUT, deadline)
        for request, is_run in expected:
            result = self._next(deadline)
            if result.status not in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
                said = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
                failure = failure or said.decode(errors="replace").partition("\n")[0]
                if result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) in (b"FATAL", b"PANIC"):
                    raise OSError(failure)
                if not is_run:
                    del self._prepared[request.key]
            elif is_run:
                request.rows, request.count = self._rows(result), result.command_tuples or 0
        self._next(deadline)  # The end of the round trip.
        return failure

    def _next(self, deadline: float) -> PGresult:
        for _ in range(2):  # A None stands between two statements' results.
            while self._pq.is_busy():
                self._wait(select.POLLIN, deadline)
            if result := self._pq.get_result():
                return result
        raise OSError("the server closed the connection")

    def _wait(self, events: int, deadline: float) -> None:
        poll = select.poll()
        poll.register(self._pq.socket, events)
        while not poll.poll(_SLICE_MS):
            if trouble := self._trouble():
                raise OSError(trouble)
            if time.monotonic() > deadline:
                raise OSError(f"the server did not answer within {self._seconds:g} s")
        self._pq.consume_input()

    def _rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        shape = _shape(tuple(map(result.fname, range(result.nfields))))
        self._loader.set_pgresult(result)
        return [
            sqlite3.Row(shape, tuple(map(_decoded, values)))
            for values in self._loader.load_rows(0, result.ntuples, tuple)
        ]


@functools.lru_cache(256)
def _shape(names: tuple[bytes, ...]) -> sqlite3.Cursor:
    """Rows of both databases are of one class, which takes its columns' names from a cursor."""
    blank = sqlite3.connect(":memory:", check_same_thread=False)
    cursor = blank.execute("SELECT " + ", ".join(f'NULL AS "{name.decode()}"' for name in names))
    blank.close()
    return cursor


def _encoded(value: Any) -> bytes | None:
    """PostgreSQL's text cannot hold a NUL, so it is escaped, in a way that keeps the order."""
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.replace("\x01", "\x01\x02").replace("\0", "\x01\x01").encode()
    return repr(+value).encode()


def _decoded(value: Any) -> Any:
    if isinstance(value, str) and "\x01" in value:
        return _ESCAPED.sub(lambda found: chr(ord(found[1]) - 1), value)
    return value


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]
