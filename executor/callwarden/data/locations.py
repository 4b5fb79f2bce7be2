"""Finds where a tenant's data is, and what the SQL runner's jail needs in order to reach it."""

import asyncio
import contextlib
import hashlib
import importlib.metadata
import logging
import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from callwarden.workspace.layout import Workspace
from callwarden.workspace.settings import Secret, Source
from callwarden_policy.errors import CallError, Failed, Fault, SetupError
from callwarden_sandbox.files.discovery import SUFFIXES, find_files
from callwarden_sandbox.inside.frames import ROUTE_PORT
from callwarden_sandbox.jail.image import Image, Interpreter, Mount
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.profile import host_id
from callwarden_sandbox.jail.worker import Job
from callwarden_sandbox.limits import Limits

log = logging.getLogger(__name__)

MAX_FILES = 2000
_RUNNERS = "callwarden_sandbox.runners"
_DATABASE = "/data/source.duckdb"
_BUILD_LIMITS = Limits(cpu_seconds=1800, wall_seconds=1800, memory_mb=1024, spill_mb=65536)
_CERTIFICATE_FILES = ("sslrootcert", "sslcrl")


class Located(NamedTuple):
    image: Image
    opening: Mapping[str, Any]
    """What the runner needs to open the source. It may hold a password."""
    version: Hashable
    """Changes when a session that is open would miss a change."""


class Locator:
    def __init__(self, workspace: Workspace, sandbox: Sandbox) -> None:
        self._root, self._sandbox = workspace.root, sandbox
        self._converted = workspace.state / "sources"
        self._interpreter = Interpreter.own()
        self._release = importlib.metadata.version("callwarden")
        self._builds: dict[str, tuple[Path, asyncio.Task[None]]] = {}

    async def locate(self, name: str, source: Source, tenant: str) -> Located:
        location = source.location(tenant)
        try:
            if location.postgres is not None:
                return self._postgres(location.postgres, tenant)
            assert location.path
            path = os.path.join(self._root, location.path)
            if location.path.suffix.lower() in SUFFIXES or os.path.isdir(path):
                path = str(await self._convert(name, Path(path), source))
            return self._duckdb(path, tenant)
        except (OSError, SetupError) as error:
            log.error("The source %s cannot be read: %s", name, error)
            message = f"The source {name} cannot be read. Try again later; if it lasts, tell the operator."
            raise Failed(Fault("source_unavailable", message), retryable=True) from error

    def _duckdb(self, path: str, tenant: str) -> Located:
        files = {Mount(path, _DATABASE): _readable(path)}
        with contextlib.suppress(FileNotFoundError):  # Commits that a writer has not yet merged.
            files[Mount(f"{path}.wal", f"{_DATABASE}.wal")] = _readable(f"{path}.wal")
        inodes = str([(status.st_dev, status.st_ino) for status in files.values()])
        image = Image(f"{_RUNNERS}.sql", self._interpreter, tenant, '"duck"', tuple(files), inodes, disk=True)
        return Located(image, {"path": _DATABASE}, tuple(map(_version, files.values())))

    def _postgres(self, given: str | Secret, tenant: str) -> Located:
        import psycopg.conninfo  # Only workspaces with PostgreSQL pay for the import.

        try:
            text = given.reveal(self._root) if isinstance(given, Secret) else given
            parts = {key: str(value) for key, value in psycopg.conninfo.conninfo_to_dict(text).items()}
            host = parts.get("host", "localhost")
            route = (parts.get("hostaddr", host), int(parts.get("port", 5432)))
        except (psycopg.Error, ValueError):  # Its message may quote the password.
            raise SetupError("its connection string is malformed, or names several servers") from None
        # The name stays, for TLS to check; the address becomes the jail's end of the route.
        parts |= {
            "host": "localhost" if host.startswith("/") else host,
            "hostaddr": "127.0.0.1",
            "port": str(ROUTE_PORT),
        }
        mounts = tuple(
            Mount(str(self._root / parts[key]), f"/data/{key}") for key in _CERTIFICATE_FILES if key in parts
        )
        parts |= {Path(mount.target).name: mount.target for mount in mounts}
        inodes = str([_readable(mount.source).st_ino for mount in mounts])
        image = Image(f"{_RUNNERS}.sql", self._interpreter, tenant, '"postgres"', mounts, inodes, route=route)
        return Located(image, {"conninfo": psycopg.conninfo.make_conninfo("", **parts)}, text)

    async def _convert(self, name: str, path: Path, source: Source) -> Path:
        """Files become a DuckDB database, once for each state of them. Calls share one conversion."""
        found = find_files(path)
        if not 0 < len(found) <= MAX_FILES:
            raise SetupError(
                f"{path} must be, or hold, 1 to {MAX_FILES} files of {', '.join(sorted(SUFFIXES))}"
            )
        files = {str(file): _version(_readable(file)) for file in found}
        family = _digest([str(path), source.read])
        target = self._converted / f"{family}-{_digest([files, self._release])}.duckdb"
        if target.exists():
            return target
        build = self._builds.get(family)
        if build is None or build[0] != target or _may_pass_next_time(build[1]):
            build = self._builds[family] = (
                target,
                asyncio.create_task(self._build(name, path, found, source, target)),
            )
        await asyncio.shield(build[1])
        return target

    async def _build(self, name: str, path: Path, found: list[Path], source: Source, target: Path) -> None:
        mounts = tuple(Mount(str(file), f"/data/{index}{file.suffix}") for index, file in enumerate(found))
        names = [file.relative_to(path).as_posix() if path.is_dir() else file.name for file in found]
        request = {
            "files": {each: mount.target for each, mount in zip(names, mounts, strict=True)},
            "options": source.read,
            "limits": _BUILD_LIMITS,
        }
        self._converted.mkdir(exist_ok=True)
        job = Job(request, b"", _BUILD_LIMITS, keep=("source.duckdb", target))
        try:
            await self._sandbox.run_once(
                Image(f"{_RUNNERS}.files", self._interpreter, mounts=mounts, disk=True), job
            )
        except CallError as error:
            log.error("The source %s cannot be read: %s %s", name, error, job.stderr.strip())
            raise
        if self._builds[target.name.partition("-")[0]][0] == target:
            for old in self._converted.glob(f"{target.name.partition('-')[0]}-*"):
                if old != target:
                    old.unlink(missing_ok=True)

    async def aclose(self) -> None:
        for _, build in self._builds.values():
            build.cancel()
        await asyncio.gather(*(build for _, build in self._builds.values()), return_exceptions=True)


def _may_pass_next_time(build: asyncio.Task[None]) -> bool:
    """Files that could not be read stay so until they change, and are not read again for each call."""
    return build.done() and getattr(build.exception(), "code", "") != "source_unreadable"


def _readable(path: Path | str) -> os.stat_result:
    status = os.stat(path)
    if not os.geteuid() and status.st_uid != host_id() and not status.st_mode & 0o004:
        raise SetupError(f"started by root, the jail runs as user {host_id()}, who may not read {path}")
    return status


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(value: Any) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:24]
