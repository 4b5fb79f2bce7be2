"""Where the audit is in PostgreSQL, a batch of it is copied beside the index, for the index's SQL to read."""

import contextlib
import sqlite3

from pydantic_core import from_json
from sqlalchemy import bindparam, select

from callwarden.audit.record import UNREADABLE
from callwarden.store.database import Connection
from callwarden.store.tables import audit

_COLUMNS = [column for column in audit.c if column.name != "details"]
_SCHEMA = f"""
    ATTACH ':memory:' AS state;
    CREATE TABLE state.audit (id INTEGER PRIMARY KEY, {", ".join(column.name for column in _COLUMNS[1:])});
    CREATE INDEX state.chains ON audit (tenant, writer, seq);
"""
_PUT = f"INSERT OR IGNORE INTO state.audit VALUES ({', '.join('?' * len(_COLUMNS))})"
_BETWEEN = select(*_COLUMNS).where(audit.c.id > bindparam("after"), audit.c.id <= bindparam("last"))
_ERASED = select(*_COLUMNS).where(
    audit.c.tenant == bindparam("tenant"),
    audit.c.writer == bindparam("writer"),
    audit.c.seq == bindparam("seq"),
)


class Stage:
    def __init__(self, index: sqlite3.Connection, source: Connection) -> None:
        self._index, self._source = index, source
        index.executescript(_SCHEMA)

    def fill(self, after: int, last: int) -> None:
        self.clear()
        self._index.executemany(_PUT, self._source.execute(_BETWEEN, after=after, last=last))

    def add_erased(self) -> None:
        """The records that this batch's erasures name, as they are now."""
        for (text,) in self._index.execute(
            "SELECT envelope FROM state.audit WHERE kind = 'erasure'"
        ).fetchall():
            with contextlib.suppress(*UNREADABLE):
                envelope = from_json(text)
                for part in envelope.get("erases", ()):
                    chain = {"tenant": envelope["tenant"], "writer": part["writer"]}
                    for seq in part["records"]:
                        self._index.executemany(_PUT, self._source.execute(_ERASED, seq=seq, **chain))

    def clear(self) -> None:
        self._index.execute("DELETE FROM state.audit")
