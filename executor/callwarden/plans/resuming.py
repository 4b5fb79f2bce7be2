"""Goes on from a plan that did not finish, without making any of its calls twice."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from callwarden.audit.journal import Journal
from callwarden.pipeline.call import Call
from callwarden.pipeline.release import Release
from callwarden.store import calls
from callwarden_policy.errors import Fault, Invalid

if TYPE_CHECKING:
    from callwarden.plans.checking import Checked


def _refusal(message: str) -> Invalid:
    return Invalid(Fault("cannot_resume", message, "resume"))


def _taken(successor: str) -> Invalid:
    return _refusal(f"That plan went on as call {successor}. Ask for that one's result, or resume it.")


async def take_over(call: Call, checked: "Checked", release: Release) -> set[str]:
    """Adds the steps that ended well, and gives the ids of those that are revised.

    Without new steps, the others are tried again as they were.
    """
    store = release.store
    row = calls.by_id(store.reading, call.arguments["resume"])
    if row is None or row["scope"] != call.caller.scope or not row["request"]:
        raise _refusal("You have no such plan, or it is no longer kept.")
    if row["status"] in calls.OPEN:
        raise _refusal("That call has not ended. Wait for its result, or cancel it.")
    stored = calls.request_of(store.sealer, row)
    if "plan" not in stored:
        raise _refusal("That call is not a plan that has run, so there is nothing to go on from.")
    if successor := stored.get("resumed_by"):
        raise _taken(successor)
    await release.check(call.caller, row)

    before, statuses = stored["plan"], stored["statuses"]
    old = {step["id"]: step for step in before["plan"]["steps"]}
    if not checked.plan["steps"]:
        checked.plan = before["plan"] | checked.plan | {"steps": before["plan"]["steps"]}
    given = {step["id"]: step for step in checked.plan["steps"]}
    for index, (name, step) in enumerate(given.items()):
        if statuses.get(name) == "ok" and step != old[name]:
            message = f"The step {name} has finished. Leave it out, or give the new step another id."
            raise Invalid(Fault("step_finished", message, f"steps[{index}].id"))
    ended = [step for name, step in old.items() if statuses[name] in ("ok", "skipped") and name not in given]
    checked.plan["steps"] = [*checked.plan["steps"], *ended]
    checked.input, checked.resumes, checked.earlier = before["input"], row["id"], stored["made"]
    checked.finished = {name: ids for name, ids in stored["calls"].items() if statuses[name] == "ok"}
    checked.earlier_ids = list(old)
    call.request.run_id = call.request.run_id or row["run_id"] or ""
    return {name for name, step in given.items() if name in old and step != old[name]}


def unsettling(checked: "Checked", revised: set[str], needs: dict[str, list[str]]) -> Iterator[Fault]:
    """A finished step may have joined a skipped one. If that ran now, the finished one would have more to do."""
    settled, waiting = set[str](), list(checked.finished)
    while waiting:
        if (name := waiting.pop()) not in settled:
            settled.add(name)
            waiting += needs.get(name, ())
    for index, step in enumerate(checked.plan["steps"]):
        if (name := step["id"]) in settled and name in revised:
            message = f"A step has finished that took {name} as skipped. Give the new step another id."
            yield Fault("step_finished", message, f"steps[{index}].id")


def claim(journal: Journal, earlier_id: str, successor: str) -> Invalid | None:
    """A second resume of one plan would not know what the first has done."""
    row = calls.by_id(journal.connection, earlier_id)
    if row is None or not row["request"]:
        return _refusal("That plan is no longer kept.")
    stored = calls.request_of(journal.sealer, row)
    if other := stored.get("resumed_by"):
        return _taken(other)
    request = calls.seal_request(journal.sealer, earlier_id, stored | {"resumed_by": successor})
    is_first = calls.change(journal.connection, row, request=request, epoch=row["epoch"] + 1)
    return None if is_first else _refusal("Another call has just resumed that plan.")
