"""The sessions of clients from before 2026-07-28. They serve only to tell whose request a cancellation means.

An id is signed for its caller instead of stored, so sessions take no memory and outlast a restart.
"""

import hmac
import secrets

from cachetools import LRUCache

from callwarden.identity.caller import Caller
from callwarden.store.sealing import Sealer

_ENDINGS_REMEMBERED = 10_000


class Sessions:
    def __init__(self, sealer: Sealer) -> None:
        self._sealer = sealer
        self._ended: LRUCache[str, None] = LRUCache(_ENDINGS_REMEMBERED)

    def open(self, caller: Caller) -> str:
        return self._signed(secrets.token_hex(16), caller)

    def is_open(self, session: str, caller: Caller) -> bool:
        expected = self._signed(session.partition(".")[0], caller)
        return hmac.compare_digest(session.encode(), expected.encode()) and session not in self._ended

    def end(self, session: str) -> None:
        self._ended[session] = None

    def _signed(self, nonce: str, caller: Caller) -> str:
        return f"{nonce}.{self._sealer.digest('mcp session', caller.tenant, (caller.scope + nonce).encode())}"
