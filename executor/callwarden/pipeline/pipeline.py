"""The one function that every call passes through."""

import asyncio
import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from callwarden.audit.committer import NotRecorded
from callwarden.identity.caller import Caller
from callwarden.metrics import Metrics
from callwarden.pipeline import output, references
from callwarden.pipeline.admission import Admission, Overloaded
from callwarden.pipeline.authority import Authority
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.execution import Execution
from callwarden.pipeline.gate import Gate
from callwarden.pipeline.ledger import Ledger, Overtaken, keeps_claim
from callwarden.pipeline.release import Release, Stopping
from callwarden.pipeline.result import UNKNOWN, Result
from callwarden.pipeline.runner import Runner
from callwarden.registry.reloader import Reloader
from callwarden.search import pair
from callwarden.search.finder import Finder
from callwarden.telemetry import logs
from callwarden.telemetry.stopwatch import Stopwatch
from callwarden_policy.errors import CallError, Denied, Fault, Invalid
from callwarden_policy.opa.client import PolicyError
from callwarden_sandbox.limits import Stopped

if TYPE_CHECKING:
    from callwarden.plans.plans import Plans

log = logging.getLogger(__name__)

_START_SECONDS = 2
_CANCELLED = Fault("cancelled", "The caller cancelled the call, or its deadline passed.")
CONFLICT = Fault("idempotency_conflict", "This idempotency key was used for a different call. Use a new key.")
_INTERNAL = Fault(
    "internal_error", "The service failed. Tell the operator, who will find the call id in the log."
)
_NOT_AS_APPROVED = Fault(
    "approval_void", "The tool changed after the call was held, so it did not run. Call again."
)
_NEEDS_NEW_KEY = Fault(
    "not_repeated", "The same call would only return this error. To try again, use a new idempotency key."
)


