"""Searches the tools that a caller may use. Nothing about any other tool enters a score."""

import asyncio
import heapq
from collections.abc import Container, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from callwarden.identity.caller import Caller
from callwarden.pipeline.authority import Authority
from callwarden.providers.names import published
from callwarden.registry.catalogue import Catalogue
from callwarden.registry.listing import Listing
from callwarden.registry.reloader import Reloader
from callwarden.registry.tool import Tool
from callwarden.search.embedder import Embedder
from callwarden.search.lexical import Lexicon
from callwarden.workspace.layout import Workspace
from callwarden_policy.errors import Fault, Invalid

DEFAULT_LIMIT = 5
MAX_LIMIT = 50
MAX_QUERY = 20_000
_POLL_SECONDS = 0.25
_INDEXED_AHEAD = 300
"""From this many tools, the first request would notice the making of the index."""


class Index:
    def __init__(self, tools: Sequence[Listing]) -> None:
        self._numbers = {tool: number for number, tool in enumerate(tools)}
        self._lexicon = Lexicon(tools)

    def best(self, query: str, among: Sequence[Listing], limit: int, embedder: Embedder | None) -> list[str]:
        tools = {self._numbers[tool]: tool for tool in among}
        scores: Mapping[int, float] = self._lexicon.scores(query, tools)
        if embedder:
            scores = embedder.blend(query, tools, scores)
        ranked = heapq.nsmallest(limit, scores, key=lambda number: (-scores[number], number))
        asked = query.strip()
        named = [tool.name for tool in among if asked in (tool.name, published(tool.name))]
        return list(dict.fromkeys([*named, *(tools[number].name for number in ranked)]))[:limit]


class Finder:
    def __init__(self, workspace: Workspace, reloader: Reloader, authority: Authority) -> None:
        self._workspace, self._reloader, self._authority = workspace, reloader, authority
        # One thread, so that searches take neither the threads nor more than a core from calls.
        self._thread = ThreadPoolExecutor(1, "search")
        self._indexed: tuple[Catalogue, Index] | None = None
        self._embedder: Embedder | None = None
        self._following = asyncio.create_task(self._follow())

    async def search(
        self, caller: Caller, query: str, limit: int = DEFAULT_LIMIT, among: Container[str] | None = None
    ) -> list[Tool]:
        """The best first. A limit of 0 means the default. Raises Invalid for a query or limit out of bounds."""
        if not query.strip() or len(query) > MAX_QUERY:
            message = f"Say what the tool should do, in 1 to {MAX_QUERY} characters."
            raise Invalid(Fault("invalid_query", message, "query"))
        if not 0 <= limit <= MAX_LIMIT:
            raise Invalid(Fault("invalid_query", f"Ask for 1 to {MAX_LIMIT} tools.", "limit"))
        catalogue = self._reloader.catalogue
        offered = await self._authority.offered(caller, catalogue)
        tools = [tool.listing for tool in offered if among is None or tool.name in among]
        names = await asyncio.wrap_future(
            self._thread.submit(
                lambda: self._index(catalogue).best(query, tools, limit or DEFAULT_LIMIT, self._embedder)
            )
        )
        return [catalogue.tools[name] for name in names]

    async def aclose(self) -> None:
        self._following.cancel()
        self._thread.shutdown(wait=False, cancel_futures=True)
        await self._stop_embedding()

    def _index(self, catalogue: Catalogue) -> Index:
        if not self._indexed or self._indexed[0] is not catalogue:
            self._indexed = (catalogue, Index([tool.listing for tool in catalogue.tools.values()]))
        return self._indexed[1]

    async def _follow(self) -> None:
        seen = None
        while True:
            if (catalogue := self._reloader.catalogue) is not seen:
                seen, settings = catalogue, catalogue.settings.search
                if len(catalogue.tools) >= _INDEXED_AHEAD:
                    self._thread.submit(self._index, catalogue)
                if self._embedder and self._embedder.settings != settings:
                    await self._stop_embedding()
                if settings.embeds:
                    self._embedder = self._embedder or Embedder(settings, self._workspace)
                    self._embedder.follow([tool.listing for tool in catalogue.tools.values()])
            await asyncio.sleep(_POLL_SECONDS)

    async def _stop_embedding(self) -> None:
        embedder, self._embedder = self._embedder, None
        if embedder:
            await asyncio.to_thread(embedder.stop)
