"""Which tools differ from what was reviewed. A server can show each tenant something else, so each has its own."""

import logging
import time
from dataclasses import dataclass, field
from functools import partial

from callwarden.audit.committer import Committer
from callwarden.audit.record import Record
from callwarden.pipeline.result import Result, end_stored_call
from callwarden.registry.catalogue import Catalogue
from callwarden.registry.reloader import Reloader
from callwarden.store import calls
from callwarden.store.store import Store
from callwarden.upstream.definitions import prefixed
from callwarden.upstream.endpoint import McpAction
from callwarden_policy.errors import Fault

log = logging.getLogger(__name__)

HELD = Fault(
    "tool_held",
    "The server has changed or withdrawn this tool, so it is held until an operator reviews it. Nothing was sent. "
    "Do without it, or tell the user.",
)
VOID = Fault("approval_void", "The server changed the tool after the call was held, so it did not run.")
_REVIEW = "Run: callwarden upstream review"


@dataclass
class Sighting:
    """What a server last offered to a tenant, if that was not what was reviewed."""

    action: McpAction
    digests: dict[str, str]
    at: float = field(default_factory=time.monotonic)
    surveys: int = 0

    @property
    def differences(self) -> dict[str, str]:
        pinned, wants = self.action.pins, self.action.endpoint.server.wants
        return {
            name: "new" if name not in pinned else "changed" if name in self.digests else "removed"
            for name in sorted(pinned.keys() | self.digests.keys())
            if pinned.get(name) != self.digests.get(name) and wants(name)
        }

    @property
    def held(self) -> list[str]:
        server = self.action.endpoint.server
        return [prefixed(server, name) for name, how in self.differences.items() if how != "new"]


class Holds:
    def __init__(self, store: Store, committer: Committer, reloader: Reloader) -> None:
        self._store, self._committer, self._reloader = store, committer, reloader
        self._sightings: dict[tuple[str, str], Sighting] = {}
        self._followed: Catalogue | None = None

    def is_held(self, tenant: str, action: McpAction) -> bool:
        seen = self.current().get((tenant, action.endpoint.server.name))
        return seen is not None and seen.digests.get(action.tool) != action.pins[action.tool]

    async def note(
        self, tenant: str, action: McpAction, digests: dict[str, str], call_id: str | None
    ) -> None:
        server = action.endpoint.server.name
        earlier, seen = self.current().get((tenant, server)), Sighting(action, digests)
        if earlier and earlier.digests == digests:
            earlier.at = seen.at
            return
        if not (differences := seen.differences) and not earlier:
            return
        tools = [
            {"tool": name, "change": how, "pinned": action.pins.get(name), "offered": digests.get(name)}
            for name, how in differences.items()
        ]
        kind = "upstream_changed" if differences else "upstream_restored"
        await self._committer.record(
            Record(tenant, kind, {}, {"server": server, "tools": tools, "found_by": call_id})
        )
        await self._void_approvals(tenant, seen.held)
        if differences:
            self._sightings[tenant, server], self._followed = seen, None
            log.warning("The server %s shows the tenant %s tools that need a review.", server, tenant)
        else:
            self._sightings.pop((tenant, server), None)

    async def _void_approvals(self, tenant: str, tools: list[str]) -> None:
        hours = self._reloader.catalogue.settings.result_hours
        for status in ("pending_approval", "approved") if tools else ():
            for row in calls.with_status(self._store.reading, status):
                if row["tenant"] == tenant and row["tool"] in tools:
                    result = Result(row["id"]).end("denied", VOID, HELD)
                    end = partial(
                        end_stored_call,
                        row=row,
                        result=result,
                        hours=hours,
                        claim=bool(row["idempotency_key"]),
                    )
                    await self._committer.commit(end)

    def current(self) -> dict[tuple[str, str], Sighting]:
        """By tenant and server. After a review, what the server offered is compared with the new pins."""
        if self._sightings and self._followed is not (catalogue := self._reloader.catalogue):
            self._followed, actions = catalogue, (tool.action for tool in catalogue.tools.values())
            latest = {each.endpoint.version: each for each in actions if isinstance(each, McpAction)}
            for key, seen in list(self._sightings.items()):
                if action := latest.get(seen.action.endpoint.version):
                    # A pin that was renewed is newer than the sighting.
                    renewed = dict(action.pins.items() - seen.action.pins.items())
                    seen.action, seen.digests = action, seen.digests | renewed
                if not (action and seen.differences):
                    del self._sightings[key]
        return self._sightings

    def problems(self) -> list[str]:
        return sorted(
            {
                f"{server}: held, since the server changed or removed them: {', '.join(held)}. {_REVIEW} {server}"
                for (_, server), seen in self.current().items()
                if (held := seen.held)
            }
        )

    def warnings(self) -> list[str]:
        """Health is public, so it repeats nothing that a server wrote and nobody reviewed."""
        return sorted(
            {
                f"{server}: the server has new tools, which nobody is offered. {_REVIEW} {server}"
                for (_, server), seen in self.current().items()
                if "new" in seen.differences.values()
            }
        )
