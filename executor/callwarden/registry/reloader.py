"""Keeps the tools and the policy in step with the workspace's files, and keeps what was last good."""

import asyncio
import contextlib
import dataclasses
import logging
import shutil
import time
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

from callwarden.registry import catalogue
from callwarden.registry.catalogue import Catalogue
from callwarden.registry.folder import ToolFolder, files_under
from callwarden.registry.loader import Loader
from callwarden.registry.tool import Tool
from callwarden.store.tables import now
from callwarden.validation.shapes import outline
from callwarden.workbench import revisions
from callwarden.workspace.layout import SETTINGS_FILE, Workspace
from callwarden.workspace.settings import READ_AT_START, Settings
from callwarden_policy.errors import SetupError
from callwarden_policy.opa import checks
from callwarden_policy.opa.bundle import Bundle
from callwarden_policy.opa.engine import Policy
from callwarden_sandbox.jail.pool import Sandbox

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_FILES_A_SECOND = 5000
_RETRY_SECONDS = 30
"""A problem may have a cause outside the watched files, such as a package that is yet to be installed."""


class Reloader:
    def __init__(
        self,
        workspace: Workspace,
        settings: Settings,
        sandbox: Sandbox,
        policy: Policy | None,
        opa: Path,
        folder: Path,
        rules: Path | None = None,
    ) -> None:
        """Without a `policy`, rules are checked but not served. `rules` stands in for the workspace's."""
        self.catalogue = Catalogue(settings)
        self.bundle: Bundle | None = None
        self.problems: list[str] = []
        self.notes: list[str] = []
        """Warnings about the shadow policy."""
        self._warnings: list[str] = []
        self.loaded_at = ""
        self._workspace, self._started_with, self._policy, self._opa = workspace, settings, policy, opa
        signed, self._rules = settings.signed_policy, rules
        self._signed = [workspace.root / signed.bundle, workspace.root / signed.public_key] if signed else []
        self._snapshots = folder / "code"
        self._snapshots.mkdir()
        self._loader = Loader(workspace.root, self._snapshots, sandbox)
        self._last_used: dict[Path, float] = {}
        self._loaded: Hashable = None
        self._passed: Any = None

    @property
    def warnings(self) -> list[str]:
        return self._warnings + self.notes

    async def reload(self) -> None:
        began, self._loaded = now(), await asyncio.to_thread(self._fingerprint)
        problems: list[str] = []
        settings, tools = self.catalogue.settings, self.catalogue
        with _noting(problems, SETTINGS_FILE):
            settings = self._workspace.settings()
            for name in READ_AT_START:
                if getattr(settings, name) != getattr(self._started_with, name):
                    problems.append(f"{SETTINGS_FILE}: the change to {name} takes effect at the next start")
        with _noting(problems, "tools/"):
            folder = await asyncio.to_thread(ToolFolder, self._workspace.tools)
            tools = await catalogue.build(self._loader, folder, settings, self.catalogue)
        problems += tools.problems

        if not await self._reload_policy(tools, problems):
            problems.append("tools/: the changed parameters are held back until the rules fit them")
            tools = self._with_earlier_parameters(tools)

        self.catalogue = tools
        for problem in problems:
            if problem not in self.problems:
                log.warning("%s", problem)
        self.problems, self.loaded_at = problems, began
        self._remove_old_snapshots()

    async def _reload_policy(self, tools: Catalogue, problems: list[str]) -> bool:
        """Whether the policy that is now active fits these tools' parameters."""
        named = named_in_rules(tools)
        with _noting(problems, "rego/"):
            bundle = await asyncio.to_thread(self._read_policy)
            await self._check(bundle, named if tools.complete else None)
            if self._policy:
                await asyncio.to_thread(revisions.keep, self._workspace.state, bundle)
                await self._policy.activate(bundle)
            self.bundle = bundle
            return True
        if self.bundle is None or self._with_earlier_parameters(tools).tools == tools.tools:
            return True
        try:
            await self._check(self.bundle, named)
        except SetupError:
            return False
        return True

    def _read_policy(self) -> Bundle:
        if self._rules or not self._signed:
            return Bundle.read(self._rules or self._workspace.rego)
        from callwarden_policy.opa.signing import verified

        return verified(self._opa, *self._signed)

    def _with_earlier_parameters(self, tools: Catalogue) -> Catalogue:
        """A renamed parameter would switch off the rules on it. Other changes, removals too, go ahead."""
        kept = {}
        for name, tool in tools.tools.items():
            earlier = self.catalogue.tools.get(name, tool)
            if earlier.declaration.parameters == tool.declaration.parameters:
                kept[name] = tool
            elif tools.settings.sources.keys() >= earlier.sources.keys():
                kept[name] = Tool(earlier.definition, tools.settings)
        return dataclasses.replace(tools, tools=kept)

    async def _check(self, bundle: Bundle, tools: checks.Tools | None) -> None:
        if self._passed != (bundle.revision, tools):
            self._warnings = await asyncio.to_thread(checks.check, self._opa, bundle, tools)
            if self._signed and bundle != Bundle.of(bundle.workspace_files):
                self._warnings.append("The signed bundle has another version's default rules. Sign it again.")
            self._passed = (bundle.revision, tools)
            for warning in self._warnings:
                log.warning("%s", warning)

    async def watch(self) -> None:
        """Polls, which also sees swapped links and network file systems. An edit must stand for one poll."""
        previous, loaded_at = self._loaded, time.monotonic()
        files = 0
        while True:
            # Looking at thousands of files five times a second would take a fifth of a core.
            await asyncio.sleep(
                max(_POLL_SECONDS, files / _FILES_A_SECOND if previous == self._loaded else 0)
            )
            current = await asyncio.to_thread(self._fingerprint)
            files = len(current)
            retry = self.problems and time.monotonic() - loaded_at > _RETRY_SECONDS
            if current == previous and (current != self._loaded or retry):
                await self.reload()
                loaded_at = time.monotonic()
                log.log(
                    logging.DEBUG if retry else logging.INFO, "Reloaded: %d tools.", len(self.catalogue.tools)
                )
            previous = current

    def _fingerprint(self) -> tuple[Hashable, ...]:
        states = []
        for path in (
            self._workspace.settings_file,
            *files_under(self._workspace.tools),
            *files_under(self._workspace.root / "models"),
            *(self._signed or files_under(self._workspace.rego)),
        ):
            with contextlib.suppress(OSError):
                status = path.stat()
                states.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
        return tuple(states)

    def _remove_old_snapshots(self) -> None:
        """A call that began before an edit may need its code until its time is up."""
        moment = time.monotonic()
        definitions = [tool.definition for tool in self.catalogue.tools.values()]
        definitions += (each for file in self.catalogue.files.values() for each in file.definitions)
        used = {path for each in definitions for path in each.snapshots}
        for path in self._snapshots.iterdir():
            if path in used:
                self._last_used.pop(path, None)
            elif (
                moment - self._last_used.setdefault(path, moment)
                > 2 * self.catalogue.settings.ceiling.wall_seconds
            ):
                del self._last_used[path]
                shutil.rmtree(path)


def named_in_rules(tools: Catalogue) -> checks.Tools:
    return checks.Tools(
        outline(tool.parameters.whole.document for tool in tools.tools.values()),
        {name: frozenset(tool.parameters.known) for name, tool in tools.tools.items()},
    )


@contextlib.contextmanager
def _noting(problems: list[str], place: str) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        problems.append(str(error))
    except (OSError, UnicodeError) as error:
        problems.append(f"{place}: {error}")
