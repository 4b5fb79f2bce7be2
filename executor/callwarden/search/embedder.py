"""Loads the model and embeds tools in a thread of its own, which nothing waits for."""

import contextlib
import logging
import os
import queue
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from callwarden.registry.listing import Listing
from callwarden.search.settings import Search
from callwarden.workspace.layout import Workspace
from callwarden_policy.errors import SetupError

if TYPE_CHECKING:
    from callwarden.search.encoder import Encoder
    from callwarden.search.semantic import Meaning

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60
_NICENESS = 10


class Embedder:
    def __init__(self, settings: Search, workspace: Workspace) -> None:
        self.settings, self._workspace = settings, workspace
        self._encoder: Encoder | None = None
        self._meanings: dict[Listing, Meaning] = {}
        self._wanted: queue.SimpleQueue[Sequence[Listing]] = queue.SimpleQueue()
        self._stopping = threading.Event()
        # A daemon, since a download cannot be interrupted and must not hold up a shutdown.
        self._thread = threading.Thread(target=self._work, name="embedder", daemon=True)
        self._thread.start()

    def follow(self, tools: Sequence[Listing]) -> None:
        with contextlib.suppress(queue.Empty):
            self._wanted.get_nowait()  # Only the latest matters.
        self._wanted.put(tools)

    def blend(
        self, query: str, tools: Mapping[int, Listing], lexical: Mapping[int, float]
    ) -> Mapping[int, float]:
        """The lexical scores stand until every one of these tools has its vectors."""
        known = self._meanings
        if not self._encoder or not all(tool in known for tool in tools.values()):
            return lexical
        from callwarden.search.semantic import blend

        return blend(self._encoder, query, {number: known[tool] for number, tool in tools.items()}, lexical)

    def stop(self) -> None:
        self._stopping.set()
        self._wanted.put(())
        self._thread.join(2)

    def _work(self) -> None:
        thread = threading.get_native_id()
        os.setpriority(os.PRIO_PROCESS, thread, max(_NICENESS, os.getpriority(os.PRIO_PROCESS, thread)))
        while not self._stopping.is_set():
            try:
                self._embed_until_stopped()
            except SetupError as error:
                log.error("Search is by words alone until this is mended. %s", error)
                self._stopping.wait(_RETRY_SECONDS)

    def _embed_until_stopped(self) -> None:
        from callwarden.search.encoder import Encoder
        from callwarden.search.semantic import meaning_of
        from callwarden.search.vector_file import VectorFile

        self._encoder = encoder = Encoder(self.settings, self._workspace.root)
        vectors = VectorFile(self._workspace.state, encoder)
        while not self._stopping.is_set():
            tools = self._wanted.get()
            self._meanings = {tool: self._meanings[tool] for tool in tools if tool in self._meanings}
            for tool in tools:
                if not self._wanted.empty():
                    break
                if tool not in self._meanings:
                    self._meanings[tool] = meaning_of(tool, encoder, vectors.embed)
            vectors.save()
            if tools and len(self._meanings) == len(tools):
                vectors.forget_unused()
                log.info("Search by meaning covers all %d tools.", len(tools))
