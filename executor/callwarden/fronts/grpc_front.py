"""The gRPC front."""

import contextlib
import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from callwarden.fronts import messages
from callwarden.identity.authenticator import Authenticator, MayNotDelegate
from callwarden.identity.caller import Caller, Unauthenticated
from callwarden.identity.oidc import IssuerUnavailable
from callwarden.pipeline.admission import Overloaded
from callwarden.pipeline.call import Request
from callwarden.pipeline.pipeline import Pipeline
from callwarden.pipeline.release import NoSuchArtifact
from callwarden.v1 import tools_pb2 as pb
from callwarden.v1 import tools_pb2_grpc
from callwarden.workspace.settings import Tls
from callwarden_policy.errors import SetupError
from callwarden_policy.opa.client import PolicyError

type _Context = grpc.aio.ServicerContext[Any, Any]

SERVICE = pb.DESCRIPTOR.services_by_name["ToolService"].full_name
_STATUSES: dict[type[Exception], grpc.StatusCode] = {
    Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    MayNotDelegate: grpc.StatusCode.PERMISSION_DENIED,
    messages.Malformed: grpc.StatusCode.INVALID_ARGUMENT,
    Overloaded: grpc.StatusCode.RESOURCE_EXHAUSTED,
    NoSuchArtifact: grpc.StatusCode.NOT_FOUND,
    IssuerUnavailable: grpc.StatusCode.UNAVAILABLE,
    PolicyError: grpc.StatusCode.UNAVAILABLE,
    sqlite3.Error: grpc.StatusCode.UNAVAILABLE,
}
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Otherwise a second service on the port would silently take half the calls.
    ("grpc.enable_channelz", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.keepalive_time_ms", 60_000),  # Finds callers that vanished, so that their calls are cancelled.
)


class _Servicer(tools_pb2_grpc.ToolServiceServicer):
    def __init__(self, authenticator: Authenticator, pipeline: Pipeline) -> None:
        self._authenticator, self._pipeline = authenticator, pipeline

    @contextlib.asynccontextmanager
    async def _caller(self, context: _Context, end_user: str) -> AsyncIterator[Caller]:
        try:
            messages.check_names(end_user=end_user)
            credential = dict(context.invocation_metadata() or ()).get("authorization", "")
            yield await self._authenticator.authenticate(str(credential), end_user)
        except tuple(_STATUSES) as error:
            status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
            self._pipeline.metrics.rejected.labels(status.name).inc()
            await context.abort(status, str(error))

    async def Call(self, request: pb.CallRequest, context: _Context) -> pb.CallResponse:
        async with self._caller(context, request.end_user) as caller:
            names = {
                name: getattr(request, name) for name in ("tool", "idempotency_key", "run_id", "tool_call_id")
            }
            messages.check_names(**names)
            budget = messages.budget(request.max_output_bytes)
            result = await self._pipeline.call(
                caller, Request(arguments=request.arguments_json, max_output_bytes=budget, **names)
            )
            return pb.CallResponse(result=messages.result(result, request.tool_call_id))

    async def Check(self, request: pb.CheckRequest, context: _Context) -> pb.CheckResponse:
        async with self._caller(context, request.end_user) as caller:
            messages.check_names(tool=request.tool, run_id=request.run_id)
            asked = Request(request.tool, request.arguments_json, run_id=request.run_id, dry_run=True)
            return pb.CheckResponse(result=messages.result(await self._pipeline.call(caller, asked)))

    async def GetCall(self, request: pb.GetCallRequest, context: _Context) -> pb.GetCallResponse:
        async with self._caller(context, request.end_user) as caller:
            messages.check_names(call_id=request.call_id)
            result = await self._pipeline.release.get_call(
                caller, request.call_id, max(0.0, request.wait_seconds)
            )
            return pb.GetCallResponse(result=messages.result(result))

    async def ListTools(self, request: pb.ListToolsRequest, context: _Context) -> pb.ListToolsResponse:
        async with self._caller(context, request.end_user) as caller:
            return messages.page_of_tools(await self._pipeline.list_tools(caller), request.page_token)

    async def ReadArtifact(
        self, request: pb.ReadArtifactRequest, context: _Context
    ) -> pb.ReadArtifactResponse:
        async with self._caller(context, request.end_user) as caller:
            artifact = await self._pipeline.release.artifact(caller, request.artifact_id)
            page = artifact.page(request.offset, messages.budget(request.max_output_bytes))
            return pb.ReadArtifactResponse(page_json=page.decode())

    async def DownloadArtifact(
        self, request: pb.DownloadArtifactRequest, context: _Context
    ) -> AsyncIterator[pb.DownloadArtifactResponse]:
        async with self._caller(context, request.end_user) as caller:
            for data in (await self._pipeline.release.artifact(caller, request.artifact_id)).stream():
                yield pb.DownloadArtifactResponse(data=data)


class GrpcFront:
    def __init__(self, authenticator: Authenticator, pipeline: Pipeline) -> None:
        self._server = grpc.aio.server(options=_OPTIONS)
        self._health = health.aio.HealthServicer()
        tools_pb2_grpc.add_ToolServiceServicer_to_server(_Servicer(authenticator, pipeline), self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection(
            (SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), self._server
        )

    async def start(self, address: str, tls: Tls | None, root: Path) -> int:
        try:
            if tls is None:
                port = self._server.add_insecure_port(address)
            else:
                pair = ((root / tls.key).read_bytes(), (root / tls.certificate).read_bytes())
                clients = (root / tls.client_ca).read_bytes() if tls.client_ca else None
                port = self._server.add_secure_port(
                    address, grpc.ssl_server_credentials([pair], clients, clients is not None)
                )
        except (RuntimeError, OSError) as error:
            raise SetupError(
                f"gRPC cannot listen on {address}. Is the port taken, or a TLS file wrong? {error}"
            ) from error
        await self._server.start()
        return port

    async def set_ready(self, ready: bool) -> None:
        status = (
            health_pb2.HealthCheckResponse.SERVING if ready else health_pb2.HealthCheckResponse.NOT_SERVING
        )
        for name in ("", SERVICE):
            await self._health.set(name, status)

    async def stop(self, grace_seconds: float) -> None:
        """Takes no new calls, lets the others finish for so long, then cancels them."""
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace_seconds)
