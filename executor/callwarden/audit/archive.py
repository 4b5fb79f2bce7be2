"""Blocking reads of the audit. It checks no rights and records nothing: `AuditReader` does."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from callwarden.audit.index import Index
from callwarden.audit.query import Filters
from callwarden.audit.search import record_or_stub
from callwarden.audit.veil import veiled
from callwarden.store.database import Row, Unreachable
from callwarden_policy.errors import SetupError

BATCH = 200
_BATCH_BYTES = 1_000_000


class Batch(NamedTuple):
    rows: list[Row]
    position: int
    """Where the next batch goes on from."""
    more: bool


class Archive:
    def __init__(self, index: Index, *, veil: bool = False) -> None:
        """With `veil`, records are as their tenant may see them."""
        self.index, self._veil = index, veil

    def older(self, filters: Filters, before: int | None, limit: int = BATCH) -> Batch:
        """Newest first."""
        high = self.index.last if before is None else before - 1
        return self._batch(
            filters, self.index.find(filters, 0, high, limit + 1, newest=True, veil=self._veil), limit, 0
        )

    def newer(self, filters: Filters, after: int, limit: int = BATCH) -> Batch:
        """Oldest first."""
        high = self.index.last
        found = self.index.find(filters, after + 1, high, limit + 1, newest=False, veil=self._veil)
        return self._batch(filters, found, limit, high)

    def batches(self, filters: Filters, position: int = 0) -> Iterator[Batch]:
        """Every match, oldest first, up to the moment when the last batch is read."""
        while True:
            while self.index.advance():
                pass
            yield (batch := self.newer(filters, position))
            position = batch.position
            if not batch.more:
                return

    def records(self, batch: Batch) -> list[dict[str, Any]]:
        records = map(record_or_stub, batch.rows)
        return list(map(veiled, records) if self._veil else records)

    def _batch(self, filters: Filters, found: list[int], limit: int, end: int) -> Batch:
        rows, size = list[Row](), 0
        stored = self.index.rows(found[:limit])
        for count in range(len(found)):
            if count == limit or size > _BATCH_BYTES:
                return Batch(rows, found[count - 1], True)
            # The tenant is checked on the record itself, whatever the index says.
            if (row := next(stored)) and filters.tenant in (None, row["tenant"]):
                rows.append(row)
                size += len(row["envelope"]) + len(row["details"])
        return Batch(rows, end, False)


@contextlib.contextmanager
def opened(state: Path, *, veil: bool = False) -> Iterator[Archive]:
    try:
        with contextlib.closing(Index(state)) as index:
            yield Archive(index, veil=veil)
    except Unreachable:
        raise
    except sqlite3.Error as error:
        raise SetupError(
            f"The audit cannot be searched: {error}. If it lasts, delete search.db* in {state.name}/."
        ) from error
