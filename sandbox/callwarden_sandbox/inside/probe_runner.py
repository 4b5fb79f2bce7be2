"""Reports what a worker can see and do, so that the host can tell whether the jail holds."""

from __future__ import annotations

import ctypes
import os
import socket
from typing import Any

from callwarden_sandbox.inside import worker
from callwarden_sandbox.inside.encoding import encode

_NEW_USER = 0x10000000


def load(settings: dict[str, Any]) -> worker.Runner:
    return _handle


def _handle(request: dict[str, Any], body: bytes) -> bytes:
    with open("/tmp/probe", "w") as scratch:
        scratch.write("written")
    with socket.socket() as connection:
        unreachable = connection.connect_ex(("127.0.0.1", request["port"])) != 0
    barriers = {
        "host files are hidden": not os.path.exists(request["canary"]),
        "the root is read-only": not os.access("/", os.W_OK),
        "other processes are hidden": [name for name in os.listdir("/proc") if name.isdigit()] == ["1"],
        "there is no network": unreachable,
        "new namespaces are refused": ctypes.CDLL(None).unshare(_NEW_USER) != 0,
    }
    return encode([barrier for barrier, holds in barriers.items() if not holds])
