"""Searches the tools that a caller may use. Nothing about any other tool enters a score."""

import asyncio
import re
from collections.abc import Container
from typing import TYPE_CHECKING

from callwarden.identity.caller import Caller
from callwarden.pipeline.authority import Authority
from callwarden.registry.reloader import Reloader
from callwarden.registry.tool import Tool
from callwarden_policy.errors import Fault, Invalid

if TYPE_CHECKING:
    from callwarden.workspace.layout import Workspace

DEFAULT_LIMIT = 5
MAX_LIMIT = 50
MAX_QUERY = 20_000


class Finder:
    def __init__(self, workspace: "Workspace", reloader: Reloader, authority: Authority) -> None:
        self._reloader, self._authority = reloader, authority

    async def search(
        self, caller: Caller, query: str, limit: int = DEFAULT_LIMIT, among: Container[str] | None = None
    ) -> list[Tool]:
        """The best first. A limit of 0 means the default. Raises Invalid for a query or limit out of bounds."""
        if not query.strip() or len(query) > MAX_QUERY:
            message = f"Say what the tool should do, in 1 to {MAX_QUERY} characters."
            raise Invalid(Fault("invalid_query", message, "query"))
        if not 0 <= limit <= MAX_LIMIT:
            raise Invalid(Fault("invalid_query", f"Ask for 1 to {MAX_LIMIT} tools.", "limit"))
        tools = await self._authority.offered(caller, self._reloader.catalogue)
        tools = [tool for tool in tools if among is None or tool.name in among]
        return (await asyncio.to_thread(_ranked, query, tools))[: limit or DEFAULT_LIMIT]

    async def aclose(self) -> None:
        pass


def _ranked(query: str, tools: list[Tool]) -> list[Tool]:
    def words(text: str) -> set[str]:
        return set(re.findall(r"[^\W_]+", text.casefold()))

    asked = words(query)
    shared = {tool: len(asked & words(f"{tool.name} {tool.listing.description}")) for tool in tools}
    return sorted(filter(shared.__getitem__, tools), key=shared.__getitem__, reverse=True)
