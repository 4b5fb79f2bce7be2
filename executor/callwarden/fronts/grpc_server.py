"""The gRPC server, with health and reflection."""

from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from callwarden.core import Core
from callwarden.fronts.grpc_approvals import Approvals
from callwarden.fronts.grpc_audit import Audit
from callwarden.fronts.grpc_door import Door
from callwarden.fronts.grpc_tasks import TaskServicer
from callwarden.fronts.grpc_tools import Tools
from callwarden.fronts.mcp.front import McpFront
from callwarden.fronts.mcp.relay import Relays
from callwarden.v1 import (
    approvals_pb2,
    approvals_pb2_grpc,
    audit_pb2,
    audit_pb2_grpc,
    mcp_pb2,
    mcp_pb2_grpc,
    tasks_pb2,
    tasks_pb2_grpc,
    tools_pb2,
    tools_pb2_grpc,
)
from callwarden.workspace.settings import Tls
from callwarden_policy.errors import SetupError

_SERVICES = [
    service.full_name
    for module in (tools_pb2, mcp_pb2, approvals_pb2, audit_pb2, tasks_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Otherwise a second service on the port would silently take half the calls.
    ("grpc.enable_channelz", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.keepalive_time_ms", 60_000),  # Finds callers that vanished, so that their calls are cancelled.
)


class GrpcServer:
    def __init__(self, core: Core, mcp: McpFront) -> None:
        door = Door(core.authenticator, core.pipeline.metrics)
        self._server = grpc.aio.server(options=_OPTIONS)
        self._health = health.aio.HealthServicer()
        tools_pb2_grpc.add_ToolServiceServicer_to_server(Tools(door, core), self._server)
        approvals_pb2_grpc.add_ApprovalServiceServicer_to_server(Approvals(door, core.desk), self._server)
        audit_pb2_grpc.add_AuditServiceServicer_to_server(Audit(door, core), self._server)
        mcp_pb2_grpc.add_McpServiceServicer_to_server(Relays(mcp), self._server)
        tasks_pb2_grpc.add_TaskServiceServicer_to_server(TaskServicer(door, core), self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection(
            (*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME), self._server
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
        for name in ("", *_SERVICES):
            await self._health.set(name, status)

    async def stop(self, grace_seconds: float) -> None:
        """Takes no new calls, lets the others finish for so long, then cancels them."""
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace_seconds)
