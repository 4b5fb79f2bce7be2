"""Checks a machine, and a workspace, without serving."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Callable

from callwarden import programs
from callwarden.data.locations import Locator
from callwarden.data.reader import Reader, Readers
from callwarden.identity.caller import Caller
from callwarden.outside import secrets
from callwarden.registry.catalogue import Catalogue, build
from callwarden.registry.folder import ToolFolder
from callwarden.registry.loader import Loader
from callwarden.registry.tool import SqlAction
from callwarden.workbench.offline import load, own_sandbox
from callwarden.workspace.layout import Workspace
from callwarden_policy.errors import CallError, SetupError
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.profile import host_id


async def examine(workspace: Workspace | None, say: Callable[[str], None]) -> bool:
    say(f"ok    OPA is {await programs.opa()}")
    async with own_sandbox(workspace) as (sandbox, folder):
        say(f"ok    a jailed probe ran as host user {host_id()}, and every barrier held")
        if workspace is None:
            return True
        loaded = await load(workspace, sandbox, folder)
        say(f"ok    {len(loaded.catalogue.tools)} tools load")
        if loaded.bundle:
            say(f"ok    policy revision {loaded.bundle.revision} passes its checks and tests")
        for warning in loaded.warnings:
            say(f"note  {warning}")
        problems = loaded.problems + [
            each async for each in _source_problems(workspace, loaded.catalogue, sandbox, say)
        ]
        if (search := loaded.catalogue.settings.search).embeds:
            from callwarden.search.encoder import Encoder

            try:
                await asyncio.to_thread(Encoder, search, workspace.root)
                say(f"ok    the search model {search.model or search.folder} loads")
            except SetupError as error:
                problems.append(str(error))
    for problem in problems:
        say(f"FAIL  {problem}")
    return not problems


async def loaded_tools(workspace: Workspace) -> tuple[Catalogue, ToolFolder]:
    """It needs no OPA, data or secrets, which a checkout in CI would lack."""
    settings, files = workspace.settings(), ToolFolder(workspace.tools)
    async with own_sandbox(workspace) as (sandbox, folder):
        (snapshots := folder / "code").mkdir()
        catalogue = await build(
            Loader(workspace.root, snapshots, sandbox), files, settings, Catalogue(settings)
        )
    unread = set(secrets.problems(workspace.root, settings))
    problems = tuple(each for each in catalogue.problems if each not in unread)
    return dataclasses.replace(catalogue, problems=problems), files


async def _source_problems(
    workspace: Workspace, catalogue: Catalogue, sandbox: Sandbox, say: Callable[[str], None]
) -> AsyncIterator[str]:
    """Opens each source as each of its tenants would, and checks the declared queries against its tables."""
    logging.getLogger("callwarden.data").setLevel(logging.CRITICAL)  # Its problems are printed here instead.
    async with contextlib.aclosing(Locator(workspace, sandbox)) as locator:
        shared = Readers(sandbox, locator)
        for name, source in catalogue.settings.sources.items():
            is_per_tenant = isinstance(source.tenants, dict)
            for tenant in source.tenants if is_per_tenant else [*source.tenants, "any"][:1]:
                place = f"source {name} of {tenant}" if is_per_tenant else f"source {name}"
                reader = Reader(shared, name, source, Caller(tenant, "doctor"))
                try:
                    listing = await reader.listing()
                except CallError as error:
                    yield f"{place}: {error.__cause__ or error}"
                    continue
                say(f"ok    {place} has the tables: {', '.join(table.name for table in listing.tables)}")
                async for problem in _query_problems(catalogue, reader, place):
                    yield problem


async def _query_problems(catalogue: Catalogue, reader: Reader, place: str) -> AsyncIterator[str]:
    for tool in catalogue.tools.values():
        if isinstance(tool.action, SqlAction) and tool.action.source == reader.name and tool.action.query:
            try:
                await reader.touched(tool.action.query)
            except CallError as error:
                yield f"{tool.definition.place}: {tool.name}, on {place}: {error}"
