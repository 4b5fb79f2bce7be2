"""Ends a plan's call: with its result, or with what finished, what did not, and how to go on."""

import copy
import dataclasses
from datetime import timedelta
from typing import Any

from pydantic_core import to_json

from callwarden.audit.journal import Journal
from callwarden.pipeline import artifacts, output, records
from callwarden.pipeline.call import Call
from callwarden.pipeline.ledger import account_of
from callwarden.pipeline.result import UNKNOWN
from callwarden.plans.checking import Checked
from callwarden.plans.evaluator import as_object
from callwarden.plans.outputs import State
from callwarden.plans.running import Run
from callwarden.store import calls
from callwarden.store.store import Store
from callwarden.store.tables import now
from callwarden.tasks.workflow import PASSING
from callwarden_policy.errors import CallError, Fault

_PREVIEWS, _PREVIEW_BYTES = 20, 600
_MAX_FAULTS = 30
_MAX_FILES = 100
_GO_ON = (
    'To go on, call run_plan with "resume": "{id}" and the steps that remain, revised if need be. '
    "They can use the finished steps, which do not run again."
)


async def conclude(call: Call, run: Run, *, is_published: bool, is_cancelled: bool) -> None:
    """Fills in the call's result."""
    states = run.states
    faults = [_of(f"Step {name}", fault) for name, state in states.items() for fault in state.faults]
    report = to_json({name: state.facts for name, state in states.items()})
    call.usage = run.usage
    if all(state.status in ("ok", "skipped") for state in states.values()):
        try:
            value = await run.result()
            output.bound(call, value if is_published else as_object({"result": value, "steps": report}))
        except PASSING:
            raise
        except CallError as error:
            faults = [_of("The result", fault) for fault in error.faults]
        else:
            until = {"expires_at": now(timedelta(hours=call.catalogue.settings.artifact_hours))}
            files = {file["id"]: file | until for state in states.values() for file in state.files}
            call.result.artifacts = [*list(files.values())[-_MAX_FILES:], *call.result.artifacts]
            return
    if any(state.status == "unknown" for state in states.values()):
        status, code, advice = (
            "unknown",
            UNKNOWN.code,
            "A step may or may not have had its effect; check that. ",
        )
    else:
        status, code, advice = (
            ("cancelled", "plan_cancelled", "") if is_cancelled else ("failed", "plan_failed", "")
        )
    summary = Fault(code, f"{_summary(states)} {advice}{_GO_ON.format(id=call.id)}")
    if status == "cancelled":  # Such a result is handed out without a look at the caller's rights.
        call.result.end(status, summary)
    else:
        call.result.end(status, summary, *faults[:_MAX_FAULTS], *await _previews(run))
    call.result.output, call.artifacts = as_object({"steps": report}), []


def _of(whose: str, fault: Fault) -> Fault:
    return dataclasses.replace(fault, message=f"{whose}: {fault.message}")


def _summary(states: dict[str, State]) -> str:
    groups: dict[str, list[str]] = {"Did not finish": [], "Finished": [], "Skipped": [], "Not run": []}
    for name, state in states.items():
        if group := {"ok": "Finished", "skipped": "Skipped", "not_run": "Not run"}.get(state.status):
            groups[group].append(name)
        else:
            done = sum(outcome.status == "ok" for outcome in state.outcomes)
            part = f", after {done} good calls" if done else ""
            groups["Did not finish"].append(f"{name} ({state.status}{part})")
    return " ".join(f"{group}: {', '.join(names)[:800]}." for group, names in groups.items() if names)


async def _previews(run: Run) -> list[Fault]:
    """A model is shown no output with an error, and needs to see what it has to work with."""
    previews = []
    for name in [name for name, state in run.states.items() if state.status == "ok"][-_PREVIEWS:]:
        try:
            value = await run.outputs.of_step(name)
        except PASSING:
            raise
        except CallError:
            continue
        text = value[:_PREVIEW_BYTES].decode(errors="ignore") + ("..." if len(value) > _PREVIEW_BYTES else "")
        previews.append(Fault("step_output", f"{name} gave {text}", run.states[name].place))
    return previews


def write(journal: Journal, store: Store, call: Call, checked: Checked, states: dict[str, State]) -> str:
    """Gives the call's status, which another process may have written first."""
    connection, result = journal.connection, call.result
    row = calls.by_id(connection, call.id)
    if row is None or row["status"] != calls.DELEGATED:
        return row["status"] if row else "unknown"
    own = {name: [outcome.call_id for outcome in state.outcomes] for name, state in states.items()}
    made = [
        [name, digest, each.call_id]
        for name, state in states.items()
        for _, (digest, each) in sorted(state.made.items())
    ]
    parts = [part for _, _, call_id in made if (part := calls.by_id(connection, call_id))]
    stored: dict[str, Any] = calls.request_of(journal.sealer, row) | {
        "parts": list(
            dict.fromkeys(part["id"] for part in parts if part["status"] in ("ok", "failed", "unknown"))
        ),
        "plan": dataclasses.replace(checked, earlier=[], finished={}, uses={}, needs={}),
        "statuses": {name: state.status for name, state in states.items()},
        "calls": own,
        "made": list(dict.fromkeys(map(tuple, checked.earlier + made))),
    }
    # Like a read, a plan without effects runs again when it is repeated, unless a key asks for this result.
    has_acted = any(part["risk"] != "read" and part["fingerprint"] for part in parts)
    claim = has_acted or (result.status == "ok" and bool(row["idempotency_key"]))
    # An artifact is released through `parts`, so those must last as long.
    settings = call.catalogue.settings
    hours = max(settings.result_hours, settings.artifact_hours if result.artifacts else 0)
    ending = result.as_ending(journal.sealer, hours, claim=claim)
    calls.change(connection, row, request=calls.seal_request(journal.sealer, call.id, stored), **ending)
    artifacts.saver(store, call.id, call.artifacts)(journal)
    account_of(call).add(connection, {"cpu_seconds": call.usage.cpu_seconds})
    outline = [
        {"id": name, "tool": state.step.get("tool"), "status": state.status, "calls": own[name]}
        for name, state in states.items()
    ]
    journal.append(records.outcome(journal.sealer, _without_values(call), steps=outline))
    return result.status


def _without_values(call: Call) -> Call:
    """The audit holds no outputs, and each step's own record has its errors."""
    bare = copy.copy(call)
    bare.result = dataclasses.replace(call.result, faults=call.result.faults[:1])
    return bare
