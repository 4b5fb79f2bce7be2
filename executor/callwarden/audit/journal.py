"""Writes state and its audit records in one transaction."""

import contextlib
from collections.abc import Iterator

from sqlalchemy import bindparam, insert, select

from callwarden.audit.record import GENESIS, Record
from callwarden.store.connection import Tenants
from callwarden.store.store import Store
from callwarden.store.tables import audit

_APPEND = insert(audit).values(
    {column.name: bindparam(column.name) for column in audit.c if column.name != "id"}
)
_HEAD = (
    select(audit.c.seq, audit.c.hash)
    .where(audit.c.tenant == bindparam("tenant"), audit.c.writer == bindparam("writer"))
    .order_by(audit.c.seq.desc())
    .limit(1)
)


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.connection, self.sealer = store.writing, store.sealer
        self.execute = store.writing.execute
        self._heads: dict[str, tuple[int, str]] = {}

    @contextlib.contextmanager
    def transaction(self, *, wait: bool = True, keep: bool = True, tenants: Tenants = None) -> Iterator[None]:
        try:
            with self._store.writing.transaction(wait=wait, keep=keep, tenants=tenants):
                yield
        except BaseException:
            self._heads.clear()
            raise
        if not keep:
            self._heads.clear()

    def append(self, record: Record) -> None:
        head = self._heads.get(record.tenant)
        if head is None:
            last = self._store.writing.one(_HEAD, tenant=record.tenant, writer=self._store.writer)
            head = (last["seq"], last["hash"]) if last else (0, GENESIS)
        row = record.row(self._store.writer, head[0] + 1, head[1])
        self.connection.append(_APPEND, **row)
        self._heads[record.tenant] = (row["seq"], row["hash"])
        if record.aside:
            self.append(record.aside)
