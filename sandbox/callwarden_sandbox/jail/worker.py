"""Supervises one worker: hands it a request, holds it to its limits, and ends its whole process tree."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import socket
import struct
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from callwarden_policy.errors import CallError, Fault, SetupError
from callwarden_sandbox.inside import frames
from callwarden_sandbox.jail import answers, route
from callwarden_sandbox.jail.prints import Stream
from callwarden_sandbox.jail.sockets import readable
from callwarden_sandbox.jail.usage import Meter, Usage, read_proc
from callwarden_sandbox.limits import MB, Limits, Stopped, exceeded

_MAX_HEADER = MB
_CREDENTIALS = struct.Struct("3i")
# PID 1 of a namespace, without capabilities, under a seccomp filter.
_CONFINED = re.compile(
    rb"\nPPid:\t(?P<parent>\d+)\n.*?\nNSpid:[\t\d]*\t1\n.*?\nCapPrm:\t0+\n.*?\nSeccomp:\t2\n", re.DOTALL
)
_samplers = ThreadPoolExecutor(2, "sampler")


@dataclass
class Job:
    """One request to a worker. `usage` and the prints are filled in however it ends."""

    request: dict[str, Any]
    body: bytes
    limits: Limits
    answer: Callable[[dict[str, Any], bytes], Awaitable[bytes]] | None = None
    """Answers what the worker asks of the host on the way."""
    usage: Usage = field(default_factory=Usage)
    serve: Callable[[socket.socket], Coroutine[Any, Any, str]] | None = None
    """Serves the worker's proxy port while the job lasts. It returns only to name a limit that was passed."""
    stdout: str = ""
    stderr: str = ""
    started: bool = False
    sample_seconds: float = 0.01
    keep: tuple[str, Path] | None = None
    """A file of the worker's disk folder, and where to move it after success."""
    has_children: bool = False
    """Processes of earlier jobs work for it, so even a short job is sampled whole."""


