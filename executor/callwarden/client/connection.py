"""What the two clients share: the address, the credential, and the channel."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import grpc

from callwarden.addresses import DEFAULT_GRPC, is_loopback
from callwarden.client.exchanges import Exchanges, Rpc
from callwarden.v1.approvals_pb2_grpc import ApprovalServiceStub
from callwarden.v1.audit_pb2_grpc import AuditServiceStub
from callwarden.v1.tasks_pb2_grpc import TaskServiceStub
from callwarden.v1.tools_pb2_grpc import ToolServiceStub


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca`, the system's roots are trusted."""

    ca: str | Path | None = None
    certificate: str | Path | None = None
    key: str | Path | None = None


class Connection:
    _grpc: Any
    """The module that makes channels."""

    def __init__(
        self,
        address: str | None = None,
        *,
        api_key: str | None = None,
        token: str | Callable[[], str] | None = None,
        tls: Tls | bool | None = None,
        end_user: str | None = None,
        retries: int = 4,
    ) -> None:
        """`token` is a JWT, or a function that gives a fresh one. TLS is on unless the address is loopback.

        A request that meets an outage or overload is sent again up to `retries` times, never with a second effect.
        """
        address = address or os.environ.get("CALLWARDEN_ADDRESS") or DEFAULT_GRPC
        self._credential = token or api_key or os.environ.get("CALLWARDEN_API_KEY", "")
        self._exchanges = Exchanges(end_user or "", retries)
        local = is_loopback(address.rpartition(":")[0])
        options = [("grpc.keepalive_time_ms", 30_000), ("grpc.enable_http_proxy", int(not local))]
        options += [("grpc.enable_channelz", 0), ("grpc.enable_retries", 0)]
        options += [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 2000)]
        if tls is False or (tls is None and local):
            self._channel = self._grpc.insecure_channel(address, options)
        else:
            files = tls if isinstance(tls, Tls) else Tls()
            contents = (
                Path(file).read_bytes() if file else None for file in (files.ca, files.key, files.certificate)
            )
            self._channel = self._grpc.secure_channel(
                address, grpc.ssl_channel_credentials(*contents), options
            )
        self._methods = vars(ToolServiceStub(self._channel)) | vars(ApprovalServiceStub(self._channel))
        self._methods |= vars(AuditServiceStub(self._channel)) | vars(TaskServiceStub(self._channel))

    def for_user(self, end_user: str) -> Self:
        """A client on the same connection that acts for this end user. The key must be one that may delegate."""
        if not end_user:
            raise ValueError("the end user must not be empty")
        other = copy.copy(self)
        other._exchanges = self._exchanges._replace(end_user=end_user)
        return other

    def _start(self, rpc: Rpc) -> Any:
        credential = self._credential() if callable(self._credential) else self._credential
        metadata = (("authorization", f"Bearer {credential.strip()}"),)
        return self._methods[rpc.method](rpc.request, timeout=rpc.timeout, metadata=metadata)
