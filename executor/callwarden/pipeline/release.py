"""The one door for whatever was stored: it opens only to the caller who made it, if they still have the right."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from callwarden.data.reader import Touched
from callwarden.identity.caller import Caller
from callwarden.pipeline.artifacts import NoSuchArtifact, Stored
from callwarden.pipeline.authority import Authority
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.grounds import REFERRING, Ground, Referred, grounds_of, inherit_labels, whole_output
from callwarden.pipeline.recent import Recent
from callwarden.pipeline.result import Result
from callwarden.registry.reloader import Reloader
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.store.store import Store
from callwarden_policy.errors import Denied, Fault, Invalid

type _CallerNow = Callable[[], Awaitable[Caller]]
_Applied = list[tuple[Touched, Sequence[object]]]

MAX_WAIT_SECONDS = 60
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.002, 0.1
_NO_SUCH_CALL = Fault(
    "unknown_call", "You have no such call. A read without an idempotency key is not stored."
)
_WITHHELD = (
    "That call stands as {status}, but your rights have changed, so its result is withheld. "
    "Do not repeat it; tell the user."
)


class Stopping(Exception):
    """Ends a wait that could outlast the shutdown. Asking again reaches the next process."""


@dataclass
class Release:
    store: Store
    authority: Authority
    reloader: Reloader
    stopping: bool = False
    recent: Recent = field(default_factory=Recent)

    async def get_call(
        self, caller_now: _CallerNow, call_id: str, wait_seconds: float, waiting: tuple[str, ...] = calls.OPEN
    ) -> Result:
        """The credential is checked again after the wait, in case it was revoked meanwhile."""
        try:
            row = await self.settled(
                self._own(await caller_now(), call_id), min(wait_seconds, MAX_WAIT_SECONDS), waiting
            )
            return await self.result(await caller_now(), row)
        except (Denied, Invalid) as error:
            return Result(call_id).end_with(error)

    async def watch(self, caller_now: _CallerNow, call_id: str) -> AsyncIterator[Result]:
        last, unchanged = "", tuple[str, ...]()
        while last in ("", *calls.OPEN):
            result = await self.get_call(caller_now, call_id, MAX_WAIT_SECONDS, unchanged)
            if result.status != last:
                yield result
            last = result.status
            unchanged = (last,) if last == "pending_approval" else ("approved", "running", calls.DELEGATED)

    async def settled(self, row: Row, seconds: float, waiting: tuple[str, ...]) -> Row:
        """Polls, because the call may belong to another process."""
        pause, end = _FIRST_POLL_SECONDS, time.monotonic() + seconds
        while row["status"] in waiting and (left := end - time.monotonic()) > 0:
            if self.stopping and row["status"] != "running":
                raise Stopping("The service is stopping. Ask again.")
            await asyncio.sleep(min(pause, left))
            row, pause = (
                calls.by_id(self.store.reading, row["id"]) or row,
                min(pause * 1.5, _LAST_POLL_SECONDS),
            )
        return row

    async def result(self, caller: Caller, row: Row) -> Result:
        result = Result.of(self.store.sealer, row)
        if row["status"] in ("ok", "failed", "unknown"):  # The others hold nothing that the tool gave.
            await self.check(caller, row)
        return result

    async def artifact(self, caller: Caller, artifact_id: str) -> Stored:
        try:
            stored = Stored(self.store, artifact_id)
            row = self._own(caller, stored.call_id)
            if not row["request"] and row["tool"] in REFERRING:  # What it was made from is no longer known.
                raise NoSuchArtifact
            await self.check(caller, row)
        except (Denied, Invalid):
            raise NoSuchArtifact from None
        return stored

    def _own(self, caller: Caller, call_id: str) -> Row:
        row = calls.by_id(self.store.reading, call_id)
        if row is None or row["scope"] != caller.scope:
            raise Invalid(_NO_SUCH_CALL)
        return row

    async def referred(self, caller: Caller, call_id: str) -> tuple[Referred, _Applied]:
        """A whole output, for a later call to build on. Raises Invalid or Denied."""
        referred = self.recent.find(caller.tenant, caller.scope, call_id)
        if referred is None:
            row = self._own(caller, call_id)
            if not (row["status"] == "ok" and row["result"] and row["request"]):
                raise Invalid(_NO_SUCH_CALL)
            whole = whole_output(self.store, Result.of(self.store.sealer, row))
            if whole is None:
                raise Invalid(_NO_SUCH_CALL)
            grounds = [
                each for made in (row, *self._parts(row)) for each in grounds_of(self.store.sealer, made)
            ]
            referred = Referred(whole, grounds)
        return referred, await self._judge(caller, referred.grounds, "ok")

    async def check(self, caller: Caller, row: Row) -> None:
        await self._judge(caller, grounds_of(self.store.sealer, row), row["status"])
        for part in self._parts(row):
            await self.check(caller, part)

    def _parts(self, row: Row) -> list[Row]:
        """A plan's result is made of its steps'."""
        ids = calls.request_of(self.store.sealer, row).get("parts", ()) if row["request"] else ()
        return [part for call_id in ids if (part := calls.by_id(self.store.reading, call_id))]

    async def _judge(self, caller: Caller, grounds: list[Ground], status: str) -> _Applied:
        """Policy is asked as if the caller had used nothing, since handing out a result uses nothing."""
        withheld, applied = Denied(Fault("rights_changed", _WITHHELD.format(status=status))), _Applied()
        for ground in grounds:
            asking = Call(caller, Request(ground.tool, run_id=ground.run_id), self.reloader.catalogue)
            asking.arguments = ground.arguments
            try:
                await self.authority.find(asking)
                if len(grounds) > 1 and ground is grounds[0]:
                    inherit_labels(asking, grounds)
                for asking.touched in ground.touched:
                    decision = await self.authority.decide(asking)
                    if ground.tool not in REFERRING:
                        applied.append((asking.touched, decision.obligations.data_rules))
            except (Denied, Invalid):
                raise withheld from None
            if asking.rights != ground.rights:
                raise withheld
        return applied