class Worker:
    def __init__(self, disk: Path | None) -> None:
        self.disk = disk
        self._loop = asyncio.get_running_loop()
        self._channel, worker_end = socket.socketpair()
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._channel.setblocking(False)
        self._streams = (Stream(), Stream())
        self.worker_ends = (worker_end.detach(), *(stream.worker_end for stream in self._streams))
        self._received = bytearray()
        self._pidfd = -1
        self._listener: socket.socket | None = None
        self._relay: asyncio.Task[None] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._breach = ""

    async def greeted(self, template_pid: int, address: tuple[str, int] | None) -> None:
        """Waits until the worker is confined, and has the kernel confirm it."""
        while True:
            try:
                greeting, ancillary, _, _ = self._channel.recvmsg(1, 256, socket.MSG_CMSG_CLOEXEC)
                break
            except BlockingIOError:
                await readable(self._channel)
        extras = {kind: data for _, kind, data in ancillary}
        listeners = [
            socket.socket(fileno=n) for n in memoryview(extras.get(socket.SCM_RIGHTS, b"")).cast("i")
        ]
        if not greeting:
            raise SetupError(f"a worker could not confine itself: {self._streams[1].take()}")
        pid = _CREDENTIALS.unpack(extras[socket.SCM_CREDENTIALS])[0]
        self._pidfd = os.pidfd_open(pid)
        confined = _CONFINED.search(read_proc(pid, "status"))
        if not confined or int(confined["parent"]) != template_pid:
            raise SetupError("a worker is not confined as it should be")
        self._meter = Meter(pid, self.disk)
        if address:
            self._relay = asyncio.create_task(route.relay(listeners[0], address))
        elif listeners:
            self._listener = listeners[0]
            self._listener.setblocking(False)

    def is_waiting(self) -> bool:
        """Whether it is alive, and has said nothing out of turn."""
        try:
            self._channel.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False

    async def run(self, job: Job) -> bytes:
        try:
            async with asyncio.timeout(job.limits.wall_seconds) as deadline:
                # Most calls end before the first sample, and never pay for a watcher.
                timer = self._loop.call_later(job.sample_seconds, self._start_watching, job, deadline)
                try:
                    answer, result = await (
                        self._exchange_serving(job, deadline) if job.serve else self._exchange(job)
                    )
                finally:
                    timer.cancel()
                    watched = self._watcher is not None
                    self._stop_watching()
            if not (watched or answer or job.has_children):
                self._meter.glance(job.usage)
            elif breach := self._breach or self._meter.sample(job.usage, job.limits):
                raise exceeded(breach, job.limits)
            if "error" in answer:
                raise answers.error_from(answer["error"], job.limits)
            return result
        except TimeoutError:
            raise exceeded(self._breach or "time_limit", job.limits) from None
        except (OSError, EOFError, ValueError) as error:
            if self._breach:
                raise exceeded(self._breach, job.limits) from None
            message = "The tool's process ended or broke off without giving a result. Tell its author."
            raise Stopped(Fault("tool_died", message)) from error
        finally:
            job.stdout, job.stderr = self._streams[0].take(), self._streams[1].take()

    async def sample(self, usage: Usage, limits: Limits) -> str:
        return await self._loop.run_in_executor(_samplers, self._meter.sample, usage, limits)

    async def _exchange_serving(self, job: Job, deadline: asyncio.Timeout) -> tuple[dict[str, Any], bytes]:
        """Every connection has ended before this returns, so a grant cannot outlast its call."""

        async def serve() -> None:
            assert job.serve and self._listener
            self._stop(await job.serve(self._listener), deadline)

        serving = asyncio.create_task(serve())
        try:
            return await self._exchange(job)
        finally:
            if serving.cancel():
                await asyncio.wait([serving])
            if not serving.cancelled():
                serving.result()

    async def _exchange(self, job: Job) -> tuple[dict[str, Any], bytes]:
        job.started, self._meter.sampled_at = True, time.monotonic()
        await self._loop.sock_sendall(self._channel, frames.pack(to_json(job.request), job.body))
        while True:
            header_size, body_size = frames.PREFIX.unpack(await self._read(frames.PREFIX.size))
            if header_size > _MAX_HEADER or body_size > job.limits.output_mb * MB:
                raise exceeded("output_limit", job.limits)
            header = from_json(await self._read(header_size), allow_inf_nan=False)
            body = await self._read(body_size)
            if not isinstance(header, dict):
                raise ValueError("a frame's header is not an object")
            if "ask" not in header:
                return header, body
            if job.answer is None:
                raise ValueError("this worker may ask for nothing")
            try:
                reply = frames.pack(b"{}", await job.answer(header, body))
            except CallError as error:
                if error.code == "egress_limit":
                    raise
                refusal = {"code": error.code, "message": str(error), "retryable": error.retryable}
                reply = frames.pack(to_json({"error": refusal}), b"")
            await self._loop.sock_sendall(self._channel, reply)

    async def _read(self, size: int) -> bytes:
        while len(self._received) < size:
            await readable(self._channel)
            with contextlib.suppress(BlockingIOError):
                data = self._channel.recv(min(max(size - len(self._received), 1 << 14), MB))
                if not data:
                    raise EOFError
                self._received += data
        taken = bytes(memoryview(self._received)[:size])
        del self._received[:size]
        return taken

    def _stop(self, code: str, deadline: asyncio.Timeout) -> None:
        if not self._breach and not deadline.expired():
            self._breach = code
            self._kill()
            deadline.reschedule(0)

    def _start_watching(self, job: Job, deadline: asyncio.Timeout) -> None:
        def drain(stream: Stream) -> None:
            if not stream.read():
                self._loop.remove_reader(stream.descriptor)
            if sum(each.size for each in self._streams) > job.limits.output_mb * MB:
                self._stop("output_limit", deadline)

        async def watch() -> None:
            while True:
                began = time.monotonic()
                if code := await self.sample(job.usage, job.limits):
                    return self._stop(code, deadline)
                # A large tree is sampled less often, so that watching it costs a fifth of a core at most.
                await asyncio.sleep(min(max(job.sample_seconds, (time.monotonic() - began) * 4), 0.1))

        for stream in self._streams:
            self._loop.add_reader(stream.descriptor, drain, stream)
        self._watcher = asyncio.create_task(watch())

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None
            for stream in self._streams:
                self._loop.remove_reader(stream.descriptor)

    def _kill(self) -> None:
        """The worker is PID 1 of its namespace, so every process of the call ends with it."""
        if self._pidfd >= 0:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)

    def close(self) -> None:
        self._kill()
        if self._relay:
            self._relay.cancel()
        if self._listener:
            self._listener.close()
        self._channel.close()
        for descriptor in (self._pidfd, *(stream.descriptor for stream in self._streams)):
            if descriptor >= 0:
                os.close(descriptor)
        if self.disk:
            self._loop.run_in_executor(None, shutil.rmtree, self.disk, True)
