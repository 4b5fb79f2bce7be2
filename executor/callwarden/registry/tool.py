"""A loaded tool."""

import copy
import dataclasses
import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic_core import to_json

from callwarden.alerts.action import AlertAction
from callwarden.bi.action import AnalyticsAction
from callwarden.plans.format import PlanAction
from callwarden.registry.declaration import Declaration
from callwarden.registry.listing import Listing
from callwarden.upstream.endpoint import McpAction
from callwarden.validation.parameters import Parameters
from callwarden.validation.schema import Schema
from callwarden.workspace.settings import Settings
from callwarden_policy.egress.rules import Rule
from callwarden_policy.opa.engine import Keyed
from callwarden_sandbox.inside.worker import CODE
from callwarden_sandbox.jail.image import Image, Interpreter, Mount
from callwarden_sandbox.limits import lowest

_own_interpreter = cache(Interpreter.own)


@dataclass(frozen=True)
class Code:
    """A snapshot of files from tools/, and how to run them. The folder is named after its content."""

    folder: Path
    interpreter: Interpreter
    module: str | None = None
    """The Python module to import; none for a command."""
    preload: bool = False
    queries: bool = False
    proxy: bool = False

    def image(self, tenant: str) -> Image:
        runner = f"callwarden_sandbox.inside.{'python' if self.module else 'command'}_runner"
        return Image(
            runner,
            self.interpreter,
            tenant,
            self._settings,
            (Mount(str(self.folder), CODE),),
            proxy=self.proxy,
        )

    @cached_property
    def _settings(self) -> str:
        return to_json({"module": self.module, "preload": self.preload, "queries": self.queries}).decode()


@dataclass(frozen=True)
class Step:
    """A request to a worker that runs a workspace's code."""

    code: Code
    request: Mapping[str, Any]

    @property
    def kind(self) -> str:
        return "python" if self.code.module else "command"


@dataclass(frozen=True)
class SqlAction:
    kind: ClassVar = "sql"
    do: Literal["query", "list_tables", "describe_table"]
    source: str = ""
    query: str | None = None
    """None when the model writes the query."""


@dataclass(frozen=True)
class HttpAction:
    kind: ClassVar = "http"
    spec: dict[str, Any]
    grants: tuple[Rule, ...]

    @staticmethod
    @lru_cache(256)
    def image(tenant: str) -> Image:
        return Image("callwarden_sandbox.runners.http", Interpreter.own(), tenant)


@dataclass(frozen=True)
class NotifyAction:
    kind: ClassVar = "notification"


type Action = (
    PlanAction | Step | SqlAction | HttpAction | NotifyAction | McpAction | AnalyticsAction | AlertAction
)


@dataclass(frozen=True)
class Definition:
    """What a file says, before it is joined with callwarden.yaml."""

    place: str
    declaration: Declaration
    action: Action
    prepare: Step | None = None

    def fits(self, settings: Settings) -> bool:
        """Whether all that it names in callwarden.yaml is still there."""
        declared = self.declaration
        return settings.sources.keys() >= set(declared.sources) and settings.secrets.keys() >= set(
            declared.secrets
        )

    def is_same_as(self, other: "Definition") -> bool:
        """By version too, since to Python a default of 1 equals one of true."""
        return dataclasses.replace(other, place=self.place) == self and other.version == self.version

    def at(self, place: str) -> "Definition":
        if place == self.place:
            return self
        moved = copy.copy(self)  # Unlike dataclasses.replace, this keeps the cached properties.
        object.__setattr__(moved, "place", place)
        return moved

    @property
    def snapshots(self) -> list[Path]:
        if isinstance(self.action, McpAction):
            return [*filter(None, [self.action.endpoint.snapshot])]
        return [step.code.folder for step in (self.action, self.prepare) if isinstance(step, Step)]

    @cached_property
    def version(self) -> str:
        steps = [step for step in (self.action, self.prepare) if isinstance(step, Step)]
        environments = [
            step.code.interpreter for step in steps if step.code.interpreter != _own_interpreter()
        ]
        return _digest([self.declaration, [folder.name for folder in self.snapshots], environments])

    @cached_property
    def grants(self) -> tuple[Rule, ...]:
        implied = self.action.grants if isinstance(self.action, HttpAction | McpAction) else ()
        return (*implied, *map(Rule.model_validate, self.declaration.egress))

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.declaration.parameters, self.declaration.bind, self.declaration.sensitive)

    @cached_property
    def output(self) -> Schema | None:
        return Schema(self.declaration.output) if self.declaration.output else None

    @cached_property
    def listing(self) -> Listing:
        declared = self.declaration
        return Listing(
            declared.name,
            declared.description,
            self.parameters.shown.document,
            declared.risk,
            self.version,
            declared.display_name,
            declared.output,
            declared.category,
            declared.labels,
            declared.idempotent,
            bool(self.grants),
        )


class Tool:
    steps: "tuple[Tool, ...]" = ()
    """The tools that a published plan calls."""

    def __init__(self, definition: Definition, settings: Settings) -> None:
        self.definition = definition
        self.declaration = declared = definition.declaration
        self.sources = sources = {name: settings.sources[name] for name in declared.sources}
        self.limits = lowest([declared.limits], settings.ceiling)
        self.name, self.version = declared.name, definition.version
        self.action, self.parameters, self.listing = (
            definition.action,
            definition.parameters,
            definition.listing,
        )
        implied = definition.grants[: len(definition.grants) - len(declared.egress)]
        self.facts = {
            **declared.model_dump(
                mode="json", include={"name", "risk", "category", "labels", "roles", "tenants"}
            ),
            "version": self.version,
            "kind": self.action.kind,
            "egress": list(dict.fromkeys(map(str, (*implied, *declared.egress)))),
            "grants": [rule.model_dump(mode="json") for rule in definition.grants],
            "limits": declared.limits.stated(),
            "sources": [_tenancy(name, source.tenants) for name, source in sources.items()],
            "secrets": [_tenancy(name, settings.secrets[name].tenants) for name in declared.secrets],
            **(self.action.facts if isinstance(self.action, McpAction) else {}),
        }
        self.keyed: Keyed = (_digest(self.facts), self.facts)

    def seen_by(self, tenant: str) -> "Tool":
        """An analytics tool has other models and sources for each tenant."""
        return self

    @property
    def is_free_form(self) -> bool:
        return isinstance(self.action, SqlAction) and self.action.do == "query" and self.action.query is None

    @property
    def describes_sources(self) -> bool:
        return isinstance(self.action, SqlAction) and self.action.do != "query"


def _tenancy(name: str, tenants: Collection[str]) -> dict[str, Any]:
    return {"name": name, "all_tenants": not tenants, "tenants": list(tenants)}


def _digest(value: Any) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:16]
