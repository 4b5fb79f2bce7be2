"""Finds where a tenant's data is, and what the SQL runner's jail needs in order to reach it."""

import contextlib
import logging
import os
from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from callwarden.data.conversions import Converter
from callwarden.data.host_files import readable_stamp
from callwarden.data.postgres_route import route_for
from callwarden.store.location import check_not_own
from callwarden.workspace.layout import Workspace
from callwarden.workspace.settings import Source
from callwarden.workspace.values import Secret
from callwarden_policy.errors import Failed, Fault, SetupError
from callwarden_sandbox.files.discovery import SUFFIXES
from callwarden_sandbox.jail.image import Image, Interpreter, Mount
from callwarden_sandbox.jail.pool import Sandbox

log = logging.getLogger(__name__)

_RUNNER = "callwarden_sandbox.runners.sql"
_DATABASE = "/data/source.duckdb"


class Located(NamedTuple):
    image: Image
    opening: Mapping[str, Any]
    """What the runner needs to open the source. It may hold a password."""
    version: Hashable
    """Changes when a session that is open would miss a change."""


class Locator:
    def __init__(self, workspace: Workspace, sandbox: Sandbox) -> None:
        self._root = workspace.root
        self._interpreter = Interpreter.own()
        self._state = workspace.state
        self._converter = Converter(workspace.state / "sources", sandbox)
        self._remounts: Counter[str] = Counter()

    async def locate(self, name: str, source: Source, tenant: str) -> Located:
        location = source.location(tenant)
        try:
            if location.postgres is not None:
                return self._postgres(location.postgres, tenant)
            assert location.path
            path = os.path.join(self._root, location.path)
            if location.path.suffix.lower() in SUFFIXES or os.path.isdir(path):
                path = str(await self._converter.database(name, Path(path), source.read))
            return self._duckdb(path, tenant)
        except (OSError, SetupError) as error:
            log.error("The source %s cannot be read: %s", name, error)
            message = f"The source {name} cannot be read. Try again later; if it lasts, tell the operator."
            raise Failed(Fault("source_unavailable", message), retryable=True) from error

    def remount(self, located: Located) -> None:
        """For a jail that mounted another file than the one located, whose inode number is now back in use."""
        self._remounts[located.image.mounts[0].source] += 1

    async def aclose(self) -> None:
        await self._converter.aclose()

    def _duckdb(self, path: str, tenant: str) -> Located:
        files = {Mount(path, _DATABASE): readable_stamp(path)}
        with contextlib.suppress(FileNotFoundError):  # Commits that a writer has not yet merged.
            files[Mount(f"{path}.wal", f"{_DATABASE}.wal")] = readable_stamp(f"{path}.wal")
        mounted = str([self._remounts[path], *(stamp.inode for stamp in files.values())])
        image = Image(_RUNNER, self._interpreter, tenant, '"duck"', tuple(files), mounted, disk=True)
        stamps = {mount.target: stamp for mount, stamp in files.items()}
        return Located(image, {"path": _DATABASE, "stamps": stamps}, tuple(files.values()))

    def _postgres(self, given: str | Secret, tenant: str) -> Located:
        conninfo = given.reveal(self._root) if isinstance(given, Secret) else given
        route = route_for(conninfo, self._root)
        check_not_own(self._state, conninfo)
        mounted = str([readable_stamp(mount.source) for mount in route.mounts])
        image = Image(
            _RUNNER, self._interpreter, tenant, '"postgres"', route.mounts, mounted, route=route.address
        )
        return Located(image, {"conninfo": route.conninfo}, route.conninfo)
