"""The DuckDB engine.

The source is attached read-only under a name that nobody is told. Queries run in an empty in-memory database
that holds one view for each table the caller may read, so a bare name reaches neither an unprotected table
nor a macro of the source.
"""

import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import duckdb

from callwarden_policy.data_rules import DataRules
from callwarden_policy.errors import CallError
from callwarden_policy.sql.lexer import Lexed
from callwarden_policy.sql.text import fold, quote_name
from callwarden_sandbox.sql import faults
from callwarden_sandbox.sql.catalogue import Catalogue, Column, Relation
from callwarden_sandbox.sql.column_types import INTEGERS, ColumnType, parse_type
from callwarden_sandbox.sql.conditions import quote_text
from callwarden_sandbox.sql.encoding import encode_table
from callwarden_sandbox.sql.parameters import bad_value, bind
from callwarden_sandbox.sql.session import Session
from callwarden_sandbox.sql.visibility import Guarded, Visible

_BUSY_WAIT_SECONDS = 2.0
_FETCHED_EXACTLY = (INTEGERS - {"BIGNUM"}) | {"BOOLEAN", "DOUBLE", "VARCHAR", "JSON", "BLOB"}
_GUESSES = re.compile(r"\s*(?:Candidate (?:bindings|tables)|Did you mean)")
_VIEW_HEADER = re.compile(r'CREATE (?:"(?:[^"]|"")*+"|[^"])*? AS ')
_ENUM_LABELS = re.compile(r""""(?:[^"]|"")*"|(ENUM)\((?:'(?:[^']|'')*'|[, ])*\)""")


def open_session(
    path: str, rules: DataRules, *, memory_mb: int, threads: int, spill_dir: str, spill_mb: int
) -> Session:
    engine = DuckEngine(path, memory_mb=memory_mb, threads=threads, spill_dir=spill_dir, spill_mb=spill_mb)
    return Session(engine, rules)


class DuckEngine:
    def __init__(self, path: str, *, memory_mb: int, threads: int, spill_dir: str, spill_mb: int) -> None:
        self._source = f"source_{secrets.token_hex(8)}"
        self.source_prefix = f"{self._source}."
        self._connection = duckdb.connect(
            config={
                "threads": threads,
                "async_threads": 0,
                # The other half is for Python, the result, and what DuckDB allocates outside its limit.
                "memory_limit": f"{memory_mb // 2}MiB",
                "temp_directory": spill_dir,
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "allow_community_extensions": False,
                "allow_persistent_secrets": False,
                "python_enable_replacements": False,
            }
        )
        try:
            self._attach(path)
            # The last two come last: nothing can be attached or set after them. A small streaming buffer
            # keeps the engine from computing many rows beyond the cap.
            self._execute(
                f"SET max_temp_directory_size = '{spill_mb}MiB'; SET TimeZone = 'UTC';"
                "SET Calendar = 'gregorian'; SET lambda_syntax = 'ENABLE_SINGLE_ARROW';"
                "SET enable_progress_bar = false; SET max_streaming_buffer_size = '1MiB';"
                "SET enable_external_access = false; SET lock_configuration = true"
            )
            self._catalogue = self._read_catalogue()
        except BaseException:
            self.close()
            raise

    def catalogue(self) -> Catalogue:
        return self._catalogue

    def install(self, table: Visible) -> None:
        # A secure view keeps the caller's expressions, and the errors they raise, away from hidden rows.
        self._execute(
            f"CREATE SCHEMA IF NOT EXISTS memory.{quote_name(table.relation.schema)};"
            f"CREATE {'SECURE' if table.restricted else ''} VIEW memory.{table.relation.sql_name}"
            f" AS {table.select}"
        )

    def protect(self, guarded: Guarded, nested: bool) -> Lexed:
        return guarded.statement.lexed

    def evaluate(self, expression: str) -> None:
        self._execute(f"SELECT CAST({expression} AS VARCHAR)")

    def run(self, query: Lexed, parameters: dict[str, Any], max_rows: int, max_bytes: int) -> dict[str, Any]:
        text, bound = bind(query, parameters, _membership)
        values = [value for _, value in bound]
        with self._translated_errors():
            # The query is bound once without running, to learn which columns must be fetched as text.
            shape = self._connection.sql(self._one_select(text), params=values or None)
            types = [_type_name(str(kind)) for kind in shape.types]
            items = ", ".join(_fetched(f"#{n}", parse_type(kind)) for n, kind in enumerate(types, 1))
            wrapped = self._one_select(f"SELECT {items} FROM ({text}\n)")
            try:
                fetch = self._connection.execute(wrapped, values).fetchmany
                return encode_table(list(zip(shape.columns, types, strict=True)), fetch, max_rows, max_bytes)
            finally:
                self._connection.abort()

    def close(self) -> None:
        self._connection.close()

    def _one_select(self, text: str) -> duckdb.Statement:
        statements = self._connection.extract_statements(text)
        kinds = [statement.type for statement in statements]
        # A PIVOT that must find its values first expands into several statements. So do some writes,
        # but those cannot stand in a FROM clause.
        if kinds == [duckdb.StatementType.MULTI]:
            statements = self._connection.extract_statements(f"FROM ({text}\n)")
        elif kinds != [duckdb.StatementType.SELECT]:
            raise faults.not_a_query()
        if len(statements) != 1:
            raise faults.not_a_query()
        return statements[0]

    def _execute(self, sql: str) -> list[tuple[Any, ...]]:
        with self._translated_errors():
            return self._connection.execute(sql).fetchall()

    def _attach(self, path: str) -> None:
        deadline = time.monotonic() + _BUSY_WAIT_SECONDS
        while True:
            try:
                self._connection.execute(
                    f"ATTACH {quote_text(path)} AS {self._source} (TYPE duckdb, READ_ONLY)"
                )
                return
            except duckdb.Error as error:
                if "lock on file" not in str(error):
                    raise faults.source_unavailable() from error
                if time.monotonic() > deadline:
                    raise faults.source_busy() from error
            time.sleep(0.05)

    def _read_catalogue(self) -> Catalogue:
        ours = f"WHERE database_name = '{self._source}' AND NOT internal"
        types: set[tuple[str, ...]] = set()
        for (name,) in self._execute(f"SELECT type_name FROM duckdb_types() {ours} AND schema_name = 'main'"):
            self._execute(f"CREATE TYPE {quote_name(name)} AS {self._source}.main.{quote_name(name)}")
            types |= {(fold(name),), ("main", fold(name))}
        catalogue = Catalogue("duckdb", ["main"], types)
        relations = {}
        for oid, schema, name, comment, sql in self._execute(
            f"SELECT table_oid, schema_name, table_name, comment, NULL FROM duckdb_tables() {ours} UNION ALL "
            f"SELECT view_oid, schema_name, view_name, comment, sql FROM duckdb_views() {ours} ORDER BY 2, 3"
        ):
            relation = relations[oid] = catalogue.add(schema, name, comment)
            if sql is not None:
                relation.definition = _VIEW_HEADER.sub("", sql, count=1)
                relation.definition_path = [schema, "main"]
        for oid, name, kind, comment, formula in self._execute(
            "SELECT table_oid, column_name, data_type, comment, generation_expression "
            f"FROM duckdb_columns() {ours} ORDER BY column_index"
        ):
            relations[oid].columns.append(Column(name, _type_name(kind), kind, comment, formula))
        for relation in relations.values():
            if relation.definition is not None:
                self._rebind(relation)
        return catalogue

    def _rebind(self, view: Relation) -> None:
        """A view's stored columns go stale when a table changes, and a mask would then hit the wrong one."""
        comments = {column.name: column.comment for column in view.columns}
        with suppress(duckdb.Error):  # A broken view fails again in `install`, which hides it.
            shape = self._connection.sql(f"FROM {self.source_prefix}{view.sql_name}")
            view.columns = [
                Column(name, _type_name(str(kind)), str(kind), comments.get(name))
                for name, kind in zip(shape.columns, shape.types, strict=True)
            ]

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            raise _translate(error, self._source) from None
        except MemoryError:
            raise faults.memory_limit() from None
        except (TypeError, ValueError, OverflowError) as error:  # Raised by the driver for a Python value.
            raise bad_value(str(error)) from None


