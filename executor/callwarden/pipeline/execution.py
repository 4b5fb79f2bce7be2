"""Gets an allowed call's output: from the cache, or from the jail with a breaker and retries."""

import asyncio
import hashlib
import random
import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from callwarden.budgets.breaker import Breaker
from callwarden.data.locations import Locator
from callwarden.data.reader import Table
from callwarden.outside.egress import bounds_of
from callwarden.pipeline.authority import Authority
from callwarden.pipeline.cache import Cache, Entry
from callwarden.pipeline.call import Call
from callwarden.pipeline.runner import Runner
from callwarden.registry.tool import SqlAction
from callwarden_policy.errors import CallError, Failed
from callwarden_sandbox.limits import exceeded

ATTEMPTS = 3
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.5
"""A longer wait is the caller's to make."""
_ALREADY_WAITED = ("source_busy",)


@dataclass
class Execution:
    runner: Runner
    authority: Authority
    locator: Locator
    cache: Cache
    breaker: Breaker

    def check_circuit(self, call: Call) -> None:
        """Comes before a call is charged. The cache may still answer for a tool that is down."""
        if not (call.request.dry_run or call.tool.declaration.seconds_cached):
            self.breaker.check(_circuit(call))

    async def output(self, call: Call) -> bytes | Table:
        assert call.decision
        if call.has_side_effects:
            try:
                self.cache.clear(call.caller.tenant)
                return await self._run(call)
            finally:
                self.cache.clear(call.caller.tenant)
        seconds = call.tool.declaration.seconds_cached
        if not seconds or call.decision.risk != "read":
            return await self._run(call)

        async def make() -> Entry:
            began, earlier = time.monotonic(), len(call.queries)
            output = await self._run(call)
            made = call.queries[earlier:]
            answered = all(map(_was_answered, call.egress))
            whole = answered and not call.artifacts and not any("code" in query for query in made)
            return Entry(
                output, [query["query"] for query in made if "query" in query], began, seconds if whole else 0
            )

        entry, hit = await self.cache.get(call.caller.tenant, await self._key(call), make)
        if hit:
            for touched in entry.touched:
                await self.authority.allow_reading(call, touched)
            call.result.cache_age = time.monotonic() - entry.made_at
        return entry.output

    async def _key(self, call: Call) -> Hashable:
        tool, obligations = call.tool, call.obligations
        versions = []
        for name, source in tool.sources.items():
            located = await self.locator.locate(name, source, call.caller.tenant)
            versions.append(repr((located.image, located.version, source)))
        # A query sees nothing of the caller but its rules. Any other code is told who calls.
        who = (
            None
            if isinstance(tool.action, SqlAction)
            else (call.caller.facts, call.caller.scope, call.result.revision)
        )
        parts = [
            tool.version,
            sorted(call.arguments.items()),
            obligations.data_rules,
            call.limits,
            versions,
            who,
        ]
        if tool.definition.grants:
            secrets = [call.catalogue.settings.secrets[name] for name in tool.declaration.secrets]
            parts.append(repr((bounds_of(call), obligations.read_egress, secrets)))
        return hashlib.sha256(to_json(parts)).digest()

    async def _run(self, call: Call) -> bytes | Table:
        circuit = _circuit(call)
        if call.tool.declaration.seconds_cached:
            self.breaker.check(circuit)
        try:
            output = await self._attempts(call)
        except CallError as error:
            self.breaker.note(circuit, error)
            raise
        self.breaker.note(circuit, None)
        return output

    async def _attempts(self, call: Call) -> bytes | Table:
        """All attempts share the call's CPU and wall time."""
        end, limits, rows_read = time.monotonic() + call.limits.wall_seconds, call.limits, call.rows_read
        while True:
            call.attempts += 1
            try:
                return await self.runner.run(call)
            except Failed as error:
                pause = _FIRST_PAUSE_SECONDS * 3 ** (call.attempts - 1) * random.uniform(0.5, 1.5)
                pause = max(pause, error.retry_after)
                left = end - time.monotonic() - pause
                safe = not call.has_side_effects or call.tool.declaration.idempotent
                passing = (error.retryable or error.code == "tool_died") and error.code not in _ALREADY_WAITED
                if not (
                    safe
                    and passing
                    and call.attempts < ATTEMPTS
                    and min(left, _LONGEST_PAUSE_SECONDS) > pause
                ):
                    raise exceeded("time_limit", limits) if error.code == "time_limit" else error from None
            await asyncio.sleep(pause)
            call.limits, call.rows_read, call.artifacts = (
                limits.model_copy(update={"wall_seconds": left}),
                rows_read,
                [],
            )


def _was_answered(attempt: dict[str, Any]) -> bool:
    """A tool may make an output of a request that failed. One that stops reading early has its answer."""
    status: int = attempt.get("status", 500)
    return attempt["verdict"] in ("allowed", "interrupted") and status < 500 and status != 429


def _circuit(call: Call) -> Hashable:
    return call.caller.tenant, call.tool.name, call.tool.version
