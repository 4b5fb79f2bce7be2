"""Reads one tool file into definitions. Python files are imported in a jail, never here."""

import asyncio
import dataclasses
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from callwarden.plans import definition as plans
from callwarden.plans.evaluator import Evaluator
from callwarden.registry import sql_tools
from callwarden.registry.declaration import Declaration, YamlDeclaration
from callwarden.registry.folder import ToolFolder
from callwarden.registry.tool import Action, Code, Definition, HttpAction, SqlAction, Step
from callwarden.upstream import pins
from callwarden.upstream.definitions import definitions_of
from callwarden.upstream.endpoint import Endpoint
from callwarden.upstream.server import FileWithServers, Server
from callwarden.workspace.settings import Settings
from callwarden.workspace.yaml_file import YamlFile, explain
from callwarden_policy.errors import CallError, SetupError, did_you_mean, nearest
from callwarden_sandbox.inside.worker import CODE
from callwarden_sandbox.jail.image import Interpreter
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.worker import Job
from callwarden_sandbox.limits import IMPORT_LIMITS, Stopped


class _Described(BaseModel):
    function: str
    line: int
    prepares: bool
    declaration: dict[str, Any]


class _Module(BaseModel):
    forkable: bool
    tools: list[_Described]
    rules: dict[str, list[str]]
    functions: list[str]


