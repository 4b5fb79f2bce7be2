"""What is said to a server outside any call: asking for its tools, and ending a session."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from typing import Any

from callwarden.outside import hindsight
from callwarden.outside.egress import Egress
from callwarden.upstream import pins
from callwarden.upstream.conversation import Conversation, Session
from callwarden.upstream.endpoint import Endpoint
from callwarden.upstream.wire import Wire
from callwarden.workspace.settings import Settings
from callwarden_policy.egress.grant import Bound, Grant
from callwarden_policy.errors import CallError
from callwarden_sandbox.egress.passage import Passage
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.limits import MB, lowest

_LEAVE_SECONDS = 2


@dataclass
class Errand:
    """It has a read tool's grant, and the tenant's credentials."""

    egress: Egress
    settings: Settings
    endpoint: Endpoint
    tenant: str
    attempts: list[dict[str, Any]] = field(default_factory=list)
    prints: str = ""

    async def survey(self, sandbox: Sandbox) -> pins.Offered:
        session = Session(self.endpoint, self.tenant)
        conversation = Conversation(sandbox, session, self._passage())
        try:
            await conversation.connect()
            return await conversation.tools()
        except CallError as error:
            raise hindsight.explained(error, conversation.passage, "", has_side_effects=False) from None
        finally:
            self.prints = conversation.stdout + conversation.stderr
            headers = session.headers
            session.reset()
            if headers:
                await self.take_leave(headers)

    async def take_leave(self, headers: dict[str, str]) -> None:
        """A server that misses it forgets the session in its own time."""
        with contextlib.suppress(CallError, TimeoutError):
            async with asyncio.timeout(_LEAVE_SECONDS):
                await Wire(self.endpoint.server, self._passage(), MB).send(
                    "DELETE", headers, b"", streams=False
                )

    def _passage(self) -> Passage:
        server, listed = self.endpoint.server, self.settings.egress_by_tenant.get(self.tenant)
        bounds = [] if listed is None else [Bound("The tenant's egress list", listed)]
        grant = Grant(self.endpoint.grants, bounds, True, server.own_grants)
        known = [name for name in server.secrets if name in self.settings.secrets]
        credentials = self.egress.credentials(self.settings, known, self.tenant)
        limits = lowest([server.limits], self.settings.ceiling)
        return self.egress.passage(self.tenant, grant, limits, credentials, self.attempts)
