"""The PostgreSQL engine: every statement runs in a read-only transaction that is rolled back."""

import math
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from itertools import chain, islice
from typing import Any, cast

import psycopg
from psycopg import errors
from psycopg.adapt import AdaptersMap
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.types import TypeInfo
from psycopg.types.array import register_array
from psycopg.types.json import Jsonb
from psycopg.types.numeric import Int4, Int8
from psycopg.types.string import StrDumper

from callwarden_policy.data_rules import DataRules
from callwarden_policy.errors import CallError, Failed, Fault
from callwarden_policy.sql.lexer import Lexed
from callwarden_sandbox.sql import faults, postgres_splice
from callwarden_sandbox.sql.catalogue import Catalogue
from callwarden_sandbox.sql.encoding import encode_table, first_batch
from callwarden_sandbox.sql.parameters import bad_value, bind
from callwarden_sandbox.sql.postgres_catalogue import FINGERPRINT, Types, read_catalogue
from callwarden_sandbox.sql.session import Session
from callwarden_sandbox.sql.visibility import Guarded, Visible

_CONNECT_SECONDS = 5
_SETTINGS = {
    "search_path": "pg_catalog",
    "default_transaction_read_only": "on",
    "standard_conforming_strings": "on",
    "TimeZone": "UTC",
    "DateStyle": "ISO,MDY",
    "IntervalStyle": "postgres",
    "extra_float_digits": "1",
    "bytea_output": "hex",
    # Makes the server notice that a killed client has gone, and stop its query.
    "client_connection_check_interval": "250",
}
_ROLE = """
SELECT pg_catalog.current_schemas(false)::pg_catalog.text[], EXISTS (
    SELECT FROM pg_catalog.pg_roles WHERE pg_catalog.pg_has_role(session_user, oid, 'MEMBER') AND (rolsuper
        OR rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program'))
)
"""
_FETCHED_EXACTLY = ("bool", "int2", "int4", "int8", "float8", "bytea")


class _Text(str):
    """A string bound as text. Other strings take their type from where they stand, as literals do."""


def open_session(conninfo: str, rules: DataRules, *, timeout_seconds: float) -> Session:
    return Session(PostgresEngine(conninfo, timeout_seconds=timeout_seconds), rules)


