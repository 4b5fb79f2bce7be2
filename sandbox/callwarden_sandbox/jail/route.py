"""Relays connections from a worker's own loopback to the one address that it was granted."""

import asyncio
import contextlib
import socket

_CONNECT_SECONDS = 10


async def relay(listener: socket.socket, address: tuple[str, int]) -> None:
    """Serves one connection at a time until cancelled. A host that starts with / is a socket's folder."""
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    host, port = address
    with listener:
        while True:
            connection, _ = await loop.sock_accept(listener)
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                from_worker, to_worker = await asyncio.open_connection(sock=connection)
                stack.callback(to_worker.close)
                async with asyncio.timeout(_CONNECT_SECONDS):
                    from_server, to_server = await (
                        asyncio.open_unix_connection(f"{host}/.s.PGSQL.{port}")
                        if host.startswith("/")
                        else asyncio.open_connection(host, port)
                    )
                stack.callback(to_server.close)
                await asyncio.gather(_copy(from_worker, to_server), _copy(from_server, to_worker))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
