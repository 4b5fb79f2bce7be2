"""The service's health, and the chores that no call waits for."""

import contextlib
import time
from typing import Any

from callwarden.audit.chores import Chores
from callwarden.audit.committer import NotRecorded
from callwarden.audit.journal import Journal
from callwarden.audit.record import SERVICE_TENANT, Record
from callwarden.budgets import shared_pace, usage
from callwarden.core import Core
from callwarden.pipeline import artifacts
from callwarden.pipeline.sweeps import sweep
from callwarden.store.database import Unreachable
from callwarden.workbench import revisions

_TIDY_SECONDS = 600


def _forget_old_counts(journal: Journal) -> None:
    usage.purge(journal.connection)
    shared_pace.forget_idle(journal.connection)


class Upkeep:
    def __init__(self, core: Core) -> None:
        pipeline = core.pipeline
        self._store, self._committer, self._policy = core.store, core.committer, core.policy
        self._pipeline, self._resumer = pipeline, core.resumer
        self._audit_chores = Chores(core)
        self._recorded_revision = ""
        self._tidied_at = time.monotonic()
        gauge = pipeline.metrics.gauge
        gauge("ready", "Whether calls can be served.", lambda: self.health()["ready"])
        gauge("problems", "Faults in the workspace's files.", lambda: len(pipeline.reloader.problems))
        gauge("running_calls", "Calls in the pipeline.", lambda: pipeline.admission.running)
        gauge("queued_calls", "Calls that wait for their turn.", lambda: pipeline.admission.queued)

    def health(self) -> dict[str, Any]:
        reloader, upstreams = self._pipeline.reloader, self._pipeline.runner.upstreams
        outages = [
            each
            for each in (
                self._policy.outage,
                self._store.outage or self._committer.outage,
                self._pipeline.release.stopping and "stopping",
            )
            if each
        ]
        problems = [*reloader.problems, *upstreams.problems(), *self._audit_chores.problems.values()]
        return {
            "status": "unavailable" if outages else "degraded" if problems else "ok",
            "ready": not outages,
            "policy_revision": self._policy.revision,
            "loaded_at": reloader.loaded_at,
            "tools": len(reloader.catalogue.tools),
            "problems": outages + problems,
            "warnings": reloader.warnings + upstreams.warnings(),
        }

    async def tend(self) -> None:
        pipeline, committer = self._pipeline, self._committer
        pipeline.metrics.flush()
        with contextlib.suppress(
            NotRecorded, Unreachable
        ):  # Health shows it, and the chores stay to be done.
            if committer.outage:  # Without this, a service that gets no calls would never be ready again.
                await committer.record(
                    Record(SERVICE_TENANT, "audit_resumed", {}, {"outage": committer.outage})
                )
            await sweep(
                self._store,
                committer,
                pipeline.ledger,
                pipeline.metrics,
                pipeline.reloader.catalogue.settings.result_hours,
            )
            self._resumer.resume_approved()
            await self._record_events()
            if self._store.leads() and artifacts.any_expired(self._store):
                await committer.commit(artifacts.remove_expired, large=True)
            if time.monotonic() - self._tidied_at > _TIDY_SECONDS:
                self._tidied_at = time.monotonic()
                pipeline.gate.throttle.forget_idle()
                await committer.commit(_forget_old_counts, large=True)
        with contextlib.suppress(NotRecorded, Unreachable):
            await self._audit_chores.tend(stopping=pipeline.release.stopping)

    async def _record_events(self) -> None:
        if (revision := self._policy.revision) != self._recorded_revision:
            revisions.share(self._store.state, self._store.reading, revision)
            await self._committer.record(Record(SERVICE_TENANT, "policy_loaded", {"revision": revision}, {}))
            self._recorded_revision = revision
        # One record for many refusals, so that overload does not add to itself.
        refused = self._pipeline.admission.refused
        for tenant, count in (+refused).items():
            await self._committer.record(Record(tenant, "overload", {"status": "denied", "calls": count}, {}))
            refused[tenant] -= count
