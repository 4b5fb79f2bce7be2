"""The values of a running plan. They stay in the store, and each use asks for the caller's present rights."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from callwarden.pipeline.artifacts import NoSuchArtifact, Stored
from callwarden.pipeline.result import Result
from callwarden.plans import format as form
from callwarden.plans.checking import Checked
from callwarden.plans.evaluator import MAX_USED_BYTES, as_object
from callwarden.plans.format import Json
from callwarden.store import calls
from callwarden.store.store import Store
from callwarden.tasks.book import Outcome
from callwarden.tasks.job import Job
from callwarden_policy.errors import Failed, Fault, Invalid

_GONE = Fault("result_not_kept", "An earlier step's output is no longer kept. Make its call in a new step.")


@dataclass
class State:
    """How a step stands."""

    step: Json
    place: str
    status: str = "not_run"
    """That of a call, or `skipped`."""
    faults: list[Fault] = field(default_factory=list)
    made: dict[int, tuple[str, Outcome]] = field(default_factory=dict)
    """By iteration: a digest of what was asked, and how it ended."""
    files: list[Json] = field(default_factory=list)

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for _, (_, outcome) in sorted(self.made.items())]

    @property
    def is_one_call(self) -> bool:
        return "tool" in self.step and not form.is_loop(self.step)

    @property
    def facts(self) -> Json:
        ids = [outcome.call_id for outcome in self.outcomes]
        if "tool" not in self.step:
            return {"status": self.status}
        calls = {"call_id": ids[0] if ids else None} if self.is_one_call else {"call_ids": ids}
        return {"status": self.status, **calls}


class Outputs:
    def __init__(self, job: Job, store: Store, checked: Checked) -> None:
        self._job, self._store, self._checked = job, store, checked
        self.states = {
            step["id"]: State(step, f"steps[{index}]") for index, step in enumerate(checked.plan["steps"])
        }

    async def note(self, state: State, outcome: Outcome) -> Result:
        """Reads a call that has just ended. An output that became an artifact is kept, since that expires."""
        row = calls.by_id(self._store.reading, outcome.call_id)
        result = Result.of(self._store.sealer, row) if row else await self._job.result(outcome)
        if whole := _overflow(result):
            result.artifacts.pop()
            if self._job.kept(name := f"whole/{outcome.call_id}") is None:
                with contextlib.suppress(NoSuchArtifact):
                    await self._job.keep(name, b"".join(Stored(self._store, whole).stream()))
        state.files += result.artifacts
        return result

    async def of_call(self, outcome: Outcome) -> bytes:
        result = await self._job.result(outcome)
        output = self._job.kept(f"whole/{outcome.call_id}") if _overflow(result) else result.output
        if result.status != "ok" or output is None:
            raise Failed(_GONE)
        return output or b"null"

    async def of_step(self, name: str) -> bytes:
        state = self.states[name]
        if state.status == "skipped":
            return b"null"
        if state.is_one_call:
            return await self.of_call(state.outcomes[0])
        for source in self._sources(name):
            for outcome in self.states[source].outcomes:
                await self._job.result(outcome)
        if (value := self._job.kept(f"{name}/value")) is None:
            raise Failed(_GONE)
        return value

    async def named(self, uses: Iterable[list[str]], place: str) -> dict[str, bytes]:
        values: dict[str, bytes] = {}
        facts: dict[str, Any] = {}
        for name, member in uses:
            if name == "steps":
                facts[member] = self.states[member].facts | {"artifacts": self.states[member].files}
            elif name == "input":
                values[name] = to_json(self._checked.input)
            elif name in self.states and name not in values:
                values[name] = await self.of_step(name)
            if sum(map(len, values.values())) > MAX_USED_BYTES:
                message = f"The outputs used here are larger than {MAX_USED_BYTES >> 20} MB. Use fewer."
                raise Invalid(Fault("expression_limit", message, place))
        return values | {"steps": to_json(facts)}

    async def unused(self) -> bytes:
        """The default result."""
        used = {name for uses in self._checked.uses.values() for name, _ in uses}
        names = [
            [name, ""] for name, state in self.states.items() if name not in used and state.status == "ok"
        ]
        values = await self.named(names, "result")
        return as_object({name: values[name] for name, _ in names})

    def _sources(self, name: str) -> set[str]:
        """The steps whose calls a computed value may quote."""
        found, waiting = set[str](), [name]
        while waiting:
            if (each := waiting.pop()) not in found:
                found.add(each)
                waiting += () if self.states[each].is_one_call else self._checked.needs[each]
        return found


def _overflow(result: Result) -> str:
    """The artifact that holds the whole output, where the result has only its first page."""
    last = result.artifacts[-1] if result.artifacts else {}
    is_page = (
        last.get("name") == "output.json" and b'"artifact_id":"%s"' % last["id"].encode() in result.output
    )
    return last["id"] if is_page else ""
