"""Outputs of read tools, bounded in bytes. It is asked only after policy has allowed the call."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple

from cachetools import TLRUCache
from sqlalchemy import bindparam, select
from sqlalchemy.dialects.sqlite import insert

from callwarden.data.reader import Table, Touched
from callwarden.store.database import Connection
from callwarden.store.tables import generations

_ENTRY_BYTES = 1000
_GENERATION = select(generations.c.number).where(generations.c.tenant == bindparam("tenant"))
_NEXT_GENERATION = (
    insert(generations)
    .values(tenant=bindparam("tenant"), number=1)
    .on_conflict_do_update(index_elements=["tenant"], set_={"number": generations.c.number + 1})
)


def clear_on_every_node(connection: Connection, tenant: str) -> None:
    """In the transactions that start and end a call with side effects."""
    if connection.is_shared:
        connection.execute(_NEXT_GENERATION, tenant=tenant)


class Entry(NamedTuple):
    output: bytes | Table
    touched: list[Touched]
    """What the tool read through ctx.query, which policy must allow again for a hit."""
    made_at: float
    seconds: float


def _size(entry: Entry) -> int:
    text = entry.output.text if isinstance(entry.output, Table) else entry.output
    return len(text) + _ENTRY_BYTES * (1 + len(entry.touched))


class Cache:
    def __init__(self, size: int, connection: Connection | None = None) -> None:
        self._shared = connection if connection and connection.is_shared else None
        self._entries: TLRUCache[tuple[str, int, Hashable], Entry] = TLRUCache(
            size, lambda _, entry, __: entry.made_at + entry.seconds, time.monotonic, _size
        )
        self._making: dict[Hashable, asyncio.Event] = {}
        self._generations: Counter[str] = Counter()

    def clear(self, tenant: str) -> None:
        """Also disowns what is being made: it may have been read before the change."""
        self._generations[tenant] += 1

    def forget(self, tenant: str) -> None:
        """For an erasure, where it is not enough that the entries are never given out."""
        self.clear(tenant)
        self._entries.expire()
        for key in [key for key in self._entries if key[0] == tenant]:
            self._entries.pop(key, None)

    async def get(
        self, tenant: str, key: Hashable, make: Callable[[], Awaitable[Entry]]
    ) -> tuple[Entry, bool]:
        """The entry, and whether another call made it. Identical calls at once wait for the first."""
        if self._shared and (elsewhere := self._shared.one(_GENERATION, tenant=tenant)):
            key = elsewhere[0], key
        key = (tenant, self._generations[tenant], key)
        if making := self._making.get(key):
            await making.wait()  # If that one fails or is cancelled, each waiter tries for itself.
        if entry := self._entries.get(key):
            return entry, True
        made = self._making.setdefault(key, asyncio.Event())
        try:
            entry = await make()
            if entry.seconds and _size(entry) <= self._entries.maxsize / 4:
                self._entries[key] = entry
            return entry, False
        finally:
            made.set()
            self._making.pop(key, None)
