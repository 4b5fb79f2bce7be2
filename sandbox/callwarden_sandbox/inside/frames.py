"""The wire between a worker and its supervisor: two lengths, a JSON header, then a body of bytes."""

from __future__ import annotations

import os
import struct

PREFIX = struct.Struct("!II")
CHANNEL = 3
"""The worker's descriptor for frames. Prints go elsewhere, so they cannot corrupt a result."""
ROUTE_PORT = 15432
"""The port on a worker's own loopback at which the host listens: as the proxy, or for a database."""


def pack(header: bytes, body: bytes) -> bytes:
    return PREFIX.pack(len(header), len(body)) + header + body


def send(header: bytes, body: bytes = b"") -> None:
    rest = memoryview(pack(header, body))
    while rest:
        rest = rest[os.write(CHANNEL, rest) :]


def receive() -> tuple[bytes, bytes]:
    header_size, body_size = PREFIX.unpack(_read(PREFIX.size))
    data = _read(header_size + body_size)
    return data[:header_size], data[header_size:]


def _read(size: int) -> bytes:
    parts = []
    while size:
        part = os.read(CHANNEL, size)
        if not part:
            os._exit(0)  # The supervisor has gone.
        parts.append(part)
        size -= len(part)
    return b"".join(parts)
