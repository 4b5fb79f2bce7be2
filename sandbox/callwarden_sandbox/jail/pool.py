"""Runs jobs in jails. Templates start on demand and stop when idle."""

import asyncio
import functools
import logging
import os
import time
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from callwarden_policy.errors import Failed, Fault, Invalid, SetupError
from callwarden_sandbox.egress.certificates import Certificates
from callwarden_sandbox.jail import profile
from callwarden_sandbox.jail.image import Image
from callwarden_sandbox.jail.resident import Resident
from callwarden_sandbox.jail.template import Launcher, Shape, Template
from callwarden_sandbox.jail.worker import Job, Worker
from callwarden_sandbox.limits import Limits

log = logging.getLogger(__name__)

TEMPLATE_IDLE_SECONDS = 300
SESSION_IDLE_SECONDS = 1.0
_MAX_IDLE_TEMPLATES = 64
_MAX_ALIKE = 4
_SURPLUS_IDLE_SECONDS = 5
_MAX_IDLE_SESSIONS = 16
_MAX_SPARES = 8


class _Session(NamedTuple):
    key: Hashable
    worker: Worker
    idle_since: float


class Sandbox:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._templates: dict[Image, Template] = {}
        self._sessions: list[_Session] = []
        self._closing: set[asyncio.Task[None]] = set()
        profile.write_etc(launcher.folder / "etc")
        self._reaper = asyncio.create_task(self._reap())

    @functools.cached_property
    def certificates(self) -> Certificates:
        certificates = Certificates()
        profile.trust(self._launcher.folder / "etc", certificates.authority)
        return certificates

    async def run(self, image: Image, job: Job, session: Hashable = None) -> bytes:
        """Runs the job in a new process, or, with `session`, in one that has served only that session."""
        shape = Shape.of(job.limits)
        key = (image, shape, session)
        try:
            template, worker = await self._worker(image, shape, key if session else None)
        except (SetupError, OSError) as error:
            raise _no_jail(image, error) from error
        reusable = False
        try:
            result = await worker.run(job)
            reusable = True
            return result
        except Invalid:
            reusable = True
            raise
        finally:
            if session and reusable:
                self._sessions.append(_Session(key, worker, time.monotonic()))
                if len(self._sessions) > _MAX_IDLE_SESSIONS:
                    self._sessions.pop(0).worker.close()
            elif reusable:
                # Ending a process is slow, so one that has answered is ended once the reply is on its way.
                asyncio.get_running_loop().call_soon(worker.close)
            else:
                worker.close()
            if self._templates.get(image) is template:
                template.restock(shape, 1 if session else _MAX_SPARES)
            template.jobs -= 1
            template.last_used = time.monotonic()

    async def resident(self, image: Image, limits: Limits) -> Resident:
        """Its template stays until it is closed."""
        try:
            template, worker = await self._worker(image, Shape.of(limits), None)
        except (SetupError, OSError) as error:
            raise _no_jail(image, error) from error

        def release() -> None:
            template.jobs, template.last_used = template.jobs - 1, time.monotonic()

        return Resident(worker, limits, release)

    async def run_once(self, image: Image, job: Job) -> bytes:
        """Runs the job in a jail that is stopped afterwards. Raises SetupError if there is no jail."""
        template = self._start(image)
        try:
            worker = await template.worker(Shape.of(job.limits))
            try:
                result = await worker.run(job)
                if job.keep and worker.disk:
                    _move_plain_file(worker.disk / job.keep[0], job.keep[1])
                return result
            finally:
                worker.close()
        finally:
            await asyncio.shield(self._stop(template))

    async def _worker(self, image: Image, shape: Shape, key: Hashable) -> tuple[Template, Worker]:
        for attempt in range(2):  # The second attempt replaces a template that died unnoticed.
            template = self._templates.get(image)
            if template is None:
                template = self._templates[image] = self._start(image)
            template.jobs += 1
            try:
                return template, (self._resume(key) if key else None) or await template.worker(shape)
            except BaseException as error:
                template.jobs -= 1
                if not isinstance(error, SetupError | OSError):
                    raise
                if self._templates.get(image) is template and not (template.jobs and template.is_alive()):
                    self._stop(self._templates.pop(image))
                if attempt:
                    raise
        raise AssertionError

    def _resume(self, key: Hashable) -> Worker | None:
        for index in reversed(range(len(self._sessions))):
            if self._sessions[index].key == key:
                worker = self._sessions.pop(index).worker
                if worker.is_waiting():
                    return worker
                worker.close()
        return None

    def _start(self, image: Image) -> Template:
        for mount in profile.shared_mounts(image.interpreter):
            if self._launcher.folder.resolve().is_relative_to(os.path.realpath(mount.source)):
                raise SetupError(f"every jail can read {mount.source}, so move the workspace out of it")
        return Template(image, self._launcher)

    def _stop(self, template: Template) -> asyncio.Task[None]:
        task = asyncio.create_task(template.close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return task

    async def _reap(self) -> None:
        while True:
            await asyncio.sleep(SESSION_IDLE_SECONDS / 4)
            now = time.monotonic()
            while self._sessions and now - self._sessions[0].idle_since > SESSION_IDLE_SECONDS:
                self._sessions.pop(0).worker.close()
            idle = [(image, template) for image, template in self._templates.items() if not template.jobs]
            idle.sort(key=lambda pair: pair[1].last_used, reverse=True)
            alike: Counter[Hashable] = Counter()
            for rank, (image, template) in enumerate(idle):
                # Each edit of a tool or a source leaves a template behind, which only differs in its files.
                alike[kind := (image.runner, image.tenant, image.settings)] += 1
                allowed = TEMPLATE_IDLE_SECONDS if alike[kind] <= _MAX_ALIKE else _SURPLUS_IDLE_SECONDS
                stale = now - template.last_used > allowed
                if stale or rank >= _MAX_IDLE_TEMPLATES or not template.is_alive():
                    self._stop(self._templates.pop(image))

    async def aclose(self) -> None:
        self._reaper.cancel()
        while self._sessions:
            self._sessions.pop().worker.close()
        while self._templates:
            self._stop(self._templates.popitem()[1])
        await asyncio.gather(*self._closing)


def _no_jail(image: Image, error: Exception) -> Failed:
    log.error("No jail for %s: %s", image.runner, error)
    message = "The sandbox could not start, so nothing ran. Try again; if it lasts, tell the operator."
    return Failed(Fault("sandbox_unavailable", message), retryable=True)


def _move_plain_file(source: Path, target: Path) -> None:
    """Moved first and checked after, so that the worker cannot swap in a link to a file of the host."""
    staged = target.with_suffix(".staged")
    source.rename(staged)
    if staged.is_symlink() or not staged.is_file():
        raise SetupError("the jail did not leave a plain file")
    staged.rename(target)
