"""MCP on standard input and output. It only carries requests to a running service, which does the rest."""

import contextlib
import json
import threading
from collections.abc import Callable
from typing import IO, Any

import grpc

from callwarden.fronts.mcp import wire
from callwarden.v1 import mcp_pb2 as pb

_MAX_IN_PROGRESS = 256
_MAX_LINE_BYTES = 32 << 20  # Up to here, a request that is too large is still refused by its id.
_LAST_REPLIES_SECONDS = 1
_HINTS = {
    grpc.StatusCode.UNAUTHENTICATED: " The key is read from CALLWARDEN_API_KEY.",
    grpc.StatusCode.UNAVAILABLE: " Is the service ready at CALLWARDEN_ADDRESS?",
}


class Bridge:
    def __init__(
        self, relay: Callable[[pb.RelayRequest], Any], usual: pb.RelayRequest, out: IO[bytes]
    ) -> None:
        """`relay` starts the RPC, and `usual` has what goes with every request."""
        self._relay, self._usual, self._out = relay, usual, out
        self._in_progress: dict[wire.RequestId, Any] = {}
        self._changed, self._writing = threading.Condition(), threading.Lock()

    def run(self, lines: IO[bytes]) -> None:
        """Until the input ends. What is still running shortly after that is cancelled."""
        while line := lines.readline(_MAX_LINE_BYTES + 1):
            if len(line) > _MAX_LINE_BYTES:
                self._refuse_large(line, lines)
            elif line.strip():
                self._take(line.removeprefix(b"\xef\xbb\xbf"))
        with self._changed:
            self._changed.wait_for(lambda: not self._in_progress, _LAST_REPLIES_SECONDS)
            for call in self._in_progress.values():
                call.cancel()
            self._changed.wait_for(lambda: not self._in_progress)

    def _take(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError) as error:
            return self._write(wire.failure(None, wire.PARSE_ERROR, f"The message is not JSON ({error})."))
        with self._changed:
            if isinstance(message, dict) and "id" not in message:
                if (cancelled := wire.cancelled_by(message)) in self._in_progress:
                    self._in_progress[cancelled].cancel()
                return None
            request_id = wire.id_in(message)
            if request_id is None or request_id in self._in_progress:
                advice = "Send one JSON-RPC request a line, each with an id of its own."
                return self._write(wire.failure(None, wire.INVALID_REQUEST, advice))
            if len(line) > wire.MAX_MESSAGE_BYTES:
                return self._write(wire.failure(request_id, wire.INVALID_REQUEST, wire.TOO_LARGE))
            if len(self._in_progress) >= _MAX_IN_PROGRESS:
                advice = "Too many requests are in progress, and nothing ran. Try again after a pause."
                return self._write(wire.failure(request_id, wire.INTERNAL_ERROR, advice))
            request = pb.RelayRequest(message=line)
            request.MergeFrom(self._usual)
            call = self._in_progress[request_id] = self._relay(request)
        return threading.Thread(
            target=self._finish, args=(request_id, message.get("method"), call), daemon=True
        ).start()

    def _finish(self, request_id: wire.RequestId, method: Any, call: Any) -> None:
        try:
            reply = b""
            for piece in call:
                reply += piece.data
                if piece.notification:
                    self._write(piece.notification)
            if method == "initialize":
                self._usual.protocol_version = json.loads(reply).get("result", {}).get("protocolVersion", "")
            self._write(reply)
        except grpc.RpcError as error:
            if not call.cancelled():  # A cancelled request gets no response.
                message = f"{error.details()}{_HINTS.get(error.code(), '')}"
                self._write(wire.failure(request_id, wire.INTERNAL_ERROR, message))
        finally:
            with self._changed:
                del self._in_progress[request_id]
                self._changed.notify()

    def _refuse_large(self, start: bytes, lines: IO[bytes]) -> None:
        piece = start
        while piece and not piece.endswith(b"\n"):
            piece = lines.readline(wire.MAX_MESSAGE_BYTES)
        self._write(wire.failure(None, wire.INVALID_REQUEST, wire.TOO_LARGE))

    def _write(self, message: bytes) -> None:
        with self._writing, contextlib.suppress(BrokenPipeError):
            self._out.write(message + b"\n")
            self._out.flush()
