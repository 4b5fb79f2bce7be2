"""What each caller may use, kept for a short time. A caller's answers are together, so that a list is cheap."""

import asyncio
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from cachetools import LRUCache

from callwarden_policy.opa.answers import Access

SECONDS = 30
_ANSWERS = 1_000_000
"""About 30 MB, which is 200 callers of 5,000 tools."""
_CALLER_WEIGHT = 50


@dataclass
class Known:
    expires: float
    answers: dict[Hashable, Access] = field(default_factory=dict)
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)


class AccessCache:
    def __init__(self) -> None:
        self._callers: LRUCache[Hashable, Known] = LRUCache(
            _ANSWERS, lambda known: min(_CALLER_WEIGHT + len(known.answers), _ANSWERS)
        )

    def of(self, revision: str, caller: Hashable) -> Known:
        known, now = self._callers.get((revision, caller)), time.monotonic()
        if known is None or known.expires <= now:
            known = self._callers[revision, caller] = Known(now + SECONDS)
        return known

    def add(self, revision: str, caller: Hashable, answers: Iterable[tuple[Hashable, Access]]) -> None:
        known, distinct = self.of(revision, caller), dict[str, Access]()
        for tool, answer in answers:  # Most are alike, and one object serves for them all.
            known.answers[tool] = distinct.setdefault(answer.model_dump_json(), answer)
        self._callers[revision, caller] = known  # Weighs it again.
