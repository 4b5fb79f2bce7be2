"""Loads a workspace as the service would, without serving it."""

import contextlib
import logging
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from callwarden import programs
from callwarden.data.locations import Locator
from callwarden.data.reader import Reader, Readers, Touched
from callwarden.identity.caller import Caller
from callwarden.jails import proven_sandbox
from callwarden.registry.reloader import Reloader
from callwarden.registry.tool import SqlAction, Tool
from callwarden.store.database import exclusively
from callwarden.workspace.layout import Workspace
from callwarden_sandbox.jail.pool import Sandbox


@contextlib.asynccontextmanager
async def own_sandbox(workspace: Workspace | None) -> AsyncIterator[tuple[Sandbox, Path]]:
    if workspace:
        with exclusively(workspace.state):
            pass
    with tempfile.TemporaryDirectory(dir=workspace.state if workspace else None) as folder:
        async with proven_sandbox(Path(folder)) as sandbox:
            yield sandbox, Path(folder)


async def load(workspace: Workspace, sandbox: Sandbox, folder: Path, rules: Path | None = None) -> Reloader:
    logging.getLogger(Reloader.__module__).disabled = True  # Whoever asks prints its problems instead.
    reloader = Reloader(workspace, workspace.settings(), sandbox, None, await programs.opa(), folder, rules)
    await reloader.reload()
    return reloader


async def touched_by(
    workspace: Workspace, sandbox: Sandbox, tool: Tool, caller: Caller, sql: str | None
) -> Touched | None:
    """What a SQL tool would read, found without running its query. `sql` is for a free-form one."""
    if not (isinstance(action := tool.action, SqlAction) and action.do == "query"):
        return None
    source = tool.sources[action.source]
    if source.tenants and caller.tenant not in source.tenants:
        return Touched()  # The tool is hidden from this caller, whatever it reads.
    async with contextlib.aclosing(Locator(workspace, sandbox)) as locator:
        reader = Reader(Readers(sandbox, locator), action.source, source, caller)
        return await reader.touched(action.query or sql or "")
