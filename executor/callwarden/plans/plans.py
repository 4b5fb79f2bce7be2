"""Where plans meet the pipeline and the tasks."""

import dataclasses
import functools
import time
from dataclasses import dataclass

from callwarden.audit.journal import Journal
from callwarden.budgets.usage import run_of_plan
from callwarden.identity.authenticator import Authenticator
from callwarden.identity.caller import Unauthenticated
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.origin import Origin
from callwarden.pipeline.pipeline import Pipeline
from callwarden.pipeline.result import Result
from callwarden.plans import ending, resuming
from callwarden.plans.checking import Checked, check
from callwarden.plans.definition import RUN_PLAN
from callwarden.plans.evaluator import Evaluator
from callwarden.plans.running import Run
from callwarden.registry.tool import Tool
from callwarden.store import calls
from callwarden.tasks import book, holding, rows
from callwarden.tasks.book import Outcome
from callwarden.tasks.events import heard
from callwarden.tasks.job import Job
from callwarden.tasks.tasks import Submission, Tasks
from callwarden.telemetry import logs
from callwarden_policy.errors import CallError, Failed, Fault
from callwarden_sandbox.limits import Limits

KIND = "plan"
WAIT_SECONDS = 45
"""MCP clients commonly give up on a request after 60 s."""
_POLL_SECONDS = 0.5
_LOST = Fault("interrupted", "The plan did not start. Call again.")
_GOES_ON = "Do not repeat the call; the plan goes on by itself, as task {task}."


@dataclass
class Plans:
    pipeline: Pipeline
    tasks: Tasks
    authenticator: Authenticator
    evaluator: Evaluator

    def __post_init__(self) -> None:
        self._store = self.pipeline.release.store
        self.pipeline.plans, self.tasks.kinds[KIND] = self, self._run

    async def check(self, call: Call) -> None:
        call.request = dataclasses.replace(call.request)
        call.plan = await check(call, self.pipeline, self.evaluator)
        call.request.run_id = call.request.run_id or run_of_plan(call.id)

    async def delegate(self, call: Call) -> None:
        """One commit makes the task and hands it the call."""
        checked, ledger = call.plan, self.pipeline.ledger
        assert checked
        seen = {"id": call.id, "status": "running", "owner": self._store.writer, "epoch": self._store.epoch}

        def hand_over(journal: Journal) -> CallError | None:
            if not calls.change(journal.connection, seen, status=calls.DELEGATED):
                return Failed(_LOST, retryable=True)
            if refusal := checked.resumes and resuming.claim(journal, checked.resumes, call.id):
                calls.change(journal.connection, seen | {"status": calls.DELEGATED}, status="running")
                return refusal
            return None

        payload = {
            "checked": checked,
            "scope": call.caller.scope,
            "origin": call.request.origin.given,
            "tool": call.tool.name,
            "is_published": call.tool.definition is not RUN_PLAN,
            "limits": call.limits.model_dump(),
            "max_output_bytes": call.request.max_output_bytes,
        }
        submission = Submission(KIND, call.tool.name, payload, call.id, run_id=call.request.run_id)
        submission.tool_call_id, submission.notify = call.request.tool_call_id, call.notify
        submission.id, submission.condition = rows.task_of(call.id), hand_over
        await self.tasks.submit(call.caller, submission)
        ledger.in_flight.discard(call.id)
        call.is_delegated = True
        call.result.end("running", Fault("still_running", _GOES_ON.format(task=submission.id)))

    async def wait(self, call: Call) -> None:
        """Until the plan has ended, waits for a person, or has kept its caller long enough."""
        task_id, release, reading = (
            rows.task_of(call.result.call_id),
            self.pipeline.release,
            self._store.reading,
        )
        end = time.monotonic() + min(WAIT_SECONDS, call.limits.wall_seconds)
        with self.tasks.reading.bell.listening(task_id) as listener:
            while (task := rows.by_id(reading, task_id)) and task["status"] in ("queued", "running"):
                if release.stopping or time.monotonic() > end:
                    break
                await heard(listener, _POLL_SECONDS)
        row, first = calls.by_id(reading, call.result.call_id), call.result
        if task is None or row is None:
            return
        if row["status"] != calls.DELEGATED:
            try:
                call.result = await release.result(self.authenticator.resolve(call.caller), row)
            except Unauthenticated as error:
                first.end("denied", Fault("credential_revoked", f"The result is withheld. {error}"))
            except CallError as error:
                call.result = Result(row["id"]).end_with(error)
            call.result.repairs, call.result.replayed = first.repairs, first.replayed
        elif task["status"] == "pending_approval":
            held = ", ".join(
                step["call_id"] for step in reading.execute(rows.OPEN_STEPS, id=task_id).fetchall()[:20]
            )
            message = f"A person must approve these calls of the plan: {held}. Tell the user. "
            first.end("running", Fault("step_awaits_approval", message + _GOES_ON.format(task=task_id)))
        else:
            first.end(
                "running", Fault("still_running", "The plan has not ended. " + _GOES_ON.format(task=task_id))
            )

    async def _run(self, job: Job) -> Outcome:
        checked = Checked(**job.payload["checked"])

        def hold_earlier(journal: Journal) -> None:
            if book.is_delegate(journal, job.id):
                holding.hold(journal, job.id, {call_id for *_, call_id in checked.earlier})

        if checked.earlier:
            await job.write(hold_earlier, large=True)
        run = Run(job, self._store, self.evaluator, checked)
        await run.steps()
        call = self._call_of(job)
        await ending.conclude(
            call, run, is_published=job.payload["is_published"], is_cancelled=job.is_cancelled
        )
        write = functools.partial(
            ending.write, store=self._store, call=call, checked=checked, states=run.states
        )
        status = await job.write(write, large=len(call.result.output) > 100_000 or bool(call.artifacts))
        self.pipeline.metrics.count(call)
        logs.log_call(call)
        self.tasks.foreman.nudge()  # The plan may be a step of another.
        return Outcome(call.id, status)

    def _call_of(self, job: Job) -> Call:
        given, catalogue = job.payload, self.pipeline.reloader.catalogue
        request = Request(given["tool"], run_id=job.run_id, origin=Origin(**given["origin"]))
        request.max_output_bytes = given["max_output_bytes"]
        call = Call(job.submitter, request, catalogue)
        call.id = call.result.call_id = rows.call_of(job.id)
        # The result of a tool that has been removed is stored, but Release hands it to nobody.
        call.found = catalogue.tools.get(given["tool"]) or Tool(RUN_PLAN, catalogue.settings)
        call.limits = Limits.model_validate(given["limits"])
        return call
