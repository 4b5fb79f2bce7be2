"""Judges live calls by a draft after they have ended, and records where it differs. It enforces nothing."""

import asyncio
import contextlib
import logging
import time
from collections import Counter, defaultdict

from callwarden.audit.committer import NotRecorded
from callwarden.audit.journal import Journal
from callwarden.audit.record import SERVICE_TENANT, Record
from callwarden.core import Core
from callwarden.pipeline.call import Call
from callwarden.registry.reloader import named_in_rules
from callwarden.store.tables import now
from callwarden.workbench import revisions
from callwarden.workbench.cases import ERROR, Case, Gap, Verdict
from callwarden.workbench.comparison import Comparison, Finding
from callwarden.workbench.replay import batches
from callwarden.workbench.shadow_report import DIFFERENCE, TALLY, UNCHANGED
from callwarden_policy.errors import SetupError
from callwarden_policy.opa.bundle import Bundle
from callwarden_policy.opa.draft import Draft

log = logging.getLogger(__name__)

MAX_QUEUED = 2000
_MAX_QUEUED_BYTES = 16 << 20
_BATCH_CASES = 20
"""Few enough that reading their answers does not hold up a live call."""
_PAUSE_SECONDS = 0.5
_TALLY_SECONDS = 10
_RETRY_SECONDS = 30
_NO_USAGE = Gap("not_recorded", ("input", "usage"))


class Shadow:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._comparison: Comparison | None = None
        self._tried: Bundle | None = None
        self._tried_at = self._tallied_at = 0.0
        self._queue: list[Case] = []
        self._queued_bytes = 0
        self._tally: defaultdict[str, defaultdict[str, Counter[str]]] = defaultdict(
            lambda: defaultdict(Counter)
        )
        self._differences: list[Record] = []

    async def watch(self) -> None:
        try:
            while True:
                await self._follow_the_draft()
                await asyncio.sleep(_PAUSE_SECONDS)
                await self._judge_the_queue()
                await self._record(tally=time.monotonic() - self._tallied_at > _TALLY_SECONDS)
        finally:
            self._tried = None
            await self._change_to(None)

    def _observe(self, call: Call) -> None:
        if (case := _case(call)) is None:
            return
        if len(self._queue) < MAX_QUEUED and self._queued_bytes < _MAX_QUEUED_BYTES:
            self._queue.append(case)
            self._queued_bytes += case.size
        else:
            self._count(case, "queue_full")

    async def _follow_the_draft(self) -> None:
        """A draft that does not load leaves the last one in place, as the policy itself does."""
        core, reloader = self._core, self._core.pipeline.reloader
        if (folder := core.settings.shadow_policy) is None:
            self._tried, reloader.notes = None, []
            await self._change_to(None)
            return
        try:
            bundle = await asyncio.to_thread(Bundle.of_draft, core.workspace.root / folder)
            retry = reloader.notes and time.monotonic() - self._tried_at > _RETRY_SECONDS
            if bundle == self._tried and not retry:
                return
            self._tried, self._tried_at = bundle, time.monotonic()
            tools = named_in_rules(reloader.catalogue) if reloader.catalogue.complete else None
            draft = await asyncio.to_thread(Draft.of, core.opa, bundle, tools=tools)
            await asyncio.to_thread(revisions.keep, core.workspace.state, bundle)
        except (SetupError, OSError) as error:
            self._note(f"shadow_policy ({folder}) does not load: {error}")
            return
        await self._judge_the_queue()
        await self._change_to(Comparison(core.opa, core.workspace.state, draft, core.folder))
        reloader.notes = []
        log.info("Shadowing calls with revision %s.", bundle.revision)

    async def _change_to(self, comparison: Comparison | None) -> None:
        observers = self._core.pipeline.observers
        if earlier := self._comparison:
            if comparison is None:
                observers.remove(self._observe)
                for case in self._take_queue():
                    self._count(case, "shadow_stopped")
            try:
                await self._record(tally=True)
            finally:
                self._comparison = comparison
                await earlier.aclose()
        elif comparison:
            self._comparison = comparison
            observers.append(self._observe)

    def _count(self, case: Case, outcome: str) -> None:
        self._tally[_chain(case)][case.tool][outcome] += 1

    def _take_queue(self) -> list[Case]:
        taken, self._queue, self._queued_bytes = self._queue, [], 0
        return taken

    async def _judge_the_queue(self) -> None:
        waiting, cause = list(batches(self._take_queue(), _BATCH_CASES))[::-1], "shadow_stopped"
        try:
            while waiting and self._comparison:
                for finding in await self._comparison.findings(waiting[-1]):
                    if finding.change:
                        self._differences.append(_difference(finding, self._comparison.draft))
                    else:
                        self._count(finding.case, finding.unjudged or UNCHANGED)
                waiting.pop()
                await self._record(tally=False)
        except SetupError as error:
            cause = "draft_failed"
            self._note(f"shadow_policy: {error}")
        finally:
            for case in (case for batch in waiting for case in batch):
                self._count(case, cause)

    async def _record(self, *, tally: bool) -> None:
        records, self._differences = self._differences, []
        if tally and self._tally and self._comparison:
            facts = {"draft": self._comparison.draft.bundle.revision}
            records += [
                Record(tenant, TALLY, facts, {"counts": each}) for tenant, each in self._tally.items()
            ]
            self._tally.clear()
            self._tallied_at = time.monotonic()

        def write(journal: Journal) -> None:
            for record in records:
                journal.append(record)

        if records:
            with contextlib.suppress(NotRecorded):  # Health shows it, and no call runs meanwhile.
                await self._core.committer.commit(write, large=True)

    def _note(self, problem: str) -> None:
        reloader = self._core.pipeline.reloader
        if reloader.notes != [problem]:
            log.warning("%s", problem)
        reloader.notes = [problem]


def _case(call: Call) -> Case | None:
    result, given, kind = call.result, call.policy_input, "call"
    if call.found is None or call.request.dry_run or result.replayed:
        return None
    if call.hidden_because:
        given, kind = {"caller": call.caller.facts, "tool": call.found.facts, "time": now()}, "hidden"
    elif given is None or not (call.decision or any(fault.code == ERROR for fault in result.faults)):
        return None
    return Case(
        call.id,
        call.caller.tenant,
        call.found.name,
        given["time"],
        result.revision,
        given,
        Verdict("deny") if call.hidden_because else Verdict.of(call.decision),
        [] if "usage" in given or call.hidden_because else [_NO_USAGE],
        kind,
        len(call.request.arguments),
        call.found.parameters.has_secrets,
    )


def _chain(case: Case) -> str:
    """A hidden tool may be another tenant's, so only operators hear of it."""
    return SERVICE_TENANT if case.kind == "hidden" else case.tenant


def _difference(finding: Finding, draft: Draft) -> Record:
    case, shown = finding.case, finding.plain()
    if case.has_secrets:  # An obligation may quote a sensitive argument.
        shown |= {side: {"effect": shown[side]["effect"]} for side in ("before", "after")}
    facts = {
        "call_id": case.call_id,
        "tool": case.tool,
        "revision": case.revision,
        "draft": draft.bundle.revision,
    }
    caller = case.input["caller"] if _chain(case) else None
    return Record(_chain(case), DIFFERENCE, facts, {"caller": caller, "difference": shown})
