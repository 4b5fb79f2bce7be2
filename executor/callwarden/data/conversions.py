"""Turns a source's files into a DuckDB database, in a jail, once for each state of them."""

import asyncio
import hashlib
import importlib.metadata
import logging
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from callwarden.data.host_files import readable_stamp
from callwarden_policy.errors import CallError, Failed, Fault, SetupError
from callwarden_sandbox.files.discovery import SUFFIXES, find_files
from callwarden_sandbox.files.options import FileOptions
from callwarden_sandbox.jail.image import Image, Interpreter, Mount
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.worker import Job
from callwarden_sandbox.limits import Limits

log = logging.getLogger(__name__)

MAX_FILES = 2000
_AT_ONCE = 2
_LIMITS = Limits(cpu_seconds=1800, wall_seconds=1800, memory_mb=1024, spill_mb=65536)


class _Plan(NamedTuple):
    family: str
    """The same for every state of one source's files."""
    files: dict[str, Path]
    options: FileOptions
    target: Path


class _Build(NamedTuple):
    target: Path
    task: asyncio.Task[CallError | None]

    def stands_for(self, plan: _Plan) -> bool:
        """Files that could not be read stay so until they change, and are not read again for each call."""
        if not self.task.done():
            return True
        return self.target == plan.target and not self.task.exception() and bool(self.task.result())


class Converter:
    def __init__(self, folder: Path, sandbox: Sandbox) -> None:
        self._folder, self._sandbox = folder, sandbox
        self._release = importlib.metadata.version("callwarden")
        self._builds: dict[str, _Build] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def database(self, name: str, path: Path, options: FileOptions) -> Path:
        """A copy no older than this request. A source has one conversion at a time, which its calls share."""
        plan = self._plan(name, path, options)
        build = self._builds.get(plan.family)
        if build and build.target != plan.target and not build.task.done():
            await asyncio.wait([build.task])
            plan, build = self._plan(name, path, options), self._builds[plan.family]
        if plan.target.exists():
            return plan.target
        if not (build and build.stands_for(plan)):
            build = _Build(plan.target, asyncio.create_task(self._build(name, plan)))
            self._builds[plan.family] = build
        if reason := await asyncio.shield(build.task):
            # The reason names files and columns, which rules may hide from this caller.
            message = (
                f"The files of the source {name} cannot be read. The operator can run: callwarden doctor"
            )
            raise Failed(Fault("source_unreadable", message)) from reason
        return build.target

    async def aclose(self) -> None:
        tasks = [build.task for build in self._builds.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _plan(self, name: str, path: Path, options: FileOptions) -> _Plan:
        found = find_files(path)
        if not 0 < len(found) <= MAX_FILES:
            kinds = ", ".join(sorted(SUFFIXES))
            raise SetupError(f"{path} must be, or hold, 1 to {MAX_FILES} files of {kinds}")
        folder = f"{path}/"
        files = {str(file).removeprefix(folder) if file != path else file.name: file for file in found}
        family = _digest([name, path])
        state = _digest([list(files), list(map(readable_stamp, found)), options, self._release])
        return _Plan(family, files, options, self._folder / f"{family}-{state}.duckdb")

    async def _build(self, name: str, plan: _Plan) -> CallError | None:
        """Returns what is wrong with the files; raises what may pass next time."""
        mounts = {
            within: Mount(str(file), f"/data/{index}{file.suffix}")
            for index, (within, file) in enumerate(plan.files.items())
        }
        image = Image(
            "callwarden_sandbox.runners.files", Interpreter.own(), mounts=(*mounts.values(),), disk=True
        )
        files = {within: mount.target for within, mount in mounts.items()}
        request = {"files": files, "options": plan.options, "limits": _LIMITS}
        job = Job(request, b"", _LIMITS, keep=("source.duckdb", plan.target))
        self._folder.mkdir(exist_ok=True)
        try:
            async with self._turns:
                await self._sandbox.run_once(image, job)
        except CallError as error:
            if error.code == "tool_died":
                raise SetupError(f"its conversion broke off. {job.stderr.strip()}") from None
            log.error("The source %s cannot be read: %s %s", name, error, job.stderr.strip())
            return error
        for old in self._folder.glob(f"{plan.family}-*.duckdb"):
            if old != plan.target:
                old.unlink(missing_ok=True)
        return None


def _digest(value: Any) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:24]
