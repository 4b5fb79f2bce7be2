"""A server joined with what its jail is made of, and the action of each of its tools."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic_core import to_json

from callwarden.outside import secrets
from callwarden.upstream.server import Server
from callwarden.workspace.settings import Settings
from callwarden_policy.egress.rules import Rule
from callwarden_policy.errors import SetupError
from callwarden_sandbox.inside.worker import CODE
from callwarden_sandbox.jail.image import Image, Interpreter, Mount
from callwarden_sandbox.mcp.stdio import NODE, PACKAGES, VENV_PROGRAMS

_HOW_IT_IS_REACHED = {"name", "command", "env", "egress", "url", "private", "headers", "secrets"}


@dataclass(frozen=True)
class Endpoint:
    server: Server
    interpreter: Interpreter
    mounts: tuple[Mount, ...] = ()
    snapshot: Path | None = None
    """The shared files of tools/, if the command names one."""

    @classmethod
    def of(
        cls, server: Server, root: Path, settings: Settings, venv: Path | None, snapshot: Path | None
    ) -> Self:
        if not server.command:
            return cls(server, Interpreter.own())
        mounts = [*_node(server, root), *([Mount(str(snapshot), CODE)] if snapshot else [])]
        if venv := server.venv or venv:
            mounts.append(Mount(str(root / venv / "bin"), VENV_PROGRAMS))
        if server.packages:
            mounts.append(Mount(str(_packages(root, server.packages, settings)), PACKAGES))
        return cls(
            server, Interpreter.of(root / venv) if venv else Interpreter.own(), tuple(mounts), snapshot
        )

    @cached_property
    def version(self) -> str:
        """Sessions last through any edit that leaves this as it is."""
        places = [Path(source).name if target == CODE else source for source, target in self.mounts]
        parts = [self.server.model_dump(mode="json", include=_HOW_IT_IS_REACHED), places]
        return hashlib.sha256(to_json(parts)).hexdigest()[:16]

    @property
    def command(self) -> list[str]:
        return [CODE + word[1:] if word.startswith("./") else word for word in self.server.command or ()]

    @property
    def grants(self) -> tuple[Rule, ...]:
        return (*self.server.own_grants, *map(Rule.model_validate, self.server.egress))

    def image(self, tenant: str) -> Image:
        if self.server.url:
            return Image("callwarden_sandbox.runners.mcp_remote", self.interpreter, tenant)
        stamps = []  # A folder that was removed and installed again needs a new mount.
        for source in (*self.interpreter.site_packages, *(mount.source for mount in self.mounts)):
            with contextlib.suppress(OSError):
                stamps.append(os.stat(source).st_ctime_ns)
        settings = to_json({"server": self.server.name}).decode()
        runner = "callwarden_sandbox.runners.mcp_stdio"
        return Image(runner, self.interpreter, tenant, settings, self.mounts, str(stamps), proxy=True)


@dataclass(frozen=True)
class McpAction:
    kind: ClassVar = "mcp"
    endpoint: Endpoint
    tool: str
    """As the server calls it."""
    pins: dict[str, str]
    """The digest of each of the server's reviewed tools."""
    mirrored: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @property
    def grants(self) -> tuple[Rule, ...]:
        return self.endpoint.server.own_grants

    @property
    def facts(self) -> dict[str, Any]:
        return {"upstream": {"server": self.endpoint.server.name, "tool": self.tool}}


def _packages(root: Path, given: Path, settings: Settings) -> Path:
    folder, state = (root / given).resolve(), root / ".callwarden"
    if not folder.is_dir():
        raise SetupError(f"packages: there is no folder {given}")
    # In a container the workspace is made of links, so its real folder is where the settings are.
    private = [root, root / "callwarden.yaml", state]
    private += (root / place.file for _, place in secrets.places(settings) if place.file)
    if settings.state:
        private += (
            root / each.file for each in (settings.state.postgres, settings.state.key) if each and each.file
        )
    if folder.is_relative_to(state) or any(path.resolve().is_relative_to(folder) for path in private):
        raise SetupError(
            f"packages: the server could read the workspace's state or secrets in {given}. Give it a folder of its own."
        )
    return folder


def _node(server: Server, root: Path) -> Iterator[Mount]:
    """Only the program, and the libraries of a build that needs them. The rest of its folder may be private."""
    if server.node:
        given = root / server.node
        program = given / "bin/node" if given.is_dir() else given
    elif (server.command or ())[:1] == ("node",) or (
        server.packages and (root / server.packages / "node_modules").is_dir()
    ):
        program = Path(shutil.which("node") or "")
    else:
        return
    if not program.is_file():
        raise SetupError(
            "node: Node was not found. Give the path of its program, or of the folder that has bin/node."
        )
    program = program.resolve()
    prefix = program.parent.parent
    yield Mount(str(program), f"{NODE}/bin/node")
    if str(prefix) not in ("/usr", "/usr/local") and any(prefix.glob("lib/libnode.so*")):
        yield Mount(str(prefix / "lib"), f"{NODE}/lib")
