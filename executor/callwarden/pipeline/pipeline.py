"""The one function that every call passes through."""

import asyncio
import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from callwarden.audit.committer import NotRecorded
from callwarden.identity.caller import Caller
from callwarden.metrics import Metrics
from callwarden.pipeline import output
from callwarden.pipeline.admission import Admission
from callwarden.pipeline.authority import Authority
from callwarden.pipeline.call import Call, Request, Result
from callwarden.pipeline.ledger import UNKNOWN, Ledger
from callwarden.pipeline.release import Release
from callwarden.pipeline.runner import Runner
from callwarden.registry.reloader import Reloader
from callwarden.registry.tool import Tool
from callwarden.validation.parsing import parse_arguments
from callwarden_policy.errors import CallError, Fault, Invalid
from callwarden_policy.opa.client import PolicyError
from callwarden_sandbox.limits import Stopped

log = logging.getLogger(__name__)

_HELD = Fault(
    "approval_required", "The call is held until a person approves it. Do not repeat it; tell the user."
)
_CANCELLED = Fault("cancelled", "The caller cancelled the call, or its deadline passed.")
_CONFLICT = Fault(
    "idempotency_conflict", "This idempotency key was used for a different call. Use a new key."
)
_INTERNAL = Fault(
    "internal_error", "The service failed. Tell the operator, who will find the call id in the log."
)


@dataclass
class Pipeline:
    reloader: Reloader
    admission: Admission
    authority: Authority
    runner: Runner
    ledger: Ledger
    release: Release
    metrics: Metrics

    async def call(self, caller: Caller, request: Request) -> Result:
        """Raises Overloaded before anything else happens. After that, every ending is a recorded Result."""
        lap = self.metrics.stopwatch()
        await self.admission.enter(caller.tenant)
        call = Call(caller, request, self.reloader.catalogue)
        try:
            lap("queue")
            await self._govern(call, lap)
        except asyncio.CancelledError:
            if call.result.status == "running":  # A call that is being held stays held.
                self._stop(call, "cancelled", _CANCELLED)
            if recording := self._record(call):
                recording.cancel()  # Nobody is left to wait for it; the write goes ahead.
            raise
        except Exception as error:
            self._fail(call, error)
        finally:
            self.admission.leave(caller.tenant)
        try:
            if recording := self._record(call):
                await recording
        except NotRecorded as error:
            if call.started and call.has_side_effects:
                return call.result.end(
                    "unknown", UNKNOWN, Fault(error.code, "The outcome could not be recorded.")
                )
            return call.result.end_with(error)
        lap("commit_outcome")
        return call.result

    async def _govern(self, call: Call, lap: Callable[[str], None]) -> None:
        # 1. May use? comes before any message that could reveal a schema.
        await self.authority.find(call)

        # 2. Validate.
        call.sent = parse_arguments(call.request.arguments)
        call.arguments = call.validated = call.tool.parameters.validate(call.sent, call.caller)
        lap("validate")

        # 3. A known key returns its call, before a business rule can object to the repeat.
        if await self._repeats_earlier_call(call):
            return

        # 4. Prepare. The workspace's code runs only after a recorded allow. Then the arguments freeze.
        if rules := call.tool.definition.prepare:
            await self.ledger.note(call, "access", "allowed")
            await self.runner.apply_rules(call, rules)
        await self.runner.find_what_it_reads(call)
        lap("prepare")

        # 5. Policy, and approval.
        decision = await self.authority.decide(call)
        if decision.effect == "require_approval":
            call.result.end("pending_approval", _HELD, *(reason.fault() for reason in decision.reasons))
        if call.request.dry_run or decision.effect == "require_approval":
            call.result.arguments = call.tool.parameters.unbound(call.arguments)
        lap("policy")
        if call.request.dry_run:
            call.result.status = "ok" if decision.effect == "allow" else "pending_approval"
            return

        # 6. Commit the start. A call that loses the race for its key returns the winner's result.
        while not await self.ledger.start(call):
            if await self._repeats_earlier_call(call):
                return
        lap("commit_start")

        # 7. Run in the jail, and bound the result.
        if decision.effect == "allow":
            output.bound(call, await self.runner.run(call))
            lap("run")

    async def _repeats_earlier_call(self, call: Call) -> bool:
        while earlier := self.ledger.by_key(call):
            if earlier["fingerprint"] != self.ledger.fingerprint(call):
                raise Invalid(_CONFLICT)
            earlier = await self.ledger.settled(earlier, call.limits.wall_seconds, ("running",))
            if earlier["idempotency_key"]:  # Otherwise it ended without effect, and gave the key back.
                call.result = await self.release.result(call.caller, earlier)
                call.result.replayed = True
                return True
        return False

    def _fail(self, call: Call, error: Exception) -> None:
        if isinstance(error, PolicyError):
            log.error("Call %s was refused: %s", call.id, error.detail)
        if isinstance(error, Stopped):
            self._stop(call, "failed", *error.faults)
        elif isinstance(error, CallError):
            # Once a tool with side effects has run, its own word on what to call the ending is not taken.
            ran = call.started and call.has_side_effects
            call.result.end("failed" if ran else error.status, *error.faults, retryable=error.retryable)
        else:  # Its message could quote an argument, so only the place is logged.
            places = "".join(traceback.format_tb(error.__traceback__))
            log.error("Call %s failed with %s:\n%s", call.id, type(error).__name__, places)
            self._stop(call, "failed", _INTERNAL)

    def _stop(self, call: Call, status: str, *faults: Fault) -> None:
        if call.started and call.has_side_effects:
            call.result.end("unknown", *faults, UNKNOWN)
        else:
            call.result.end(status, *faults)

    def _record(self, call: Call) -> asyncio.Future[None] | None:
        self.metrics.count(call)
        if not call.committed:
            kind = "check" if call.request.dry_run else "replay" if call.result.replayed else "decision"
            return self.ledger.note(call, kind, call.result.status)
        return None if call.result.status == "pending_approval" else self.ledger.end(call)

    async def list_tools(self, caller: Caller) -> list[Tool]:
        catalogue = self.reloader.catalogue
        return [
            tool for tool, _ in await self.authority.usable(caller, catalogue, list(catalogue.tools.values()))
        ]
