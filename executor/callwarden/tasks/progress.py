"""Stores what tools report, a few times a second. Of quicker reports the latest is kept."""

import asyncio
import contextlib

from callwarden.audit.committer import Committer, NotRecorded
from callwarden.audit.journal import Journal
from callwarden.pipeline.call import Call
from callwarden.pipeline.progress import Progress
from callwarden.store.store import Store
from callwarden.tasks import book, events, rows
from callwarden.tasks.events import Bell

INTERVAL_SECONDS = 0.2


class Reports:
    def __init__(self, store: Store, committer: Committer, bell: Bell) -> None:
        self._store, self._committer, self._bell = store, committer, bell
        self._cooling: dict[tuple[str, str], Progress | None] = {}
        """By task and call. A task's own reports have no call, and a tool's have no task yet."""

    def from_tool(self, call: Call, progress: Progress) -> None:
        if call.committed:
            self.take("", call.id, progress)

    def take(self, task_id: str, call_id: str, progress: Progress) -> None:
        source = (task_id, call_id)
        is_cooling, self._cooling[source] = source in self._cooling, progress
        if not is_cooling:
            self.flush(*source)
            asyncio.get_running_loop().call_later(INTERVAL_SECONDS, self._cool, source)

    def flush(self, task_id: str, call_id: str) -> None:
        if not (progress := self._cooling.get((task_id, call_id))):
            return
        self._cooling[task_id, call_id] = None
        if task_id:
            self._write(task_id, "", "", progress)
        else:
            for step in self._store.reading.execute(rows.STEPS_OF_CALL, call_id=call_id).fetchall():
                if step["is_open"]:
                    self._write(step["task_id"], step["name"], call_id, progress)

    def _cool(self, source: tuple[str, str]) -> None:
        if progress := self._cooling.pop(source):
            self.take(*source, progress)

    def _write(self, task_id: str, step: str, call_id: str, progress: Progress) -> None:
        def write(journal: Journal) -> None:
            if rows.is_cancelled(journal.connection, task_id):  # It may have been erased.
                return
            if step:
                book.note_step(journal, task_id, step, status="running")
            events.append(journal, task_id, progress=progress, reported_by=call_id)

        def written(commit: asyncio.Future[None]) -> None:
            with contextlib.suppress(NotRecorded):
                commit.result()
                self._bell.ring(task_id)

        self._committer.commit(write).add_done_callback(written)
