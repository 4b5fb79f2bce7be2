"""Builds the set of tools from the files. A broken file keeps the tools that it last gave."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from callwarden.alerts import definition as alerts
from callwarden.bi.folder import ModelFolder, read_models
from callwarden.notices import definition as notifications
from callwarden.outside import secrets
from callwarden.plans import definition as plans
from callwarden.registry import sql_tools
from callwarden.registry.declaration import YamlDeclaration
from callwarden.registry.folder import ToolFolder
from callwarden.registry.loader import Loader
from callwarden.registry.tool import Definition, SqlAction, Tool
from callwarden.workspace.settings import Settings
from callwarden_policy.errors import SetupError, did_you_mean, nearest


class _File(NamedTuple):
    inputs: Hashable
    """All that the definitions were made from."""
    settings: str
    definitions: list[Definition]


@dataclass(frozen=True)
class Catalogue:
    settings: Settings
    tools: dict[str, Tool] = field(default_factory=dict)
    files: dict[str, _File] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    complete: bool = True
    """False when a broken file has no earlier state, so that its tools' parameters are not known."""
    models: ModelFolder = field(default_factory=ModelFolder)

    @cached_property
    def unlisted(self) -> dict[str, Tool]:
        """Tools that can be called, but are offered only on request."""
        return {plans.LISTING.name: Tool(plans.RUN_PLAN, self.settings)}


async def build(loader: Loader, folder: ToolFolder, settings: Settings, earlier: Catalogue) -> Catalogue:
    problems = [
        f"callwarden.yaml: venv_by_file names {name!r}, which is not a file in tools/."
        + did_you_mean(nearest(name, folder.files))
        for name in settings.venv_by_file
        if name not in folder.files
    ]
    problems += secrets.problems(loader.root, settings)
    used = settings.model_dump_json(include={"sources", "secrets", "venv", "venv_by_file", "ceiling"})
    loader.forget()

    async def read(name: str) -> _File | None:
        inputs, last = (folder.version(name), used), earlier.files.get(name)
        if last and last.inputs == inputs:
            return last
        try:
            definitions = await loader.load(folder, settings, name)
            checked = last.definitions if last and last.settings == used else []
            definitions = await asyncio.to_thread(_checked, definitions, settings, checked)
            return _File(inputs, used, definitions)
        except SetupError as error:
            problems.append(str(error))
            return last

    loaded = dict(zip(folder.tool_files, await asyncio.gather(*map(read, folder.tool_files)), strict=True))
    problems += (line for name in loaded for line in loader.unreviewed.get(name, ()))
    models = await asyncio.to_thread(read_models, loader.root, settings, earlier.models)
    return await asyncio.to_thread(_assembled, loaded, models, settings, earlier, problems + models.problems)


def _assembled(
    loaded: dict[str, _File | None],
    models: ModelFolder,
    settings: Settings,
    earlier: Catalogue,
    problems: list[str],
) -> Catalogue:
    files: dict[str, _File] = {}
    taken: dict[str, Definition] = {}
    # An unchanged file keeps its names, so that a new file cannot take over another's calls.
    for name in sorted(loaded, key=lambda name: _names(loaded[name]) != _names(earlier.files.get(name))):
        for candidate in filter(None, (loaded[name], earlier.files.get(name))):
            try:
                taken |= _by_name(candidate.definitions, taken)
                files[name] = candidate
                break
            except SetupError as error:
                problems.append(str(error))

    same = earlier.tools if earlier.settings == settings else {}
    tools = {
        name: same[name]
        if name in same and same[name].definition is definition
        else Tool(definition, settings)
        for name, definition in taken.items()
        if definition.fits(settings)
    }
    roles = {
        role
        for tool in tools.values()
        if tool.is_free_form
        for role in tool.declaration.roles or ("agent", "admin")
    }
    built_in = sql_tools.companions(tuple(sorted(roles))) if roles else []
    for definition in built_in + notifications.definitions(settings.channels):
        tools.setdefault(definition.declaration.name, Tool(definition, settings))
    for tool in models.tools:
        tools.setdefault(tool.name, tool)
    alerts.add_tools(tools, settings)
    problems += plans.link(tools, settings)
    return Catalogue(
        settings,
        dict(sorted(tools.items())),
        files,
        tuple(sorted(set(problems))),
        files.keys() == loaded.keys(),
        models,
    )


def _names(file: _File | None) -> set[str]:
    return {definition.declaration.name for definition in file.definitions} if file else set()


def _by_name(definitions: list[Definition], taken: dict[str, Definition]) -> dict[str, Definition]:
    joined: dict[str, Definition] = {}
    for definition in definitions:
        first = taken.get(definition.declaration.name) or joined.setdefault(
            definition.declaration.name, definition
        )
        if first is not definition:
            raise SetupError(
                f"{definition.place}: the name {first.declaration.name!r} is taken by {first.place}"
            )
    return joined


def _checked(
    definitions: list[Definition], settings: Settings, earlier: list[Definition]
) -> list[Definition]:
    """A tool that an edit left as it was keeps all that was worked out from it."""
    faults, kept = [], []
    known = {each.declaration.name: each for each in earlier}
    for definition in definitions:
        try:
            if (last := known.get(definition.declaration.name)) and last.is_same_as(definition):
                kept.append(last.at(definition.place))
            else:
                _check_one(definition, settings)
                kept.append(definition)
        except (ValueError, TypeError, RecursionError) as error:
            faults.append(f"{definition.place}: {definition.declaration.name}: {error}")
    if faults:
        raise SetupError("\n".join(faults))
    return kept


def _check_one(definition: Definition, settings: Settings) -> None:
    parameters, _ = definition.parameters, definition.output  # Reading them compiles the schemas.
    declared = definition.declaration
    for kind, names, known in (
        ("source", declared.sources, settings.sources),
        ("secret", declared.secrets, settings.secrets),
    ):
        for name in names:
            if name not in known:
                raise ValueError(
                    f"callwarden.yaml has no {kind} {name!r}.{did_you_mean(nearest(name, known))}"
                )
    if declared.secrets and not definition.grants:
        raise ValueError("a secret is only ever added to requests, so give the tool egress to its host")
    if isinstance(declared, YamlDeclaration) and declared.http:
        declared.http.check_against(declared.parameters, declared.bind)
    for limit, value in definition.declaration.limits.stated().items():
        if value > (ceiling := getattr(settings.ceiling, limit)):
            raise ValueError(
                f"{limit} is above the ceiling of {ceiling:g}. Raise `ceiling` in callwarden.yaml."
            )
    if isinstance(definition.action, SqlAction) and definition.action.query is not None:
        sql_tools.guard(definition.action.query, settings.sources[definition.action.source], parameters.known)
