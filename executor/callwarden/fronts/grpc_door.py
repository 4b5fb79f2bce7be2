"""What every request starts with: a caller, and the one table from errors to gRPC statuses."""

import contextlib
import sqlite3
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import grpc

from callwarden.audit.committer import NotRecorded
from callwarden.fronts import messages
from callwarden.identity.authenticator import Authenticator, MayNotDelegate
from callwarden.identity.caller import Caller, Unauthenticated
from callwarden.identity.oidc import IssuerUnavailable
from callwarden.metrics import Metrics
from callwarden.pipeline.admission import Overloaded
from callwarden.pipeline.artifacts import NoSuchArtifact
from callwarden.pipeline.origin import NO_ORIGIN, Origin
from callwarden.pipeline.release import Stopping
from callwarden.tasks.reading import NoSuchTask
from callwarden_policy.opa.client import PolicyError

type Context = grpc.aio.ServicerContext[Any, Any]

_STATUSES: dict[type[Exception], grpc.StatusCode] = {
    Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    MayNotDelegate: grpc.StatusCode.PERMISSION_DENIED,
    messages.Malformed: grpc.StatusCode.INVALID_ARGUMENT,
    Overloaded: grpc.StatusCode.RESOURCE_EXHAUSTED,
    NoSuchArtifact: grpc.StatusCode.NOT_FOUND,
    NoSuchTask: grpc.StatusCode.NOT_FOUND,
    IssuerUnavailable: grpc.StatusCode.UNAVAILABLE,
    PolicyError: grpc.StatusCode.UNAVAILABLE,
    Stopping: grpc.StatusCode.UNAVAILABLE,
    NotRecorded: grpc.StatusCode.UNAVAILABLE,
    sqlite3.Error: grpc.StatusCode.UNAVAILABLE,
}
REFUSALS = tuple(_STATUSES)


def credential_of(context: Context) -> str:
    return str(dict(context.invocation_metadata() or ()).get("authorization", ""))


def origin_of(request: Any, context: Context) -> Origin:
    """OpenTelemetry's instrumentation of gRPC sends the trace as metadata."""
    traced = {name: value for name, value in context.invocation_metadata() or () if name == "traceparent"}
    if not (traced or request.HasField("origin")):
        return NO_ORIGIN
    names: dict[str, Any] = traced | {field.name: value for field, value in request.origin.ListFields()}
    messages.check_names(**names)
    return Origin(**names)


@dataclass
class Door:
    authenticator: Authenticator
    metrics: Metrics

    async def caller(self, context: Context, end_user: str) -> Caller:
        return await self.authenticate(credential_of(context), end_user, context.peer)

    async def authenticate(self, authorization: str, end_user: str, peer: Callable[[], str] = str) -> Caller:
        messages.check_names(end_user=end_user)
        return await self.authenticator.authenticate(authorization, end_user, peer)

    def rejected(self, error: Exception) -> grpc.StatusCode:
        """Counts one of REFUSALS. Other fronts translate its status."""
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        self.metrics.rejected.labels(status.name).inc()
        return status

    @contextlib.asynccontextmanager
    async def enter(self, context: Context, end_user: str = "") -> AsyncIterator[Caller]:
        try:
            yield await self.caller(context, end_user)
        except REFUSALS as error:
            await context.abort(self.rejected(error), str(error))
