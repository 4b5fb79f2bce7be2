"""What the two clients share: the address, the credential, and how requests are made."""

import copy
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict

import grpc

from callwarden.addresses import DEFAULT_GRPC, is_loopback
from callwarden.client.errors import CallwardenError
from callwarden.v1 import tools_pb2 as pb

type Arguments = Mapping[str, Any] | str | None

UNFINISHED = ("running", "pending_approval")
_WAIT_SECONDS = 30.0
_MAX_REQUEST_BYTES = 4_000_000


class CallOptions(TypedDict, total=False):
    idempotency_key: str | None
    run_id: str | None
    tool_call_id: str | None
    max_output_bytes: int | None


@dataclass(frozen=True)
class Tls:
    """PEM files. Without `ca`, the system's roots are trusted."""

    ca: str | Path | None = None
    certificate: str | Path | None = None
    key: str | Path | None = None


class Connection:
    def __init__(
        self,
        address: str | None = None,
        *,
        api_key: str | None = None,
        token: str | Callable[[], str] | None = None,
        tls: Tls | bool | None = None,
        end_user: str | None = None,
    ) -> None:
        """`token` is a JWT, or a function that gives a fresh one. TLS is on unless the address is loopback."""
        self._address = address or os.environ.get("CALLWARDEN_ADDRESS") or DEFAULT_GRPC
        self._credential = token or api_key or os.environ.get("CALLWARDEN_API_KEY", "")
        self._end_user = end_user or ""
        local = is_loopback(self._address.rpartition(":")[0])
        options = [("grpc.keepalive_time_ms", 30_000), ("grpc.enable_http_proxy", int(not local))]
        options += [("grpc.enable_channelz", 0), ("grpc.enable_retries", 0)]
        options += [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 2000)]
        if tls is False or (tls is None and local):
            self._open(options, None)
        else:
            files = tls if isinstance(tls, Tls) else Tls()
            contents = (
                Path(file).read_bytes() if file else None for file in (files.ca, files.key, files.certificate)
            )
            self._open(options, grpc.ssl_channel_credentials(*contents))

    def _open(self, options: list[tuple[str, int]], credentials: grpc.ChannelCredentials | None) -> None:
        raise NotImplementedError

    def for_user(self, end_user: str) -> Self:
        """A client on the same connection that acts for this end user. The key must be one that may delegate."""
        if not end_user:
            raise ValueError("the end user must not be empty")
        other = copy.copy(self)
        other._end_user = end_user
        return other

    @property
    def _metadata(self) -> tuple[tuple[str, str]]:
        credential = self._credential() if callable(self._credential) else self._credential
        return (("authorization", f"Bearer {credential.strip()}"),)

    def _call_request(self, name: str, arguments: Arguments, options: CallOptions) -> pb.CallRequest:
        given: dict[str, Any] = dict(options)
        return pb.CallRequest(tool=name, arguments_json=_text(arguments), end_user=self._end_user, **given)

    def _check_request(self, name: str, arguments: Arguments, run_id: str) -> pb.CheckRequest:
        return pb.CheckRequest(
            tool=name, arguments_json=_text(arguments), end_user=self._end_user, run_id=run_id
        )

    def _wait_requests(self, call_id: str, timeout: float | None) -> Iterator[pb.GetCallRequest]:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), _WAIT_SECONDS)
            yield pb.GetCallRequest(call_id=call_id, end_user=self._end_user, wait_seconds=seconds)
            if time.monotonic() >= deadline:
                return

    def _page_request(self, artifact_id: str, offset: int, max_output_bytes: int) -> pb.ReadArtifactRequest:
        return pb.ReadArtifactRequest(
            artifact_id=artifact_id, end_user=self._end_user, offset=offset, max_output_bytes=max_output_bytes
        )


def _text(arguments: Arguments) -> str:
    text = arguments if isinstance(arguments, str) else json.dumps(dict(arguments or {}), ensure_ascii=False)
    encoded = text.encode(errors="backslashreplace")  # Half a surrogate pair becomes its JSON escape.
    if len(encoded) > _MAX_REQUEST_BYTES:  # gRPC would report it as overload.
        raise CallwardenError(
            "The arguments are too large: the service takes 1 MB.", grpc.StatusCode.INVALID_ARGUMENT
        )
    return encoded.decode()
