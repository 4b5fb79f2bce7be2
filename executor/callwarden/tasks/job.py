"""What a kind of task is given to do its work with.

A kind's function runs again from its top after a restart, so all that it decides must follow from the
payload, the results of its calls and the values that it has kept. It may make calls in parallel. It ends by
returning a call's Outcome, or a Result of its own, which is released only while every one of the task's calls
could be. At shutdown it gets CancelledError, and must let that pass.
"""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from callwarden.audit.journal import Journal
from callwarden.durable.engine import Engine
from callwarden.identity.caller import Caller, Unauthenticated
from callwarden.pipeline.call import Request
from callwarden.pipeline.progress import MAX_MESSAGE, Progress
from callwarden.pipeline.result import Result
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.tasks import rows
from callwarden.tasks.book import Outcome
from callwarden.tasks.steps import Steps
from callwarden_policy.errors import Denied, Fault

type Kind = Callable[[Job], Awaitable[Outcome | Result]]

_CALLER = TypeAdapter(Caller)


class Job:
    def __init__(self, task: Row, request: dict[str, Any], engine: Engine, steps: Steps) -> None:
        self.id: str = task["id"]
        self.tenant: str = task["tenant"]
        self.run_id: str = task["run_id"] or ""
        self.payload: Any = request["payload"]
        self.submitter = _CALLER.validate_python(request["caller"])
        self._engine, self._steps, self._store = engine, steps, steps.store

    @property
    def caller(self) -> Caller:
        """As they are now. Raises Denied if their key has been revoked."""
        try:
            return self._steps.authenticator.resolve(self.submitter)
        except Unauthenticated as error:
            raise Denied(Fault("credential_revoked", str(error))) from None

    @property
    def is_cancelled(self) -> bool:
        """Then running calls are stopped, held ones withdrawn, and new ones end at once as cancelled."""
        return rows.is_cancelled(self._store.reading, self.id)

    async def call(
        self, request: Request, step: str = "", iteration: int = 0, *, follows: str = ""
    ) -> Outcome:
        """Makes the call through the pipeline as the task's caller, and waits until it has ended.

        Without a key of its own, it gets one for the task, step and iteration. Approval, an earlier attempt
        and refusals that pass are waited out. A step that has ended gives the same Outcome ever after.
        `follows` is the id of a stored call of this caller's, to wait for instead.
        """
        name = self._name(step, iteration)
        keyed = dataclasses.replace(
            request,
            idempotency_key=request.idempotency_key or f"task-{self.id}-{name}",
            run_id=request.run_id or self.run_id,
        )

        async def make() -> list[str]:
            return list(await self._steps.make(self.id, name, self.submitter, keyed, follows))

        return Outcome(*await self._engine.step(name, make))

    async def result(self, outcome: Outcome) -> Result:
        """Kept for as long as the task is open. Raises Denied if the caller may no longer see it."""
        if row := calls.by_id(self._store.reading, outcome.call_id):
            return await self._steps.pipeline.release.result(self.caller, row)
        step = self._store.reading.one(rows.STEPS_OF_CALL, call_id=outcome.call_id)
        assert step
        return rows.unsealed_result(self._store.sealer, *outcome, step["result"])

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """The task's owner sees it whatever their rights, so it must quote no tool's output."""
        self._steps.reports.take(self.id, "", Progress(done=done, total=total, message=message[:MAX_MESSAGE]))

    def kept(self, name: str) -> bytes | None:
        name = self._name(name)
        row = self._store.reading.one(rows.VALUE, id=self.id, name=name)
        return self._store.sealer.unseal(row["content"], f"{self.id}/value/{name}") if row else None

    async def keep(self, name: str, value: bytes) -> bytes:
        """Seals a value until the task expires, unless the name has one. Gives the name's value."""
        stored = self._name(name)

        def write(journal: Journal) -> None:
            is_erased = not rows.sealed(journal.connection, self.id, "request")
            if not (is_erased or journal.connection.one(rows.VALUE, id=self.id, name=stored)):
                content = journal.sealer.seal(value, f"{self.id}/value/{stored}")
                journal.execute(rows.ADD_VALUE, task_id=self.id, name=stored, content=content)

        await self._steps.book.write(self.id, write, large=True)
        return value if (kept := self.kept(name)) is None else kept

    async def write[T](self, write: Callable[[Journal], T], *, large: bool = False) -> T:
        return await self._steps.book.write(self.id, write, large=large)

    def _name(self, *parts: str | int) -> str:
        """Callers name their steps, and names are stored in clear."""
        return self._store.sealer.digest("step", self.id, to_json(parts))[:24]
