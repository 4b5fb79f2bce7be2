"""Compares what a workspace's servers offer with what was reviewed, and pins what the operator accepts."""

import contextlib
import difflib
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from callwarden.outside.egress import Egress
from callwarden.registry.folder import ToolFolder
from callwarden.registry.loader import Loader
from callwarden.upstream import definitions, pins
from callwarden.upstream.endpoint import Endpoint
from callwarden.upstream.errands import Errand
from callwarden.upstream.server import FileWithServers, Server
from callwarden.workbench.offline import own_sandbox
from callwarden.workspace.layout import Workspace
from callwarden.workspace.settings import Settings
from callwarden.workspace.yaml_file import YamlFile
from callwarden_policy.errors import CallError, SetupError, did_you_mean, nearest


@dataclass
class Finding:
    tool: str
    name: str
    state: str
    """reviewed, new, changed, removed or hidden."""
    risk: str
    digest: str
    obstacle: str = ""


@dataclass
class Survey:
    place: str
    endpoint: Endpoint
    reviewed: pins.Pins
    offered: pins.Offered

    def findings(self) -> Iterator[Finding]:
        server, pinned, now = (
            self.endpoint.server,
            pins.digests(self.reviewed.tools),
            pins.digests(self.offered),
        )
        taken: dict[str, str] = {}
        for tool in sorted(pinned.keys() | now.keys(), key=lambda tool: (tool not in pinned, tool)):
            state = "removed" if tool not in now else "hidden" if not server.wants(tool) else "new"
            if state == "new" and tool in pinned:
                state = "reviewed" if pinned[tool] == now[tool] else "changed"
            risk = (tool in server.tools and server.tools[tool].risk) or server.risk
            found = Finding(tool, definitions.prefixed(server, tool), state, risk, now.get(tool, ""))
            if state not in ("removed", "hidden"):
                found.obstacle = self._obstacle(tool, now)
                if (first := taken.setdefault(found.name, tool)) != tool:
                    found.obstacle = f"its name is taken by {first!a}. Give it another under tools"
            yield found

    def _obstacle(self, tool: str, digests: dict[str, str]) -> str:
        try:
            made = definitions.define(self.place, self.endpoint, tool, self.offered[tool], digests)
            _ = made.parameters, made.output
        except (ValueError, TypeError, RecursionError) as error:
            return str(error)
        return ""

    def difference(self, tool: str) -> list[str]:
        """The whole definition, each line marked."""
        before, after = (
            _lines(tools[tool]) if tool in tools else [] for tools in (self.reviewed.tools, self.offered)
        )
        return list(difflib.unified_diff(before, after, n=len(before), lineterm=""))[3:]

    def accept(self, folder: Path, tools: Sequence[str]) -> None:
        kept = {name: each for name, each in self.reviewed.tools.items() if name not in tools}
        kept |= {name: self.offered[name] for name in tools if name in self.offered}
        renewed = pins.Pins(tools=kept, others=[name for name in self.offered if name not in kept])
        if renewed.text != self.reviewed.text:
            file = folder / pins.file_name(self.endpoint.server.name)
            draft = file.with_name(f".{file.name}")
            draft.write_text(renewed.text)
            draft.replace(file)


class Unreachable(SetupError):
    def __init__(self, server: str, error: Exception, prints: str = "") -> None:
        super().__init__(
            f"{server}: {error}" + (f"\nIt printed:\n{prints.strip()[-2000:]}" if prints.strip() else "")
        )


async def surveys(
    workspace: Workspace, names: Sequence[str], tenant: str | None
) -> AsyncIterator[Survey | Unreachable]:
    settings, folder = workspace.settings(), ToolFolder(workspace.tools)
    declared = list(_declared(folder))
    known = [server.name for _, _, server in declared]
    for name in set(names) - set(known):
        raise SetupError(f"No file in tools/ declares a server {name!r}.{did_you_mean(nearest(name, known))}")
    if not declared:
        raise SetupError("No file in tools/ declares any servers.")
    async with (
        own_sandbox(workspace) as (sandbox, scratch),
        contextlib.aclosing(Egress(workspace.root, settings)) as egress,
    ):
        loader = Loader(workspace.root, scratch, sandbox)
        for file, place, server in declared:
            if names and server.name not in names:
                continue
            errand = None
            try:
                if known.count(server.name) > 1:
                    raise SetupError(f"{place}: another server has this name")
                endpoint, reviewed = loader.server(folder, settings, file, place, server)
                errand = Errand(egress, settings, endpoint, tenant or _a_tenant(server, settings))
                offered = await errand.survey(sandbox)
                definitions.check_names(place, server, offered)
                yield Survey(place, endpoint, reviewed or pins.Pins(), offered)
            except (CallError, SetupError) as error:
                yield Unreachable(
                    server.name, error, errand.prints if errand and isinstance(error, CallError) else ""
                )


def _lines(definition: dict[str, Any]) -> list[str]:
    """A text of several lines is broken after each \\n, and set off so that it cannot pass for other keys."""
    text = pins.legible(definition, sort_keys=True)
    return re.sub(r"\\.", lambda found: "\\n\n    | " if found[0] == "\\n" else found[0], text).splitlines()


def _declared(folder: ToolFolder) -> Iterator[tuple[str, str, Server]]:
    for name in folder.tool_files:
        if not name.endswith(".py") and b"servers" in (content := folder.files[name].content):
            file = YamlFile(f"tools/{name}", content)
            for index, server in enumerate(file.parse(FileWithServers).servers):
                yield name, file.place(("servers", index)), server


def _a_tenant(server: Server, settings: Settings) -> str:
    """One that has the server's secrets."""
    secrets = [settings.secrets[name] for name in server.secrets]
    candidates = [*server.tenants, *(tenant for secret in secrets for tenant in secret.tenants)]
    return next((each for each in candidates if all(secret.place(each) for secret in secrets)), "")