class Loader:
    def __init__(self, root: Path, snapshots: Path, sandbox: Sandbox) -> None:
        self.root, self._snapshots, self._sandbox = root, snapshots, sandbox
        self._jails = asyncio.Semaphore(os.cpu_count() or 1)
        self.unreviewed: dict[str, list[str]] = {}
        """For each file, a line about each of its servers that has no pins yet, and so no tools."""
        self._codes: dict[tuple[Path | None, str | None], Code] = {}
        self._answers: dict[tuple[Code, bytes], Any] = {}

    def forget(self) -> None:
        """Before each reading of the folder. Within one, thousands of tools may share a program or a module."""
        self._codes, self._answers = {}, {}

    def _code(self, folder: ToolFolder, settings: Settings, name: str, module: str | None) -> Code:
        venv = settings.venv_by_file.get(name, settings.venv)
        if known := self._codes.get((venv, module)):
            return known
        try:
            interpreter = Interpreter.of(self.root / venv) if venv else Interpreter.own()
        except SetupError as error:
            raise SetupError(f"tools/{name}:1: {error}") from None
        code = Code(folder.snapshot(self._snapshots, module), interpreter, module, proxy=module is None)
        self._codes[venv, module] = code
        return code

    async def load(self, folder: ToolFolder, settings: Settings, name: str) -> list[Definition]:
        if "/" in name:
            raise SetupError(
                f"tools/{name}:1: tools are read only from files directly in tools/. Move it there."
            )
        if name.endswith(".py"):
            return await self._load_python(folder, settings, name)
        file = await asyncio.to_thread(YamlFile, f"tools/{name}", folder.files[name].content)
        parsed = await asyncio.to_thread(file.parse, FileWithServers)
        definitions = [
            await self._define(folder, settings, name, file.place(("tools", index)), declared)
            for index, declared in enumerate(parsed.tools)
        ]
        await self._check_commands(definitions)
        unreviewed = self.unreviewed[name] = []
        for index, server in enumerate(parsed.servers):
            place = file.place(("servers", index))
            endpoint, reviewed = self.server(folder, settings, name, place, server)
            if reviewed:
                definitions += await asyncio.to_thread(definitions_of, place, endpoint, reviewed)
            else:
                unreviewed.append(
                    f"{place}: {server.name} has no reviewed tools. Run: callwarden upstream review {server.name}"
                )
        return definitions

    def server(
        self, folder: ToolFolder, settings: Settings, name: str, place: str, server: Server
    ) -> tuple[Endpoint, pins.Pins | None]:
        """Nothing is started or asked, so a server that is down does not hold up the service."""
        own_files = [word for word in server.command or () if word.startswith("./")]
        snapshot = folder.snapshot(self._snapshots, None) if own_files else None
        try:
            for word in own_files:
                if not (snapshot and (snapshot / word).exists()):
                    raise SetupError(f"there is no tools/{word[2:]} that a server may see")
            for secret in set(server.secrets) - settings.secrets.keys():
                hint = did_you_mean(nearest(secret, settings.secrets))
                raise SetupError(f"callwarden.yaml has no secret {secret!r}.{hint}")
            venv = settings.venv_by_file.get(name, settings.venv)
            endpoint = Endpoint.of(server, self.root, settings, venv, snapshot)
        except SetupError as error:
            raise SetupError(f"{place}: {error}") from None
        pinned = folder.files.get(pins.file_name(server.name))
        return endpoint, pinned and pins.Pins.read(server.name, pinned.content)

    async def _check_commands(self, definitions: list[Definition]) -> None:
        """In one jail for the whole file, since each jail takes 50 ms."""
        places: dict[tuple[str, ...], str] = {}
        for each in definitions:
            if isinstance(each.action, Step):
                code, (program, *words) = each.action.code, each.action.request["command"]
                places.setdefault((program, *(word for word in words if word.startswith(CODE))), each.place)
        if places:
            request = {"do": "describe", "commands": list(places)}
            obstacles = zip(
                places.values(), await self._ask(code, next(iter(places.values())), request), strict=True
            )
            if faults := [f"{place}: {obstacle}" for place, obstacle in obstacles if obstacle]:
                raise SetupError("\n".join(faults[:20]))

    async def _load_python(self, folder: ToolFolder, settings: Settings, name: str) -> list[Definition]:
        code, module = await self._import(folder, settings, name, [])
        definitions = []
        for described in module.tools:
            place = f"tools/{name}:{described.line}"
            try:
                declared = Declaration.model_validate(described.declaration)
            except ValidationError as error:
                raise SetupError(
                    "\n".join(f"{place}: {explain(each, Declaration)}" for each in error.errors())
                ) from None
            used = dataclasses.replace(
                code,
                queries=any(each.declaration.get("sources") for each in module.tools),
                proxy=any(each.declaration.get("egress") for each in module.tools),
            )
            run, prepare = (
                Step(used, {"do": do, "function": described.function}) for do in ("run", "prepare")
            )
            definitions.append(Definition(place, declared, run, prepare if described.prepares else None))
        return definitions

    async def _define(
        self, folder: ToolFolder, settings: Settings, name: str, place: str, declared: YamlDeclaration
    ) -> Definition:
        action: Action
        if declared.sql:
            action = SqlAction("query", declared.sql.source, declared.sql.query)
            changes = {
                "sources": tuple(dict.fromkeys((declared.sql.source, *declared.sources))),
                "parameters": sql_tools.parameters_of(declared.sql, declared.parameters),
            }
            declared = declared.model_copy(update=changes)
        elif declared.plan is not None:
            action = await plans.published(place, declared, Evaluator(self._sandbox))
            declared = declared.model_copy(
                update={"parameters": {"additionalProperties": False, **declared.parameters}}
            )
        elif declared.http:
            action = HttpAction(declared.http.spec, declared.http.grants)
            declared = declared.model_copy(
                update={"parameters": {"additionalProperties": False, **declared.parameters}}
            )
        else:
            command = [CODE + word[1:] if word.startswith("./") else word for word in declared.command or ()]
            action = Step(self._code(folder, settings, name, None), {"do": "run", "command": command})
        if not declared.rules:
            return Definition(place, declared, action)

        rules_file = f"{declared.rules[0].partition('.')[0]}.py"
        if rules_file not in folder.files:
            raise SetupError(
                f"{place}: there is no tools/{rules_file} for its rules. Write each as file.function."
            )
        functions = [rule.partition(".")[2] for rule in declared.rules]
        code, module = await self._import(folder, settings, rules_file, functions)
        for rule in functions:
            if (wanted := module.rules.get(rule)) is None:
                hint = did_you_mean(nearest(rule, module.functions))
                raise SetupError(f"{place}: tools/{rules_file} has no function {rule!r}.{hint}")
            for unknown in sorted(set(wanted) - set(declared.parameters.get("properties", ()))):
                raise SetupError(f"{place}: the rule {rule} asks for {unknown!r}, which is not a parameter")
        code = dataclasses.replace(code, queries=bool(declared.sources))
        return Definition(place, declared, action, Step(code, {"do": "rules", "rules": functions}))

    async def _import(
        self, folder: ToolFolder, settings: Settings, name: str, rules: list[str]
    ) -> tuple[Code, _Module]:
        if fault := folder.syntax_error(name):
            raise SetupError(fault)
        code = self._code(folder, settings, name, name.removesuffix(".py"))
        answer = await self._ask(code, f"tools/{name}:1", {"do": "describe", "rules": rules})
        try:
            module = _Module.model_validate(answer)
        except ValidationError:
            raise SetupError(
                f"tools/{name}:1: importing the file broke the description of its tools"
            ) from None
        return dataclasses.replace(code, preload=module.forkable), module

    async def _ask(self, code: Code, place: str, request: dict[str, Any]) -> Any:
        try:
            async with self._jails:
                if (key := (code, to_json(request))) not in self._answers:
                    job = Job(request, b"", IMPORT_LIMITS)
                    self._answers[key] = from_json(await self._sandbox.run_once(code.image(""), job))
                return self._answers[key]
        except Stopped as error:
            raise SetupError(
                f"{place}: importing the file did not finish ({error.code}). An import gets "
                f"{IMPORT_LIMITS.wall_seconds:g} s and {IMPORT_LIMITS.memory_mb} MB, and must not end the process. "
                "Move the work into a function."
            ) from None
        except (CallError, SetupError, OSError, ValueError) as error:
            raise SetupError(str(error) if str(error).startswith("tools/") else f"{place}: {error}") from None