@dataclass
class Pipeline:
    reloader: Reloader
    admission: Admission
    authority: Authority
    runner: Runner
    gate: Gate
    execution: Execution
    ledger: Ledger
    release: Release
    metrics: Metrics
    finder: Finder
    stopwatch: Callable[[Call], Stopwatch]
    observers: list[Callable[[Call], None]] = field(default_factory=list)
    """Told of each call once it is on record. They must neither wait nor raise."""
    plans: "Plans" = field(init=False)

    async def call(self, caller: Caller, request: Request) -> Result:
        return await self.run(Call(caller, request, self.reloader.catalogue))

    async def run(self, call: Call) -> Result:
        """Raises Overloaded before anything else happens. After that, every ending is a recorded Result."""
        call.watch = self.stopwatch(call)
        try:
            await self._run(call)
            if call.result.status == "running" and call.is_plan and call.waits and not call.held:
                await self.plans.wait(call)  # Without a place, which its steps need.
            return call.result
        except Overloaded as error:
            call.result.end("denied", Fault("overloaded", str(error)))
            raise
        finally:
            call.watch.stop(call)

    async def _run(self, call: Call) -> Result:
        call.watch.enter("queue")
        await self.admission.enter(call.caller.tenant)
        try:
            call.catalogue = self.reloader.catalogue
            await self._govern(call)
        except asyncio.CancelledError:
            if call.result.status == "running":  # A call that is being held stays held.
                self._stop(call, "cancelled", _CANCELLED)
            if recording := self._record(call):
                recording.cancel()  # Nobody is left to wait for it; the write goes ahead.
            raise
        except Exception as error:
            self._fail(call, error)
        finally:
            self.gate.leave(call)
            self.admission.leave(call.caller.tenant)
        call.watch.enter("commit_outcome")
        try:
            if recording := self._record(call):
                await recording
        except NotRecorded as error:
            if call.may_have_acted:
                return call.result.end(
                    "unknown", UNKNOWN, Fault(error.code, "The outcome could not be recorded.")
                )
            return call.result.end_with(error)
        self.release.recent.keep(call)
        for observer in self.observers:
            observer(call)
        return call.result

    async def _govern(self, call: Call) -> None:
        call.watch.enter("validate")
        if call.request.refusal:
            raise call.request.refusal
        if call.request.tool in pair.NAMES and await pair.answers(call, self.authority, self.finder):
            return

        # 1. May use? comes before any message that could reveal a schema.
        await self.authority.find(call)
        if call.held and call.held["tool_version"] != call.tool.version:
            raise Denied(_NOT_AS_APPROVED)

        # 2. Validate. An approved call comes with its final arguments.
        if not call.held:
            call.sent, repaired, repairs = call.tool.parameters.read(call.request.arguments)
            call.result.repairs = call.repairs = call.repairs + repairs
            call.arguments = call.validated = call.tool.parameters.validate(repaired, call.caller)

        # 3. A repeat returns the earlier call, before a business rule or a budget can object to it.
        if not call.held and await self._repeats_earlier_call(call):
            return

        # 4. Prepare. The workspace's code runs only after a recorded allow. Then the arguments freeze.
        call.watch.enter("prepare")
        if rules := call.tool.definition.prepare:
            await self.ledger.note(call, "access", "allowed")
            await self.runner.apply_rules(call, rules)
            if call.held and call.arguments != call.validated:
                raise Denied(_NOT_AS_APPROVED)
        await self.runner.resolve(call)
        await references.resolve(call, self.release)
        if call.is_plan:
            await self.plans.check(call)

        # 5. Policy, approval and budgets, then commit the start. A call that loses a race returns the winner.
        self.execution.check_circuit(call)
        while await self.gate.enter(call) is Overtaken.BY_AN_IDENTICAL_CALL:
            if await self._repeats_earlier_call(call):
                return
        if not call.committed or call.result.status != "running":
            return

        # 6. Take the output from the cache or run in the jail, and bound it.
        call.watch.enter("run")
        if call.plan:
            await self.plans.delegate(call)
        else:
            output.bound(call, await self.execution.output(call))

    async def _repeats_earlier_call(self, call: Call) -> bool:
        while earlier := self.ledger.earlier(call):
            if earlier["fingerprint"] != self.ledger.fingerprint(call):
                raise Invalid(CONFLICT)
            if not call.request.dry_run:
                # An approved call may be queueing for the very place that this one holds.
                earlier = await self.release.settled(earlier, _START_SECONDS, ("approved",))
                earlier = await self.release.settled(earlier, call.limits.wall_seconds, ("running",))
            if earlier["fingerprint"]:  # Otherwise it ended without effect, and gave up its claim.
                call.result = await self.release.result(call.caller, earlier)
                call.result.replayed = True
                if call.request.dry_run:
                    call.result.output, call.result.arguments = (
                        b"",
                        call.tool.parameters.unbound(call.arguments),
                    )
                output.fit(call)
                return True
        return False

    def _fail(self, call: Call, error: Exception) -> None:
        if isinstance(error, PolicyError):
            log.error("Call %s was refused: %s", call.id, error.detail, extra=logs.about(call))
        if isinstance(error, Stopped):
            self._stop(call, "failed", *error.faults)
        elif isinstance(error, CallError):
            call.result.end_with(error)
            if call.may_have_acted:  # Then the tool's own word that the call was merely invalid is not taken.
                call.result.status = "failed"
                if error.retryable and keeps_claim(call):
                    call.result.end("failed", *error.faults, _NEEDS_NEW_KEY)
        elif isinstance(error, Stopping):
            call.result.end("failed", Fault("service_stopping", str(error)), retryable=True)
        else:  # Its message could quote an argument, so only the place is logged.
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            places = "".join(traceback.format_tb(error.__traceback__))
            log.error(
                "Call %s failed with %s:\n%s", call.id, type(error).__name__, places, extra=logs.about(call)
            )
            self._stop(call, "failed", _INTERNAL)

    def _stop(self, call: Call, status: str, *faults: Fault) -> None:
        if call.may_have_acted:
            call.result.end("unknown", *faults, UNKNOWN)
        else:
            call.result.end(status, *faults)

    def _record(self, call: Call) -> asyncio.Future[None] | None:
        result = call.result
        if call.is_delegated:
            return None
        if (
            call.held
            and not call.committed
            and (result.retryable or result.status in ("running", "pending_approval", "cancelled"))
        ):
            return None  # It stays approved and is tried again, or another process has taken it.
        self.metrics.count(call)
        logs.log_call(call)
        if call.committed or call.held:
            return None if result.status == "pending_approval" else self.ledger.end(call)
        return self.ledger.note(
            call,
            "check" if call.request.dry_run else "replay" if result.replayed else "decision",
            result.status,
        )
