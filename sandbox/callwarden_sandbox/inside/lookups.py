"""No name resolves in a jail. A Python client that tries is told why, and the attempt is reported."""

from __future__ import annotations

import _socket
import os
from typing import Any

from callwarden_sandbox.inside import worker

_OWN = ("localhost", "127.0.0.1", "::1")
_NOWHERE = ("", "0.0.0.0", "::", "jail")
_resolve = _socket.getaddrinfo


def explain_failures() -> None:
    """Comes once a call is being served, when there is a host to report to."""
    _socket.getaddrinfo = _getaddrinfo


def _getaddrinfo(host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0) -> Any:
    name = host.decode(errors="replace") if isinstance(host, bytes) else host or ""
    stays_inside = name in _NOWHERE or (name in _OWN and "HTTP_PROXY" in os.environ)
    if stays_inside or flags & (_socket.AI_PASSIVE | _socket.AI_NUMERICHOST) or os.getpid() != 1:
        return _resolve(host, port, family, type, proto, flags)
    why = worker.ask_host({"ask": "lookup", "host": name[:300], "port": str(port or "")[:10]}, b"")
    raise _socket.gaierror(_socket.EAI_NONAME, why)
