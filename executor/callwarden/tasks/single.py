"""The task that is one call."""

import dataclasses

from callwarden.identity.caller import Caller
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.origin import Origin
from callwarden.pipeline.result import Result
from callwarden.tasks.book import Outcome
from callwarden.tasks.job import Job
from callwarden.tasks.tasks import Submission, Tasks
from callwarden_policy.errors import CallError, Denied

KIND = "call"
_KEPT = ("arguments", "idempotency_key", "tool_call_id", "max_output_bytes")


async def submit(tasks: Tasks, caller: Caller, request: Request, notify: str = "") -> tuple[str, Result]:
    """The task's id, with a Result that has only `replayed` and `repairs`; or no id, and the refusal."""
    pipeline = tasks.pipeline
    trial = Call(caller, dataclasses.replace(request, dry_run=True), pipeline.reloader.catalogue)
    result = await pipeline.run(trial)
    is_refused = not result.replayed and result.status not in ("ok", "pending_approval")
    if is_refused and (trial.sent is None or result.status == "invalid"):
        return "", result
    payload = {name: getattr(trial.request, name) for name in _KEPT} | {
        "tool": trial.tool.name,
        "origin": request.origin.given,
        "follows": result.call_id if result.replayed else "",
    }
    submission = Submission(
        KIND,
        trial.tool.name,
        payload,
        pipeline.ledger.fingerprint(trial),
        request.idempotency_key,
        request.request_id,
        request.run_id,
        request.tool_call_id,
        notify,
        merges=trial.has_side_effects and not trial.tool.declaration.repeatable,
        refusal=Denied(*result.faults) if is_refused else None,
    )
    try:
        task_id, is_repeat = await tasks.submit(caller, submission)
    except CallError as error:
        return "", result if error is submission.refusal else Result(trial.id).end_with(error)
    return task_id, Result("", replayed=is_repeat or result.replayed, repairs=trial.repairs)


async def run(job: Job) -> Outcome:
    given = job.payload
    request = Request(
        given["tool"], origin=Origin(**given["origin"]), **{name: given[name] for name in _KEPT}
    )
    return await job.call(request, follows=given["follows"])
