"""A sandbox that has proved, with a real jailed probe, that it works on this machine."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from callwarden import programs
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.probe import probe
from callwarden_sandbox.jail.template import Launcher


@contextlib.asynccontextmanager
async def proven_sandbox(folder: Path) -> AsyncIterator[Sandbox]:
    """`folder` holds what jails need on disk. No jail may be able to see it."""
    launcher = Launcher(*await programs.nsjail(), folder)
    async with contextlib.aclosing(Sandbox(launcher)) as sandbox:
        await probe(sandbox, launcher.nsjail)
        yield sandbox
