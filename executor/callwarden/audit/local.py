"""The audit for whoever has the workspace's files, and so every tenant. Its methods are the client's."""

import contextlib
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from callwarden.audit import counts, export
from callwarden.audit.archive import BATCH, Archive, opened
from callwarden.audit.checkpoints import public_pem
from callwarden.audit.journal import Journal
from callwarden.audit.query import Filters, moment, reading_record
from callwarden.audit.record import SERVICE_TENANT
from callwarden.audit.story import story_of
from callwarden.store.database import reading
from callwarden.store.store import Store, sealer_of
from callwarden_policy.errors import SetupError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25

type Progress = Callable[[str, int], contextlib.AbstractContextManager[Callable[[int], None]]]
"""Takes a label and a length, and gives a function that is told each position."""


class LocalAudit:
    def __init__(self, state: Path, user: str, progress: Progress) -> None:
        self.state, self._user, self._progress = state, user, progress

    def search_audit(self, limit: int = 50, **given: str) -> list[dict[str, Any]]:
        filters = Filters(**given).checked()
        with self._opened() as archive:
            found = _newest(archive, filters, limit, archive.index.last)
        self._record("search", filters, records=len(found))
        return found

    def follow_audit(self, limit: int = 0, **given: str) -> Iterator[dict[str, Any]]:
        filters = Filters(**given).checked()
        with self._opened() as archive:
            self._record("follow", filters)
            yield from _newest(archive, filters, limit, position := archive.index.last)
            while True:
                for batch in archive.batches(filters, position):
                    yield from archive.records(batch)
                    position = batch.position
                time.sleep(_POLL_SECONDS)

    def call_story(self, call_id: str) -> dict[str, Any]:
        if not (records := self.search_audit(100_000, call_id=call_id)):
            raise SetupError(f"The audit has no call {call_id!r}.")
        return story_of(records)

    def count_calls(self, since: str, until: str = "", *, step: str = "", tenant: str = "") -> dict[str, Any]:
        filters = Filters(tenant or None, since=since, until=until or moment("0s")).checked()
        with self._opened() as archive:
            found = counts.read(
                archive.index.execute, filters.tenant, filters.since or "", filters.until or "", step
            )
        self._record("counts", filters)
        return found

    def export_audit(self, format: str = "jsonl", **given: str) -> Iterator[bytes]:
        filters = Filters(**given).checked()
        with self._opened() as archive:
            last = archive.index.last
            if filters.tenant and not archive.older(Filters(filters.tenant), None, 1).rows:
                raise SetupError(f"The audit has no tenant {filters.tenant!r}.")
        self._record("export", filters, form=format)
        with self._progress("Exporting", last) as reach:
            for text, position in export.export(self.state, filters, format, self.signing_key):
                yield text
                reach(position)

    def audit_public_key(self) -> str:
        return public_pem(self.signing_key)

    @property
    def signing_key(self) -> Ed25519PrivateKey:
        with reading(self.state):
            return sealer_of(self.state).signing_key

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Archive]:
        with opened(self.state) as archive:
            if archive.index.advance():
                with self._progress("Indexing", archive.index.newest) as reach:
                    while archive.index.advance():
                        reach(archive.index.last)
            yield archive

    def _record(self, action: str, filters: Filters, **facts: Any) -> None:
        """This user could open the file anyway, so a backup or a full disk can still be read."""
        try:
            with (
                contextlib.closing(Store(self.state, "cli")) as store,
                (journal := Journal(store)).transaction(),
            ):
                journal.append(
                    reading_record(
                        store.sealer, SERVICE_TENANT, action, filters, {"operator": self._user}, **facts
                    )
                )
        except (SetupError, OSError, sqlite3.Error) as error:
            log.warning("This read could not be recorded: %s", error)


def _newest(archive: Archive, filters: Filters, limit: int, last: int) -> list[dict[str, Any]]:
    found, before = list[dict[str, Any]](), last + 1
    while before and len(found) < limit:
        batch = archive.older(filters, before, min(limit - len(found), 5 * BATCH))
        found += archive.records(batch)
        before = batch.position
    return found[::-1]
