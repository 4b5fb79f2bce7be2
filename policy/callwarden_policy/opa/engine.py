"""The active policy: a supervised OPA of our own, or somebody else's."""

import asyncio
import contextlib
import logging
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from callwarden_policy.errors import SetupError
from callwarden_policy.opa.access_cache import AccessCache
from callwarden_policy.opa.answers import Access, Decision, Review
from callwarden_policy.opa.bundle import Bundle
from callwarden_policy.opa.client import OpaClient, PolicyError
from callwarden_policy.opa.server import OpaServer

log = logging.getLogger(__name__)

_LONG_LIST = 100
_RETRY_SECONDS = 1.0

type Keyed = tuple[Hashable, Mapping[str, Any]]
"""A part of the policy input, with a key that changes whenever the part does."""


class Policy:
    """Until a subclass has a good revision, every question fails."""

    def __init__(self) -> None:
        self.revision = ""
        self.outage = "no policy has loaded"
        self.reads_usage = True
        """False only if no rule can depend on input.usage."""
        self._client: OpaClient | None = None
        self._access = AccessCache()

    async def decide(self, policy_input: Mapping[str, Any]) -> Decision:
        return await self._connected().decide(policy_input)

    async def review(self, policy_input: Mapping[str, Any]) -> Review:
        return await self._connected().review(policy_input)

    async def places(self, rule: str, policy_input: Mapping[str, Any]) -> list[str]:
        return await self._connected().places(rule, policy_input)

    async def access(self, caller: Keyed, tools: Sequence[Keyed]) -> list[Access]:
        """One round trip for all the answers that are not cached. A decision asks the same rules afresh."""
        known = self._access.of(self.revision, caller[0])
        answers = [known.answers.get(key) for key, _ in tools]
        if not all(answers):
            # Lists that come together wait for the first one's answer. A call waits for no list.
            async with known.asking if len(tools) > _LONG_LIST else contextlib.nullcontext():
                answers = [known.answers.get(key) for key, _ in tools]
                if missing := [index for index, answer in enumerate(answers) if answer is None]:
                    fresh = await self._connected().access(caller[1], [tools[index][1] for index in missing])
                    for index, answer in zip(missing, fresh.tools, strict=True):
                        answers[index] = answer
                    keys = (tools[index][0] for index in missing)
                    self._access.add(fresh.revision, caller[0], zip(keys, fresh.tools, strict=True))
        return [answer for answer in answers if answer is not None]

    def _connected(self) -> OpaClient:
        if self._client is None:
            raise PolicyError(self.outage, unavailable=True)
        return self._client

    async def activate(self, bundle: Bundle) -> None:
        raise NotImplementedError

    async def supervise(self) -> None:
        raise NotImplementedError

    async def aclose(self) -> None:
        raise NotImplementedError


class ManagedPolicy(Policy):
    def __init__(self, opa: Path, folder: Path) -> None:
        super().__init__()
        self._opa, self._folder = opa, folder
        self._server: OpaServer | None = None
        self._changing = asyncio.Lock()

    async def activate(self, bundle: Bundle) -> None:
        """A revision gets a new process, so that no decision can see half of an edit."""
        if bundle.revision == self.revision:
            return
        async with self._changing:
            server = OpaServer(self._opa, bundle, self._folder)
            try:
                await server.start()
                server, self._server, self._client = self._server, server, server.client  # type: ignore[assignment]
                self.revision, self.outage, self.reads_usage = bundle.revision, "", bundle.reads_usage
            finally:
                if server:
                    await server.close()

    async def supervise(self) -> None:
        unanswered = 0
        while True:
            await asyncio.sleep(_RETRY_SECONDS / 4)
            async with self._changing:
                if not self._server:
                    continue
                try:
                    await self._server.client.revision()
                    self.outage, unanswered = "", 0
                    continue
                except PolicyError as error:
                    self.outage, unanswered = error.detail, unanswered + 1
                if not self._server.is_running() or unanswered > 2:
                    log.error("Restarting OPA. %s", self.outage)
                    try:
                        await self._server.start()
                        self.outage, unanswered = "", 0
                    except (SetupError, OSError) as error:
                        self.outage = str(error)
                        await asyncio.sleep(_RETRY_SECONDS)

    async def aclose(self) -> None:
        if self._server:
            await self._server.close()


class ExternalPolicy(Policy):
    """Whoever runs that OPA gives it the bundle; here it is only asked."""

    def __init__(self, url: str, client: OpaClient) -> None:
        super().__init__()
        self._url = url
        self._client = client

    async def activate(self, bundle: Bundle) -> None:
        await self._poll()
        if not self.outage and bundle.workspace_modules and bundle.revision != self.revision:
            raise SetupError(
                f"rego/ is revision {bundle.revision}, but {self._url} serves {self.revision}. "
                "Give it the output of `callwarden policy bundle`."
            )

    async def supervise(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_SECONDS)
            await self._poll()

    async def _poll(self) -> None:
        try:
            self.revision, self.outage = await self._connected().revision(), ""
        except PolicyError as error:
            cure = "" if error.retryable else ". It must serve the output of `callwarden policy bundle`"
            self.outage = f"{self._url}: {error.detail}{cure}"

    async def aclose(self) -> None:
        await self._connected().close()
