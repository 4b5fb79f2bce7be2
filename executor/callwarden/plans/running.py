"""Runs a plan's steps. After a restart it starts again from the top, and meets what has already happened.

Which steps run never depends on timing: a failure stops just the steps that need the failed one. What an
expression gave is kept, since the order of a CEL map differs from one process to the next.
"""

import asyncio
import dataclasses
import json
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from pydantic_core import from_json, to_json

from callwarden.plans import format as form
from callwarden.plans.calling import Calling, StepFailed
from callwarden.plans.checking import Checked
from callwarden.plans.evaluator import MAX_KEPT_BYTES, MAX_VALUE_BYTES, Evaluator, as_list
from callwarden.plans.outputs import Outputs, State
from callwarden.store.store import Store
from callwarden.tasks.book import Outcome
from callwarden.tasks.job import Job
from callwarden.tasks.workflow import PASSING
from callwarden_policy.errors import CallError, Failed, Fault
from callwarden_sandbox.jail.usage import Usage


class Run:
    def __init__(self, job: Job, store: Store, evaluator: Evaluator, checked: Checked) -> None:
        self._job, self._store, self._evaluator, self._checked = job, store, evaluator, checked
        self.outputs = Outputs(job, store, checked)
        self.states = self.outputs.states
        self.usage, self._kept_bytes = Usage(), 0
        self._ended = {name: asyncio.Event() for name in self.states}

    async def steps(self) -> None:
        await _together(map(self._step, self.states.values()))

    async def result(self) -> bytes:
        if "result" not in self._checked.plan:
            return await self.outputs.unused()
        given = {"template": self._checked.plan["result"], "field": "result"}
        return await self._evaluate("result", "fill", given, ["result"])

    async def _step(self, state: State) -> None:
        name, needs = state.step["id"], self._checked.needs[state.step["id"]]
        for needed in needs:
            await self._ended[needed].wait()
        before = {self.states[needed].status for needed in needs}
        try:
            if before <= {"ok", "skipped"}:
                is_reached = "skipped" not in before or state.step.get("join")
                if is_reached and await self._fill(state, "if", "decide", True) == b"true":
                    await self._work(state)
                    state.status = "ok"
                else:
                    state.status = "skipped"
        except StepFailed:
            statuses = [outcome.status for outcome in state.outcomes if outcome.status != "ok"]
            state.status = "unknown" if "unknown" in statuses else statuses[0] if statuses else "failed"
        except PASSING:
            raise
        except CallError as error:
            state.status = error.status
            state.faults += (
                dataclasses.replace(each, field=each.field or state.place) for each in error.faults
            )
        self._ended[name].set()
        done = sum(event.is_set() for event in self._ended.values())
        failed = [each for each, other in self.states.items() if other.faults]
        self._job.progress(done, len(self.states), f"Failed: {', '.join(failed)}"[:200] if failed else "")

    async def _work(self, state: State) -> None:
        step, calling = state.step, Calling(self._job, self._store, self._checked, self.outputs, state)
        if "value" in step:
            value = await self._fill(state, "value", "fill", None)
            if self._job.kept(name := f"{step['id']}/value") is None:  # It has no expression.
                await self._keep(name, value, state.place)
            return
        if "for_each" in step:
            await self._for_each(state, calling)
        else:
            arguments = (await self._fill(state, "arguments", "fill", {})).decode()
            if "while" not in step:
                await calling.make(0, arguments)
                return
            await self._while(state, arguments, calling)
        await self._merge(state)

    async def _for_each(self, state: State, calling: Calling) -> None:
        step, name = state.step, state.step["id"]
        given = {
            "items": step["for_each"],
            "arguments": step.get("arguments", {}),
            "most": step.get("max_iterations", form.DEFAULT_ITERATIONS),
            "field": state.place,
        }
        each = await self._evaluate(f"{name}/each", "each", given, [f"{name}.for_each", f"{name}.arguments"])
        waiting = enumerate(from_json(each))

        async def work() -> None:
            for index, arguments in waiting:
                try:
                    await calling.make(index, arguments)
                except StepFailed:
                    continue

        await _together(work() for _ in range(step.get("parallel", form.MAX_PARALLEL)))
        if any(outcome.status != "ok" for outcome in state.outcomes):
            raise StepFailed

    async def _while(self, state: State, first: str, calling: Calling) -> None:
        step, name, arguments = state.step, state.step["id"], first
        given = {"condition": step["while"], "changes": step.get("next", {}), "field": state.place}
        for index in range(form.most_calls(step)):
            latest = (index, await calling.make(index, arguments))
            keys = [f"{name}.while", f"{name}.next"]
            changes = json.loads(await self._evaluate(f"{name}/next/{index}", "next", given, keys, latest))
            if changes is None:
                return
            arguments = json.dumps(json.loads(first) | changes, ensure_ascii=False)
        message = (
            f"while still holds after {form.most_calls(step)} calls. Raise max_iterations, or ask for less."
        )
        raise Failed(Fault("iteration_limit", message, f"{state.place}.max_iterations"))

    async def _merge(self, state: State) -> None:
        name, place = state.step["id"], f"{state.place}.merge"
        if self._job.kept(f"{name}/value") is not None:
            return
        parts: list[bytes] = []
        for index, outcome in enumerate(state.outcomes):
            if "merge" in state.step:
                given = {"template": state.step["merge"], "field": place}
                parts.append(await self._evaluate("", "fill", given, [f"{name}.merge"], (index, outcome)))
            else:
                parts.append(await self.outputs.of_call(outcome))
            if sum(map(len, parts)) > MAX_VALUE_BYTES:
                message = (
                    f"Together the outputs are larger than {MAX_VALUE_BYTES >> 20} MB. Take less in merge."
                )
                raise Failed(Fault("output_limit", message, place))

        async def values() -> dict[str, bytes]:
            return {"parts": as_list(parts)}

        merges = "merge" in state.step
        value = await self._in_jail("merge", {"field": place}, values) if merges else as_list(parts)
        await self._keep(f"{name}/value", value, place)

    async def _fill(self, state: State, key: str, do: str, default: Any) -> bytes:
        name, template = state.step["id"], state.step.get(key, default)
        if f"{name}.{key}" not in self._checked.uses:
            return to_json(template)
        given = {"template": template, "field": f"{state.place}.{key}"}
        return await self._evaluate(f"{name}/{key}", do, given, [f"{name}.{key}"])

    async def _evaluate(
        self, name: str, do: str, given: form.Json, keys: list[str], latest: tuple[int, Outcome] | None = None
    ) -> bytes:
        """With a `name`, the answer is kept under it."""

        async def values() -> dict[str, bytes]:
            uses = [use for key in keys for use in self._checked.uses.get(key, ())]
            found = await self.outputs.named(uses, given["field"])
            if latest:
                found |= {"index": to_json(latest[0]), "output": await self.outputs.of_call(latest[1])}
            return found

        if name and (kept := self._job.kept(name)) is not None:
            self._kept_bytes += len(kept)
            return kept
        value = await self._in_jail(do, given, values)
        return await self._keep(name, value, given["field"]) if name else value

    async def _keep(self, name: str, value: bytes, place: str) -> bytes:
        if self._kept_bytes + len(value) > MAX_KEPT_BYTES:
            message = f"Together the plan's computed values are larger than {MAX_KEPT_BYTES >> 20} MB."
            raise Failed(Fault("output_limit", f"{message} Pass on call ids instead of outputs.", place))
        self._kept_bytes += len(value)
        return await self._job.keep(name, value)

    async def _in_jail(
        self, do: str, given: form.Json, values: Callable[[], Awaitable[dict[str, bytes]]]
    ) -> bytes:
        return await self._evaluator.run(
            self._job.tenant, self._job.payload["scope"], do, given, values, self.usage
        )


async def _together(works: Iterable[Awaitable[None]]) -> None:
    """Like a TaskGroup, but an error comes out as itself, since the workflow tells passing ones by type."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
