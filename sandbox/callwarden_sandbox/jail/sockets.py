import asyncio
import socket


async def readable(source: socket.socket) -> None:
    loop, descriptor = asyncio.get_running_loop(), source.fileno()
    ready = loop.create_future()
    loop.add_reader(descriptor, lambda: None if ready.done() else ready.set_result(None))
    try:
        await ready
    finally:
        loop.remove_reader(descriptor)