def _membership(items: list[Any], negated: bool, placeholder: Callable[[Any], str]) -> str:
    """One placeholder for each item: a bound list would not convert its strings to dates or UUIDs."""
    return (
        f"{'NOT IN' if negated else 'IN'} ({', '.join(map(placeholder, items)) or 'SELECT NULL WHERE FALSE'})"
    )


def _type_name(engine_name: str) -> str:
    """An enum's labels are left out: there can be thousands, and they can come from hidden rows."""
    return (
        _ENUM_LABELS.sub(lambda match: match[1] or match[0], engine_name)
        if "ENUM" in engine_name
        else engine_name
    )


def _fetched(column: str, kind: ColumnType) -> str:
    if kind.name == "VARIANT":
        return f"CASE WHEN {column} IS NOT NULL THEN CAST({column} AS JSON) END"
    return column if kind.name in _FETCHED_EXACTLY else f"CAST({column} AS {_fetch_type(kind)})"


def _fetch_type(kind: ColumnType) -> str:
    """The same shape, with text in place of every type that the driver would alter."""
    children = [_fetch_type(child) for child in kind.children]
    if kind.name == "LIST":
        return f"{children[0]}[]"
    if kind.name == "STRUCT":
        children = [f"{quote_name(name)} {child}" for name, child in zip(kind.fields, children, strict=True)]
    if children:
        return f"{kind.name}({', '.join(children)})"
    return kind.name if kind.name in _FETCHED_EXACTLY else "JSON" if kind.name == "VARIANT" else "VARCHAR"


def _translate(error: duckdb.Error, source: str) -> CallError:
    text = str(error)
    if isinstance(error, duckdb.OutOfMemoryException):
        return faults.spill_limit() if "max_temp_directory_size" in text else faults.memory_limit()
    if isinstance(error, duckdb.IOException):
        return faults.spill_limit() if "No space left" in text else faults.source_unavailable()
    if isinstance(error, duckdb.FatalException | duckdb.InternalException | duckdb.ConnectionException):
        return faults.source_unavailable("The engine failed on this query.")
    if isinstance(error, duckdb.PermissionException):
        return faults.not_a_query()
    # The quoted line may be a view's, with rule values, and the catalogue's guesses include hidden tables.
    message = text.partition("\n\nLINE ")[0]
    if isinstance(error, duckdb.BinderException):  # Its guesses include columns that policy denies.
        message = _GUESSES.split(message)[0]
    if isinstance(error, duckdb.CatalogException):
        message = message.partition("\n")[0]
    message = message.replace(f"{source}.", "").replace(source, "source")
    if isinstance(error, duckdb.ParserException):
        return faults.query_error("syntax_error", message)
    converts = isinstance(error, duckdb.ConversionException | duckdb.OutOfRangeException)
    return faults.query_error("conversion_error" if converts else "invalid_query", message)
