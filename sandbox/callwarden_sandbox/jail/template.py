"""One running template, and the workers that it has forked ahead of need."""

import asyncio
import contextlib
import os
import select
import shutil
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from nsjail.serializers import to_textproto
from pydantic_core import to_json

from callwarden_policy.errors import SetupError
from callwarden_sandbox.jail import profile
from callwarden_sandbox.jail.image import Image
from callwarden_sandbox.jail.worker import Worker
from callwarden_sandbox.limits import Limits

_START_SECONDS = 60
_FORK_SECONDS = 10
_SHAPES_KEPT = 4
_BUSY_SECONDS = 0.1


@dataclass(frozen=True)
class Launcher:
    """How to start nsjail, and a private folder for what jails need on disk."""

    nsjail: Path
    libraries: Path | None
    folder: Path

    @property
    def environment(self) -> dict[str, str]:
        return {"LD_LIBRARY_PATH": str(self.libraries)} if self.libraries else {}


class Shape(NamedTuple):
    """The limits that are fixed when a worker is forked."""

    memory_mb: int
    scratch_mb: int
    processes: int

    @classmethod
    def of(cls, limits: Limits) -> "Shape":
        return cls(limits.memory_mb, limits.scratch_mb, limits.processes)


class Template:
    def __init__(self, image: Image, launcher: Launcher) -> None:
        self.jobs = 0
        self.last_used = time.monotonic()
        self._image = image
        self._stock, self._stocked_at = 1, 0.0
        self._folder = Path(tempfile.mkdtemp(prefix="jail-", dir=launcher.folder))
        self._disk = _folder_for_jail(self._folder) if image.disk else None
        self._spares: dict[Shape, deque[asyncio.Task[Worker]]] = {}
        configuration = self._folder / "nsjail.cfg"
        configuration.write_text(
            to_textproto(profile.configuration(image, launcher.folder / "etc", self._disk))
        )
        self._control, template_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        # subprocess.Popen starts it by vfork and exec. The event loop would fork, which gRPC does not survive.
        with template_end, open(self._folder / "nsjail.log", "wb") as log:
            self._process = subprocess.Popen(
                [launcher.nsjail, "--config", configuration],
                stdin=template_end.fileno(),
                stdout=log,
                stderr=log,
                env=launcher.environment,
                start_new_session=True,
                umask=0o022,
            )
        self._pid = asyncio.create_task(self._started())

    async def _started(self) -> int:
        with contextlib.suppress(TimeoutError, ConnectionError, IndexError, psutil.Error):
            async with asyncio.timeout(_START_SECONDS):
                word = await asyncio.get_running_loop().sock_recv(self._control, 4096)
                if word == b"ready":
                    return psutil.Process(self._process.pid).children()[0].pid
                if word:
                    raise SetupError(word.decode(errors="replace"))
        log = (self._folder / "nsjail.log").read_text(errors="replace").strip()[-2000:]
        raise SetupError(log or "the jail did not start")

    def is_alive(self) -> bool:
        """The template's end of the socket closes with it, some time before nsjail exits."""
        hang_up = select.poll()
        hang_up.register(self._control, select.POLLRDHUP)
        return self._process.poll() is None and not hang_up.poll(0)

    async def worker(self, shape: Shape) -> Worker:
        spares = self._spares.get(shape)
        while spares:
            spare = spares.popleft()
            try:
                worker = await spare
            except (SetupError, OSError):
                continue
            except asyncio.CancelledError:
                _discard([spare])  # It may have become ready in the same turn of the loop.
                raise
            if worker.is_waiting():
                return worker
            worker.close()
        return await self._fork(shape)

    def restock(self, shape: Shape, most: int) -> None:
        """The stock doubles while it empties quickly. Forks in a row cost less than forks between calls."""
        spares = self._spares[shape] = self._spares.pop(shape, deque())  # The last one used comes last.
        if len(spares) > 1:
            return
        now = time.monotonic()
        self._stock = min(self._stock * 2 if now - self._stocked_at < _BUSY_SECONDS else 2, most)
        self._stocked_at = now
        while len(spares) < self._stock:
            spares.append(asyncio.create_task(self._fork(shape)))
        if len(self._spares) > _SHAPES_KEPT:
            _discard(self._spares.pop(next(iter(self._spares))))

    async def _fork(self, shape: Shape) -> Worker:
        pid = await asyncio.shield(self._pid)
        worker = Worker(_folder_for_jail(self._disk) if self._disk else None)
        order = {
            **shape._asdict(),
            "disk": worker.disk and worker.disk.name,
            "route": bool(self._image.route) or self._image.proxy,
        }
        try:
            try:
                socket.send_fds(self._control, [to_json(order)], worker.worker_ends)
            finally:
                for descriptor in worker.worker_ends:
                    os.close(descriptor)
            async with asyncio.timeout(_FORK_SECONDS):
                await worker.greeted(pid, self._image.route)
        except BaseException:
            worker.close()
            raise
        return worker

    async def close(self) -> None:
        for spares in self._spares.values():
            _discard(spares)
        self._spares.clear()
        self._pid.cancel()
        await asyncio.gather(self._pid, return_exceptions=True)
        self._control.close()
        self._process.terminate()  # nsjail then kills the template, and its workers go with it.
        await asyncio.to_thread(self._process.wait)
        await asyncio.to_thread(shutil.rmtree, self._folder, True)


def _discard(spares: Iterable[asyncio.Task[Worker]]) -> None:
    for spare in spares:
        if not spare.cancel() and not spare.cancelled() and not spare.exception():
            spare.result().close()


def _folder_for_jail(parent: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=parent))
    if not os.geteuid():
        os.chown(folder, profile.NOBODY, profile.NOBODY)
    return folder
