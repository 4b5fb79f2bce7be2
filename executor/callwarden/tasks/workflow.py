"""The workflow of every task: do the kind's work, end the task, send its notice."""

import logging
import sqlite3
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from callwarden.audit.journal import Journal
from callwarden.durable.engine import Engine
from callwarden.pipeline.result import UNKNOWN, Result
from callwarden.tasks import book, rows
from callwarden.tasks.book import Outcome
from callwarden.tasks.job import Job, Kind
from callwarden.tasks.links import Links
from callwarden.tasks.steps import Steps
from callwarden_policy.errors import CallError, Fault
from callwarden_policy.opa.client import PolicyError

log = logging.getLogger(__name__)

PASSING = (sqlite3.Error, PolicyError)
"""The workflow starts again after these. Any other error ends its task."""
_ERASED = Fault("erased", "The task's values were erased before it ended.")
_INTERNAL = Fault(
    "internal_error", "The service failed. Tell the operator, who will find the task's id in the log."
)


@dataclass
class Workflow:
    engine: Engine
    steps: Steps
    kinds: Mapping[str, Kind]
    links: Links

    async def run(self, task_id: str) -> None:
        store, write = self.steps.store, partial(self.steps.book.write, task_id)
        task = rows.by_id(store.reading, task_id)
        if task is None or task["expires_at"]:
            return
        request = rows.request_of(store.reading, store.sealer, task_id)
        job = Job(task, request, self.engine, self.steps) if request else None
        channel = request and request["notify"]
        ending: Outcome | Result | None = None
        if task["status"] in rows.OPEN:
            ending = await self._work(job, task["kind"]) if job else _failure("cancelled", _ERASED)
            await self.steps.abandon(task_id)
            self.steps.reports.flush(task_id, "")
            steps = store.reading.execute(rows.STEPS, id=task_id).fetchall()
            is_in_doubt = any(step["status"] == "unknown" for step in steps)
            if is_in_doubt and isinstance(ending, Result) and ending.faults in ((_ERASED,), (_INTERNAL,)):
                ending.end("unknown", *ending.faults, UNKNOWN)

        def finish(journal: Journal, is_last: bool) -> None:
            if ending:
                book.end(journal, task_id, ending)
            if is_last:
                book.retire(journal, task_id, self.steps.pipeline.reloader.catalogue.settings)

        if job and channel:
            await write(partial(finish, is_last=False))
            await self.engine.step("notice", partial(self.links.send, job, channel))
        await write(partial(finish, is_last=True), large=isinstance(ending, Result))

    async def _work(self, job: Job, kind: str) -> Outcome | Result:
        try:
            return await self.kinds[kind](job)
        except PASSING:
            raise
        except CallError as error:
            return Result("").end_with(error)
        except Exception as error:  # Its message could quote an argument, so only the place is logged.
            places = "".join(traceback.format_tb(error.__traceback__))
            log.error("Task %s failed with %s:\n%s", job.id, type(error).__name__, places)
            return _failure("failed", _INTERNAL)


def _failure(status: str, fault: Fault) -> Result:
    return Result("").end(status, fault)
