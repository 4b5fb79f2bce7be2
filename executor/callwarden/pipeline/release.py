"""The one door for whatever was stored: it opens only to the caller who made it, with the same rights."""

from callwarden.identity.caller import Caller
from callwarden.pipeline.artifacts import Stored
from callwarden.pipeline.authority import Authority
from callwarden.pipeline.call import Result
from callwarden.pipeline.ledger import Ledger
from callwarden.registry.reloader import Reloader
from callwarden.store.database import Row
from callwarden.store.store import Store
from callwarden_policy.errors import CallError, Denied, Fault

MAX_WAIT_SECONDS = 60
_UNFINISHED = ("running", "pending_approval")
_RUNNING = Fault("still_running", "The call is still running. Ask for it again by its call id.")
_NOT_KEPT = Fault(
    "result_not_kept", "The call succeeded, but a read without an idempotency key is not stored. Call again."
)


class NoSuchArtifact(Exception):
    def __init__(self) -> None:
        super().__init__("There is no such artifact for you. It may have expired; make the call again.")


class Release:
    def __init__(self, store: Store, ledger: Ledger, authority: Authority, reloader: Reloader) -> None:
        self._store, self._ledger, self._authority, self._reloader = store, ledger, authority, reloader

    async def get_call(self, caller: Caller, call_id: str, wait_seconds: float) -> Result:
        row = self._ledger.by_id(caller.scope, call_id)
        if row is None:
            return Result(call_id).end(
                "invalid",
                Fault(
                    "unknown_call", "You have no such call. A read without an idempotency key is not stored."
                ),
            )
        try:
            row = await self._ledger.settled(row, min(wait_seconds, MAX_WAIT_SECONDS), _UNFINISHED)
            return await self.result(caller, row)
        except CallError as error:
            return Result(call_id).end_with(error)

    async def result(self, caller: Caller, row: Row) -> Result:
        await self._check(caller, row)
        result = self._ledger.result_of(row)
        if result.status == "running":
            return result.end("running", _RUNNING, retryable=True)
        return result.end("expired", _NOT_KEPT) if result.status == "ok" and not row["result"] else result

    async def artifact(self, caller: Caller, artifact_id: str) -> Stored:
        try:
            stored = Stored(self._store, artifact_id)
            await self._check(caller, self._ledger.by_id(caller.scope, stored.call_id))
        except (KeyError, Denied):
            raise NoSuchArtifact from None
        return stored

    async def _check(self, caller: Caller, row: Row | None) -> None:
        if (
            row is None
            or await self._authority.rights(caller, self._reloader.catalogue, row["tool"]) != row["rights"]
        ):
            message = (
                "Your rights have changed since that call was made, so its result is withheld. Tell the user."
            )
            raise Denied(Fault("rights_changed", message))
