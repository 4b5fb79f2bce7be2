"""The audit as one caller may read it. Every read is recorded before anything is given out."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from cachetools import TTLCache
from cryptography.exceptions import InvalidTag

from callwarden.audit import checkpoints, counts, export
from callwarden.audit.archive import BATCH, Archive, opened
from callwarden.audit.committer import Committer
from callwarden.audit.query import BadQuery, Filters, moment, reading_record
from callwarden.audit.record import SERVICE_TENANT
from callwarden.audit.search import newest_id
from callwarden.audit.story import story_of
from callwarden.budgets.switches import disabled_tools
from callwarden.identity.caller import Caller
from callwarden.store.store import Store
from callwarden_policy.errors import Denied

MAX_PAGE = 1000
_READERS = {"auditor", "admin", "operator"}
_POLL_SECONDS = 0.25
_SAME_COUNTS_SECONDS = 300
_THREADS = ThreadPoolExecutor(2, "audit")
"""Few, and apart from the default pool, so that readers cannot crowd out calls."""


class MayNotRead(Exception):
    pass


@dataclass(frozen=True)
class Page:
    records: list[dict[str, Any]]
    next_page_token: str
    """Empty on the last page."""
    position: str
    """For `follow`, which then gives the records that came after this page was read."""


class AuditReader:
    """Results are plain data. Methods raise MayNotRead, BadQuery, or NotRecorded if the read cannot be recorded."""

    def __init__(self, store: Store, committer: Committer) -> None:
        self._store, self._committer = store, committer
        self._counted: TTLCache[Any, bool] = TTLCache(1000, _SAME_COUNTS_SECONDS)

    def may_read(self, caller: Caller) -> bool:
        try:
            disabled_tools(self._store.reading, caller)
        except Denied:
            return False
        return caller.end_user is None and not _READERS.isdisjoint(caller.roles)

    async def page(
        self, caller: Caller, filters: Filters, size: int = 50, token: str = "", *, oldest_first: bool = False
    ) -> Page:
        """Newest first, by default. A page of large records is shorter than `size`, and says that more follow."""
        filters, start = (
            await self._admit(caller, "search", filters),
            self._position(token) if token else None,
        )
        if not 0 < size <= MAX_PAGE:
            raise BadQuery(f"A page has 1 to {MAX_PAGE} records.")

        def read(archive: Archive) -> Page:
            last = archive.index.last
            batch = (
                archive.newer(filters, start or 0, size)
                if oldest_first
                else archive.older(filters, start or last + 1, size)
            )
            following = self._token(batch.position) if batch.more else ""
            return Page(
                archive.records(batch), following, self._token(batch.position if oldest_first else last)
            )

        page = await self._read(caller, read)
        await self._record(caller, "search", filters, records=len(page.records))
        return page

    async def run(self, caller: Caller, run_id: str, token: str = "", tenant: str | None = None) -> Page:
        """A run's records, oldest first. An operator names the tenant, since two may use the same run id."""
        return await self.page(caller, Filters(tenant, run_id=run_id), MAX_PAGE, token, oldest_first=True)

    async def story(self, caller: Caller, call_id: str) -> dict[str, Any] | None:
        """None for another tenant's call, as for one that does not exist."""
        filters = await self._admit(caller, "story", Filters(call_id=call_id))

        def read(archive: Archive) -> dict[str, Any] | None:
            records = [record for batch in archive.batches(filters) for record in archive.records(batch)]
            return story_of(records) if records else None

        story = await self._read(caller, read)
        await self._record(caller, "story", filters, records=len(story["records"]) if story else 0)
        return story

    async def counts(
        self, caller: Caller, since: str = "24h", until: str = "", step: str = "", tenant: str | None = None
    ) -> dict[str, Any]:
        """Calls, denials, limits hit and latency, for each minute, hour or day and in total."""
        filters = await self._admit(
            caller, "counts", Filters(tenant, since=since or "24h", until=until or moment("0s"))
        )
        period = filters.since or "", filters.until or ""
        found = await self._read(
            caller, lambda archive: counts.read(archive.index.execute, filters.tenant, *period, step)
        )
        if (
            asked := (caller.key, since, until, tenant)
        ) not in self._counted:  # A dashboard asks again and again.
            await self._record(caller, "counts", filters)
            self._counted[asked] = True
        return found

    async def follow(
        self, caller_now: Callable[[], Awaitable[Caller]], filters: Filters, position: str = ""
    ) -> AsyncIterator[Page]:
        """An empty page at once, then new records, oldest first. The caller's rights are checked for each page."""
        caller = await caller_now()
        filters = await self._admit(caller, "follow", filters)
        await self._record(caller, "follow", filters)
        after = (
            self._position(position)
            if position
            else await self._read(caller, lambda archive: archive.index.last)
        )
        yield Page([], "", self._token(after))

        def read(archive: Archive) -> tuple[list[dict[str, Any]], int]:
            batch = archive.newer(filters, after)
            return archive.records(batch), batch.position

        while True:
            await self._admit(caller := await caller_now(), "follow", filters)
            records: list[dict[str, Any]] = []
            if newest_id(self._store.reading) > after:
                records, after = await self._read(caller, read)
            if records:
                yield Page(records, "", self._token(after))
            if len(records) < BATCH:
                await asyncio.sleep(_POLL_SECONDS)

    async def export(self, caller: Caller, filters: Filters, form: str = "jsonl") -> AsyncIterator[bytes]:
        filters = await self._admit(caller, "export", filters)
        export.check_format(form)
        await self._record(caller, "export", filters, form=form)
        await self._read(caller, lambda archive: None)
        chunks = export.export(self._store.state, filters, form, self._store.sealer.signing_key)
        while chunk := await _in_thread(lambda: next(chunks, None)):
            yield chunk[0]

    async def checkpoint(self, caller: Caller, tenant: str | None = None) -> dict[str, Any]:
        filters = await self._admit(caller, "checkpoint", Filters(tenant))
        await self._record(caller, "checkpoint", filters)
        heads = await _in_thread(lambda: checkpoints.read_current(self._store.state, filters.tenant))
        return heads.signed(self._store.sealer.signing_key).document

    @property
    def public_key(self) -> str:
        return checkpoints.public_pem(self._store.sealer.signing_key)

    async def _admit(self, caller: Caller, action: str, filters: Filters) -> Filters:
        filters = filters.checked()
        if not self.may_read(caller):
            refusal = "Reading the audit takes your own credential, with the role auditor, admin or operator."
        elif caller.is_operator:
            return filters
        elif filters.tenant in (None, caller.tenant):
            return replace(filters, tenant=caller.tenant)
        else:
            refusal = "You may read only your own tenant's audit."
        await self._record(caller, action, filters, status="denied")
        raise MayNotRead(refusal)

    async def _record(self, caller: Caller, action: str, filters: Filters, **facts: Any) -> None:
        # What an operator asks may name any tenant, so it stays out of the chains that auditors read.
        tenant = SERVICE_TENANT if caller.is_operator and filters.tenant != caller.tenant else caller.tenant
        who = {"caller": caller.facts, "credential": caller.reference}
        await self._committer.record(
            reading_record(self._store.sealer, tenant, action, filters, who, **facts)
        )

    async def _read[T](self, caller: Caller, read: Callable[[Archive], T]) -> T:
        """Brings the index up to date first, a batch at a time, so that a cancelled read ends soon."""

        def attempt() -> list[T]:
            with opened(self._store.state, veil=not caller.is_operator) as archive:
                return [] if archive.index.advance() else [read(archive)]

        while not (result := await _in_thread(attempt)):
            pass
        return result[0]

    def _token(self, position: int) -> str:
        """Sealed, since a position would tell how many records other tenants have."""
        return base64.urlsafe_b64encode(self._store.sealer.seal(position.to_bytes(8), "audit/page")).decode()

    def _position(self, token: str) -> int:
        with contextlib.suppress(ValueError, InvalidTag):
            return int.from_bytes(self._store.sealer.unseal(base64.urlsafe_b64decode(token), "audit/page"))
        raise BadQuery("The page token is not one that this service gave.")


def _in_thread[T](work: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(_THREADS, work)
