"""Keeps each caller's sessions for a while, within a bounded total."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from callwarden.upstream.conversation import Session
from callwarden.upstream.endpoint import Endpoint

MAX_IDLE_PROCESSES = 32
MAX_IDLE_MEMORY_MB = 2048
MAX_IDLE_REMOTE = 2000


class Sessions:
    def __init__(self, take_leave: Callable[[Endpoint, str, dict[str, str]], None]) -> None:
        """`take_leave` tells a remote server, for a tenant, that the session in these headers is over."""
        self._sessions: dict[Hashable, Session] = {}
        self._take_leave = take_leave

    @contextlib.contextmanager
    def of(self, owner: Hashable, endpoint: Endpoint, tenant: str) -> Iterator[Session]:
        key = (endpoint.version, tenant, owner)
        if is_new := key not in self._sessions:
            self._sessions[key] = Session(endpoint, tenant)
        session = self._sessions[key]
        session.endpoint, session.users = endpoint, session.users + 1
        try:
            yield session
        finally:
            session.users, session.last_used = session.users - 1, time.monotonic()
            if not (session.users or (session.revision and endpoint.server.idle_seconds)):
                self._end(key)
            elif is_new:
                self._make_room()

    async def tend(self) -> None:
        for key, session in list(self._sessions.items()):
            if session.users or self._sessions.get(key) is not session:
                continue
            if time.monotonic() - session.last_used > session.endpoint.server.idle_seconds:
                self._end(key)
            elif session.process:
                await self._check(session)
        self._make_room()

    async def _check(self, session: Session) -> None:
        session.users += 1
        try:
            async with session.turn:
                if session.process and not await session.process.is_at_rest():
                    session.reset()
        finally:
            session.users -= 1

    def _make_room(self) -> None:
        idle = {key: session for key, session in self._sessions.items() if not session.users}
        local = {key: session for key, session in idle.items() if session.process}
        remote = {key: session for key, session in idle.items() if not session.process}
        while len(local) > MAX_IDLE_PROCESSES or _memory_mb(local) > MAX_IDLE_MEMORY_MB:
            self._end_one_of(local)
        while len(remote) > MAX_IDLE_REMOTE:
            self._end_one_of(remote)

    def _end_one_of(self, idle: dict[Hashable, Session]) -> None:
        """The tenant that has the most loses its oldest, so that it cannot crowd out the others."""
        counts = Counter(session.tenant for session in idle.values())
        key = min(idle, key=lambda key: (-counts[idle[key].tenant], idle[key].last_used))
        del idle[key]
        self._end(key)

    def _end(self, key: Hashable) -> None:
        if session := self._sessions.pop(key, None):
            if session.headers:
                self._take_leave(session.endpoint, session.tenant, session.headers)
            session.reset()

    def close(self) -> None:
        for key in list(self._sessions):
            self._end(key)


def _memory_mb(sessions: dict[Hashable, Session]) -> float:
    return sum(session.process.memory_mb for session in sessions.values() if session.process)
