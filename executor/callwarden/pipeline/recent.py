"""Results that a later call may refer to. A plain read is not stored, so its output waits in memory."""

import time
from typing import NamedTuple

from cachetools import TTLCache
from pydantic_core import to_json

from callwarden.pipeline.call import Call
from callwarden.pipeline.grounds import Ground, Referred

KEPT_MINUTES = 30
_TENANT_BYTES = 32 << 20
_ALL_BYTES = 128 << 20
_ENTRY_BYTES = 4000
_SWEEP_SECONDS = 10


class _Entry(NamedTuple):
    referred: Referred
    size: int


class Recent:
    """Each tenant has its own room, so that one cannot push out another's results."""

    def __init__(self) -> None:
        self._tenants: dict[str, TTLCache[tuple[str, str], _Entry]] = {}
        self._swept = 0.0

    def keep(self, call: Call) -> None:
        if not call.result.is_referable or call.result.artifacts or call.is_kept:
            return  # Nothing to refer to, or it is in the store.
        size = len(call.whole_output) + len(to_json(call.arguments)) + _ENTRY_BYTES * (1 + len(call.read))
        if size > _TENANT_BYTES:
            return
        if (kept := self._tenants.get(call.caller.tenant)) is None:
            kept = TTLCache(_TENANT_BYTES, KEPT_MINUTES * 60, getsizeof=lambda entry: entry.size)
            self._tenants[call.caller.tenant] = kept
        kept[call.caller.scope, call.id] = _Entry(Referred(call.whole_output, [Ground.of(call)]), size)
        if len(self._tenants) > _ALL_BYTES // _TENANT_BYTES:
            self._make_room()

    def find(self, tenant: str, scope: str, call_id: str) -> Referred | None:
        entry = self._tenants[tenant].get((scope, call_id)) if tenant in self._tenants else None
        return entry and entry.referred

    def forget(self, tenant: str) -> None:
        self._tenants.pop(tenant, None)

    def sweep(self) -> None:
        if time.monotonic() > self._swept + _SWEEP_SECONDS:
            self._swept = time.monotonic()
            self._tenants = {tenant: kept for tenant, kept in self._tenants.items() if len(kept)}

    def _make_room(self) -> None:
        """The tenant that holds the most gives way."""
        while sum(kept.currsize for kept in self._tenants.values()) > _ALL_BYTES:
            max(self._tenants.values(), key=lambda kept: kept.currsize).popitem()
