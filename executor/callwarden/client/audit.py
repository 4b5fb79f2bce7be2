"""The clients' methods for reading the audit. They need the role auditor, admin or operator."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NamedTuple, TypedDict, Unpack

from callwarden.client.connection import Connection
from callwarden.client.errors import CallwardenError, Unavailable, translated
from callwarden.client.exchanges import Exchange, Rpc
from callwarden.v1 import audit_pb2 as pb

type Json = dict[str, Any]

_MAX_PAGE = 1000
_RECONNECTS, _RECONNECT_SECONDS = 120, 0.5


class AuditFilter(TypedDict, total=False):
    """Times are ISO 8601, in UTC unless they have an offset; or how long ago, such as "24h"."""

    tenant: str
    subject: str
    end_user: str
    tool: str
    status: str
    code: str
    kind: str
    call_id: str
    run_id: str
    trace_id: str
    since: str
    until: str


class _Found(NamedTuple):
    records: list[Json]
    position: str


class _AuditExchanges(Connection):
    _do: Callable[..., Any]

    def _ask(self, method: str, request: Any) -> Exchange[Any]:
        if self._exchanges.end_user:
            raise CallwardenError("Nobody reads the audit on behalf of an end user. Use your own credential.")
        return self._exchanges._retried(method, request)

    def _search(self, limit: int, filters: AuditFilter) -> Exchange[_Found]:
        request, found, position = pb.SearchAuditRequest(filter=pb.AuditFilter(**filters)), list[str](), ""
        while not position or (request.page_token and len(found) < limit):
            request.page_size = max(min(limit - len(found), _MAX_PAGE), 1)
            page = yield from self._ask("SearchAudit", request)
            found += page.records_json
            request.page_token, position = page.next_page_token, position or page.position
        return _Found([json.loads(text) for text in reversed(found[:limit])], position)

    def _document(self, method: str, request: Any, field: str) -> Exchange[Json]:
        return dict(json.loads(getattr((yield from self._ask(method, request)), field)))

    def _story(self, call_id: str) -> Exchange[Json]:
        return self._document("GetCallStory", pb.GetCallStoryRequest(call_id=call_id), "story_json")

    def _counts(self, **asked: str) -> Exchange[Json]:
        return self._document("CountCalls", pb.CountCallsRequest(**asked), "counts_json")

    def _checkpoint(self, tenant: str) -> Exchange[Json]:
        return self._document("GetCheckpoint", pb.GetCheckpointRequest(tenant=tenant), "checkpoint_json")

    def _public_key(self) -> Exchange[str]:
        return str((yield from self._ask("GetCheckpoint", pb.GetCheckpointRequest())).public_key_pem)

    def _following(self, position: str, filters: AuditFilter) -> Any:
        request = pb.FollowAuditRequest(filter=pb.AuditFilter(**filters), position=position)
        return self._start(Rpc("FollowAudit", request))

    def _exporting(self, form: str, filters: AuditFilter) -> Any:
        return self._start(
            Rpc("ExportAudit", pb.ExportAuditRequest(filter=pb.AuditFilter(**filters), format=form))
        )


class AuditMethods(_AuditExchanges):
    def search_audit(self, limit: int = 50, **filters: Unpack[AuditFilter]) -> list[Json]:
        """The newest records that match, oldest first."""
        return list(self._do(self._search(limit, filters)).records)

    def follow_audit(self, limit: int = 0, **filters: Unpack[AuditFilter]) -> Iterator[Json]:
        """The newest `limit` records, then each new one. It misses none over a restart of up to a minute."""
        records, position = self._do(self._search(limit, filters))
        yield from records
        failures = 0
        while True:
            try:
                with translated():
                    for page in self._following(position, filters):
                        position, failures = page.position, 0
                        yield from map(json.loads, page.records_json)
            except Unavailable:
                if (failures := failures + 1) > _RECONNECTS:
                    raise
            time.sleep(_RECONNECT_SECONDS)

    def call_story(self, call_id: str) -> Json:
        """All that is recorded of one call, as one account. Raises NotFound."""
        return dict(self._do(self._story(call_id)))

    def count_calls(self, since: str = "24h", until: str = "", *, step: str = "", tenant: str = "") -> Json:
        """Calls, denials, limits hit and latency: `buckets` by the minute, hour or day, and their `total`."""
        return dict(self._do(self._counts(since=since, until=until, step=step, tenant=tenant)))

    def export_audit(self, format: str = "jsonl", **filters: Unpack[AuditFilter]) -> Iterator[bytes]:
        """The pieces of a file in jsonl, csv or ocsf."""
        with translated():
            yield from (each.data for each in self._exporting(format, filters))

    def audit_checkpoint(self, tenant: str = "") -> Json:
        """The chains' heads, signed. Keep it where the service cannot write."""
        return dict(self._do(self._checkpoint(tenant)))

    def audit_public_key(self) -> str:
        return str(self._do(self._public_key()))


class AsyncAuditMethods(_AuditExchanges):
    async def search_audit(self, limit: int = 50, **filters: Unpack[AuditFilter]) -> list[Json]:
        return list((await self._do(self._search(limit, filters))).records)

    async def follow_audit(self, limit: int = 0, **filters: Unpack[AuditFilter]) -> AsyncIterator[Json]:
        records, position = await self._do(self._search(limit, filters))
        for record in records:
            yield record
        failures = 0
        while True:
            stream = self._following(position, filters)
            try:
                with translated():
                    async for page in stream:
                        position, failures = page.position, 0
                        for text in page.records_json:
                            yield json.loads(text)
            except Unavailable:
                if (failures := failures + 1) > _RECONNECTS:
                    raise
            finally:
                stream.cancel()
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def call_story(self, call_id: str) -> Json:
        return dict(await self._do(self._story(call_id)))

    async def count_calls(
        self, since: str = "24h", until: str = "", *, step: str = "", tenant: str = ""
    ) -> Json:
        return dict(await self._do(self._counts(since=since, until=until, step=step, tenant=tenant)))

    async def export_audit(
        self, format: str = "jsonl", **filters: Unpack[AuditFilter]
    ) -> AsyncIterator[bytes]:
        with translated():
            async for each in self._exporting(format, filters):
                yield each.data

    async def audit_checkpoint(self, tenant: str = "") -> Json:
        return dict(await self._do(self._checkpoint(tenant)))

    async def audit_public_key(self) -> str:
        return str(await self._do(self._public_key()))