class PostgresEngine:
    source_prefix = ""

    def __init__(self, conninfo: str, *, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._catalogue = Catalogue("postgres", [])
        self._types = Types()
        self._search_path = "pg_catalog"
        self._snapshot: object = None
        self._fingerprint: object = None
        self._conninfo = conninfo
        self._connect()

    def catalogue(self) -> Catalogue:
        if self._has_hung_up:
            self._connect()
        with _translated_errors():
            # While no transaction has ended, no definition can have changed.
            snapshot = self._cursor.execute("SELECT pg_current_snapshot()::text").fetchone()
            if snapshot != self._snapshot:
                fingerprint = self._cursor.execute(FINGERPRINT).fetchone()
                if fingerprint != self._fingerprint:
                    self._reload()
                self._snapshot, self._fingerprint = snapshot, fingerprint
        return self._catalogue

    def install(self, table: Visible) -> None:
        if table.restricted and table.relation.definition is not None:
            self._probe(f"SELECT FROM ({table.select}) AS probe LIMIT 0")

    def protect(self, guarded: Guarded, nested: bool) -> Lexed:
        return postgres_splice.protect(guarded, nested)

    def evaluate(self, expression: str) -> None:
        self._probe(f"SELECT {expression}")

    def run(self, query: Lexed, parameters: dict[str, Any], max_rows: int, max_bytes: int) -> dict[str, Any]:
        text, bound = bind(query, parameters, _membership)
        values = [_adapted(value) for _, value in bound]
        with _translated_errors([name for name, _ in bound]):
            while True:
                try:
                    return self._fetch(text, values, max_rows, max_bytes)
                except errors.IndeterminateDatatype as error:
                    # As in concat('%', :word), where a literal would be taken as text.
                    number = re.search(r"\$(\d+)", error.diag.message_primary or "")
                    index = int(number[1]) - 1 if number else len(values)
                    if index >= len(values) or type(values[index]) is not str:
                        raise
                    values[index] = _Text(values[index])

    def close(self) -> None:
        self._connection.close()

    def _connect(self) -> None:
        try:
            self._connection = psycopg.connect(
                self._conninfo,
                autocommit=True,
                prepare_threshold=None,
                connect_timeout=_CONNECT_SECONDS,
                client_encoding="UTF8",
                fallback_application_name="callwarden",
            )
        except psycopg.Error as error:
            reason = _without_passwords(str(error), self._conninfo)
            raise faults.source_unavailable("It cannot be reached, or refused the login.") from OSError(
                reason
            )
        self._connection.adapters.register_dumper(_Text, StrDumper)
        self._cursor, self._results = psycopg.RawCursor(self._connection), psycopg.RawCursor(self._connection)
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise
        _load_as_text(self._results.adapters, self._types)
        self._has_hung_up = False

    def _set_up(self) -> None:
        settings = _SETTINGS | {"statement_timeout": str(max(1, math.ceil(self._timeout_seconds * 1000)))}
        with _translated_errors():
            ((self._table_path, too_powerful),) = self._cursor.execute(_ROLE).fetchall()
            if too_powerful:
                message = (
                    "The source's database role is a superuser or can reach the server's files, which is "
                    "refused. Ask the operator to connect with a role that can only SELECT."
                )
                raise Failed(Fault("source_unavailable", message))
            self._cursor.execute("; ".join(f"SET {name} = '{value}'" for name, value in settings.items()))

    def _reload(self) -> None:
        with self._transaction():
            self._catalogue, self._types, self._search_path = read_catalogue(self._cursor, self._table_path)
        self._results = psycopg.RawCursor(self._connection)
        _load_as_text(self._results.adapters, self._types)

    def _probe(self, sql: str) -> None:
        with _translated_errors():
            self._fetch(sql, [], 0, 0)

    def _fetch(self, text: str, values: list[Any], max_rows: int, max_bytes: int) -> dict[str, Any]:
        """Streams, since the server runs no cursor in parallel."""
        if self._has_hung_up:
            self._connect()
        # A stream uses the extended protocol, which takes one statement. Only a query fits the brackets.
        bounded = f"SELECT * FROM ({text}\n) AS result LIMIT {max_rows + 1}"
        chunk = first_batch(max_rows) if psycopg.capabilities.has_stream_chunked() else 1
        with self._transaction(), self._stream(bounded, values, chunk) as stream:
            first = list(islice(stream, 1))
            # Without a row, the driver drops the description of the columns.
            shape = self._results.pgresult if first else self._connection.pgconn.describe_prepared(b"")
            if shape is None or shape.status == ExecStatus.FATAL_ERROR:
                raise faults.source_unavailable()
            columns = [
                ((shape.fname(n) or b"").decode(), self._types.result_name(shape.ftype(n), shape.fmod(n)))
                for n in range(shape.nfields)
            ]
            rows = chain(first, stream)
            table = encode_table(columns, lambda count: list(islice(rows, count)), max_rows, max_bytes)
            if len(table["rows"]) == max_rows:
                next(rows, None)  # Only its end is left, so there is no need to hang up.
            return table

    @contextmanager
    def _stream(self, sql: str, values: list[Any], chunk: int) -> Iterator[Iterator[Any]]:
        """Stops an unfinished query by hanging up. A cancel request takes a second connection, which a jail lacks."""
        with closing(cast(Generator[Any], self._results.stream(sql, values, size=chunk))) as stream:
            try:
                yield stream
            finally:
                if self._connection.info.transaction_status == TransactionStatus.ACTIVE:
                    self._has_hung_up = True
                    self.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            self._cursor.execute(f"BEGIN READ ONLY; SET LOCAL search_path = {self._search_path}")
            yield
        finally:
            with suppress(psycopg.OperationalError):  # A lost connection has rolled back.
                self._cursor.execute("ROLLBACK")


def _without_passwords(text: str, conninfo: str) -> str:
    """The driver's reason, fit for the operator's log."""
    try:
        parts = conninfo_to_dict(conninfo)
    except psycopg.Error:
        return "The connection string is malformed."
    for password in filter(None, map(parts.get, ("password", "sslpassword"))):
        text = text.replace(str(password), "****")
    return " ".join(text.split())


def _load_as_text(adapters: AdaptersMap, types: Types) -> None:
    as_text = adapters.get_loader(adapters.types["text"].oid, Format.TEXT)
    assert as_text is not None
    exact = {adapters.types[name].oid for name in _FETCHED_EXACTLY}
    for oid, kind in types.items():
        if oid in exact:
            continue
        if not kind.element:
            adapters.register_loader(oid, as_text)
        elif adapters.types.get(oid) is None:
            element = types.underlying(kind.element)
            register_array(TypeInfo(kind.name, element, oid, delimiter=kind.delimiter), adapters)


def _membership(items: list[Any], negated: bool, placeholder: Callable[[Any], str]) -> str:
    """A list of strings has no type of its own, so the array takes the column's, even when it is empty."""
    texts = [
        item if item is None else rf"\x{item.hex()}" if isinstance(item, bytes) else str(item)
        for item in items
    ]
    return f"{'<> ALL' if negated else '= ANY'}({placeholder(texts)})"


def _adapted(value: Any) -> Any:
    """Gives a value the type that it would have as a literal."""
    if type(value) is int:
        return Int4(value) if abs(value) < 2**31 else Int8(value) if abs(value) < 2**63 else Decimal(value)
    if type(value) is float:
        return Decimal(repr(value))
    if isinstance(value, list | tuple):
        if any(type(item) is float for item in value):  # The driver refuses a mix such as [1.5, 2].
            return [Decimal(repr(item)) if type(item) in (int, float) else item for item in value]
        return [_adapted(item) if isinstance(item, dict | list) else item for item in value]
    return Jsonb(value) if isinstance(value, dict) else value


@contextmanager
def _translated_errors(parameter_names: list[str] | None = None) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise _translate(error, parameter_names or []) from None
    except MemoryError:
        raise faults.memory_limit() from None
    except (TypeError, ValueError) as error:  # Raised by the driver for a Python value.
        raise bad_value(str(error)) from None


def _translate(error: psycopg.Error, parameter_names: list[str]) -> CallError:
    state = error.sqlstate
    if state is None:
        lost = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
        return faults.source_unavailable() if lost else bad_value(str(error))
    if fault := _FAULTS.get(state) or _FAULTS.get(state[:2]):
        return fault()
    # Only the first line: details and context can quote rows and the bodies of views.
    message = re.sub(
        r"(?<=parameter )\$(\d+)",
        lambda match: f":{dict(enumerate(parameter_names, 1)).get(int(match[1]), match[1])}",
        error.diag.message_primary or "",
    )
    if state in ("42883", "42725", "42P18", "42P08", "42804"):
        message += ". An explicit CAST may help."
    code = (
        "syntax_error" if state == "42601" else "conversion_error" if state[:2] == "22" else "invalid_query"
    )
    return faults.query_error(code, message)


_FAULTS: dict[str, Callable[[], CallError]] = {
    "25006": faults.not_a_query,
    "42501": lambda: faults.query_error("invalid_query", "its role lacks a permission that the query needs."),
    "53100": faults.spill_limit,
    "53200": faults.memory_limit,
    "53400": faults.spill_limit,
    "55P03": faults.source_busy,
    "57014": faults.time_limit,
    "40": faults.source_busy,
    **dict.fromkeys(("08", "28", "53", "57", "58", "HV", "XX"), faults.source_unavailable),
}
