"""AuditService."""

import contextlib
from collections.abc import AsyncIterator

import grpc
from pydantic_core import to_json

from callwarden.audit.query import FILTER_NAMES, BadQuery, Filters
from callwarden.audit.reader import AuditReader, MayNotRead
from callwarden.core import Core
from callwarden.fronts.grpc_door import Context, Door
from callwarden.identity.caller import Caller
from callwarden.pipeline.release import Stopping
from callwarden.v1 import audit_pb2 as pb
from callwarden.v1.audit_pb2_grpc import AuditServiceServicer
from callwarden_policy.errors import SetupError

_PAGE_SIZE = 50
_CHUNK_BYTES = 1_000_000


class Audit(AuditServiceServicer):
    def __init__(self, door: Door, core: Core) -> None:
        self._door, self._release = door, core.pipeline.release
        self._reader = AuditReader(core.store, core.committer)

    async def SearchAudit(self, request: pb.SearchAuditRequest, context: Context) -> pb.SearchAuditResponse:
        async with self._enter(context) as caller:
            page = await self._reader.page(
                caller,
                _filters(request.filter),
                request.page_size or _PAGE_SIZE,
                request.page_token,
                oldest_first=request.oldest_first,
            )
            return pb.SearchAuditResponse(
                records_json=map(_text, page.records),
                next_page_token=page.next_page_token,
                position=page.position,
            )

    async def FollowAudit(
        self, request: pb.FollowAuditRequest, context: Context
    ) -> AsyncIterator[pb.FollowAuditResponse]:
        async def caller_now() -> Caller:
            if self._release.stopping:
                raise Stopping("The service is stopping. Follow again from the last position.")
            return await self._door.caller(context, "")

        async with self._enter(context):
            async for page in self._reader.follow(caller_now, _filters(request.filter), request.position):
                yield pb.FollowAuditResponse(records_json=map(_text, page.records), position=page.position)

    async def GetCallStory(
        self, request: pb.GetCallStoryRequest, context: Context
    ) -> pb.GetCallStoryResponse:
        async with self._enter(context) as caller:
            if not (story := await self._reader.story(caller, request.call_id)):
                await context.abort(
                    grpc.StatusCode.NOT_FOUND, "The audit that you may read has no such call."
                )
            return pb.GetCallStoryResponse(story_json=_text(story))

    async def CountCalls(self, request: pb.CountCallsRequest, context: Context) -> pb.CountCallsResponse:
        async with self._enter(context) as caller:
            counts = await self._reader.counts(
                caller, request.since, request.until, request.step, request.tenant or None
            )
            return pb.CountCallsResponse(counts_json=_text(counts))

    async def ExportAudit(
        self, request: pb.ExportAuditRequest, context: Context
    ) -> AsyncIterator[pb.ExportAuditResponse]:
        async with self._enter(context) as caller:
            async for text in self._reader.export(
                caller, _filters(request.filter), request.format or "jsonl"
            ):
                for start in range(0, len(text), _CHUNK_BYTES):
                    yield pb.ExportAuditResponse(data=text[start : start + _CHUNK_BYTES])

    async def GetCheckpoint(
        self, request: pb.GetCheckpointRequest, context: Context
    ) -> pb.GetCheckpointResponse:
        async with self._enter(context) as caller:
            checkpoint = await self._reader.checkpoint(caller, request.tenant or None)
            return pb.GetCheckpointResponse(
                checkpoint_json=_text(checkpoint), public_key_pem=self._reader.public_key
            )

    @contextlib.asynccontextmanager
    async def _enter(self, context: Context) -> AsyncIterator[Caller]:
        async with self._door.enter(context) as caller:
            try:
                yield caller
            except MayNotRead as error:
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
            except BadQuery as error:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
            except SetupError as error:
                await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))


def _filters(given: pb.AuditFilter) -> Filters:
    return Filters(**{name: getattr(given, name) or None for name in FILTER_NAMES})


def _text(value: object) -> str:
    return to_json(value).decode()
