"""The task that is one call."""

import dataclasses

from callwarden.identity.caller import Caller
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.origin import Origin
from callwarden.pipeline.result import Result
from callwarden.tasks import rows
from callwarden.tasks.book import Outcome
from callwarden.tasks.job import Job
from callwarden.tasks.tasks import Submission, Tasks
from callwarden_policy.errors import CallError, Denied

KIND = "call"
_KEPT = ("arguments", "idempotency_key", "tool_call_id", "max_output_bytes")


async def submit(tasks: Tasks, caller: Caller, request: Request, notify: str = "") -> tuple[str, Result]:
    """The task's id, with a Result that has only `replayed`; or no id, and the refusal."""
    pipeline = tasks.pipeline
    trial = Call(caller, dataclasses.replace(request, dry_run=True), pipeline.reloader.catalogue)
    result = await pipeline.run(trial)
    if trial.is_plan and result.status == "ok" and not result.replayed:  # It makes a task of its own.
        trial = Call(caller, request, pipeline.reloader.catalogue)
        trial.waits, trial.notify = False, notify
        result = await pipeline.run(trial)
        if result.status == "pending_approval":
            return await adopt(tasks, trial), result
        if result.status != "running" and not result.replayed:
            return "", result
    if trial.is_plan and (own := _own_task(tasks, result)):
        return own, Result("", replayed=result.replayed)
    is_refused = not result.replayed and result.status not in ("ok", "pending_approval")
    if not is_refused or (trial.sent is not None and result.status != "invalid"):
        submission = _submission(tasks, trial, notify)
        submission.refusal = Denied(*result.faults) if is_refused else None
        try:
            task_id, is_repeat = await tasks.submit(caller, submission)
            return task_id, Result("", replayed=is_repeat or result.replayed)
        except CallError as error:
            result = result if error is submission.refusal else Result(trial.id).end_with(error)
    await tasks.note_refusal(caller, result, request.run_id)
    return "", result


async def adopt(tasks: Tasks, call: Call) -> str:
    """The id of a task that waits for a call that is held or running; empty if the caller may have no more."""
    if own := _own_task(tasks, call.result):
        return own
    submission = _submission(tasks, call, "")
    submission.request_id, submission.merges = call.result.call_id, False
    submission.payload["follows"] = call.result.call_id
    try:
        return (await tasks.submit(call.caller, submission))[0]
    except CallError:
        return ""


def _own_task(tasks: Tasks, result: Result) -> str:
    task = rows.by_id(tasks.reading.store.reading, rows.task_of(result.call_id))
    return task["id"] if task else ""


def _submission(tasks: Tasks, call: Call, notify: str) -> Submission:
    request, merges = call.request, call.has_side_effects and not call.tool.declaration.repeatable
    payload = {name: getattr(request, name) for name in _KEPT} | {
        "tool": call.tool.name,
        "merges": merges and not request.idempotency_key,
        "origin": request.origin.given,
        "follows": call.result.call_id if call.result.replayed else "",
    }
    return Submission(
        KIND,
        call.tool.name,
        payload,
        tasks.pipeline.ledger.fingerprint(call),
        request.idempotency_key,
        request.request_id,
        request.run_id,
        request.tool_call_id,
        notify,
        merges=merges,
    )


async def run(job: Job) -> Outcome:
    given = job.payload
    request = Request(
        given["tool"], origin=Origin(**given["origin"]), **{name: given[name] for name in _KEPT}
    )
    request.merges = given.get("merges", False)
    return await job.call(request, follows=given["follows"])
