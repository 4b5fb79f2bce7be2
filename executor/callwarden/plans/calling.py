"""Makes the calls of one step, or takes an earlier attempt's calls in their place."""

import dataclasses
import json
from collections import Counter

from callwarden.pipeline.call import Request
from callwarden.pipeline.origin import Origin
from callwarden.plans import format as form
from callwarden.plans.checking import Checked
from callwarden.plans.literals import moved
from callwarden.plans.outputs import Outputs, State
from callwarden.store import calls
from callwarden.store.store import Store
from callwarden.tasks.book import Outcome
from callwarden.tasks.job import Job
from callwarden.validation.parsing import MAX_BYTES
from callwarden_policy.errors import Fault

_MAX_FAULTS = 10
_NOT_REPEATED = Fault(
    "not_repeated", "This is how the same call ended before. To make it once more, give the step a new id."
)


class StepFailed(Exception):
    """A call of the step did not end well. The step's state says how."""


class Calling:
    def __init__(self, job: Job, store: Store, checked: Checked, outputs: Outputs, state: State) -> None:
        self._job, self._store, self._checked, self._outputs, self._state = (
            job,
            store,
            checked,
            outputs,
            state,
        )
        self._name: str = state.step["id"]
        self._seen: Counter[str] = Counter()

    async def make(self, index: int, arguments: str) -> Outcome:
        state, digest = self._state, self._digest(arguments)
        request = Request(state.step["tool"], arguments, origin=Origin(**self._job.payload["origin"]))
        earlier = self._precedent(index, digest)
        outcome = await self._job.call(request, self._name, index, follows=earlier)
        state.made[index] = digest, outcome
        result = await self._outputs.note(state, outcome)
        if outcome.status == "ok":
            return outcome
        which = f"At index {index}: " if form.is_loop(state.step) else ""
        faults = (*result.faults, _NOT_REPEATED) if earlier and outcome.status == "failed" else result.faults
        for fault in faults[: _MAX_FAULTS - len(state.faults)]:
            placed = moved(fault, f"{state.place}.arguments" if fault.field else state.place)
            state.faults.append(dataclasses.replace(placed, message=which + fault.message))
        raise StepFailed

    def _digest(self, arguments: str) -> str:
        given = json.loads(arguments) if len(arguments) <= MAX_BYTES else None  # The pipeline refuses more.
        asked = json.dumps([self._state.step["tool"], given], sort_keys=True).encode()
        return self._store.sealer.digest("plan step", self._job.tenant, asked)[:32]

    def _precedent(self, index: int, digest: str) -> str:
        """The second call with the same arguments stands for the second such call of the earlier attempts."""
        finished = self._checked.finished.get(self._name, ())
        if index < len(finished):
            return finished[index]
        self._seen[digest] += 1
        alike = list(
            dict.fromkeys(
                call_id
                for step, asked, call_id in self._checked.earlier
                if asked == digest and self._stands(step, call_id)
            )
        )
        return alike[self._seen[digest] - 1] if self._seen[digest] <= len(alike) else ""

    def _stands(self, step: str, call_id: str) -> bool:
        """A call keeps its claim unless it surely had no effect. Under a new id, only effects are not redone."""
        row = calls.by_id(self._store.reading, call_id)
        if row is None or not row["fingerprint"]:
            return False
        if step == self._name:
            return row["status"] not in ("cancelled", "expired")
        is_new = self._name not in self._checked.earlier_ids
        return is_new and row["risk"] != "read" and row["status"] in ("ok", "unknown")
