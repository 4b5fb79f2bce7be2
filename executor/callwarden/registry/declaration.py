"""What a workspace says about a tool, in YAML or through the decorator."""

import operator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, ValidationError, model_validator

from callwarden.registry.http_tools import Http
from callwarden.workspace.values import Name
from callwarden.workspace.yaml_file import Strict
from callwarden_policy.egress.rules import Rule
from callwarden_policy.opa.answers import Risk
from callwarden_sandbox.limits import Limits

_CACHE_SECONDS = {"query": 300, "analysis": 1800}

type Identity = Annotated[str, Field(pattern=r"^(tenant|subject|end_user|attributes\..+)$")]
type Names = Annotated[tuple[Name, ...], Field(min_length=1)]
"""An empty list would read as "nobody" and mean "everybody", so it is refused."""


def _is_a_rule(text: str) -> str:
    try:
        Rule.model_validate(text)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    return text


type Grant = Annotated[
    Annotated[str, AfterValidator(_is_a_rule), Tag("[text]")] | Annotated[Rule, Tag("[map]")],
    Discriminator(lambda given: "[text]" if isinstance(given, str) else "[map]"),
]
"""Text stays as it was written, which is how rules on input.tool.egress know it."""


class Declaration(Strict):
    """Its JSON is part of the tool's version. A new key is left out of that until it is used, or an upgrade
    would void every pending approval."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$")]
    risk: Risk
    display_name: str = ""
    description: Annotated[str, Field(max_length=20_000)] = ""
    category: str = ""
    labels: tuple[Name, ...] = ()
    roles: Names = ()
    tenants: Names = ()
    sources: tuple[Name, ...] = ()
    egress: tuple[Grant, ...] = ()
    secrets: tuple[Name, ...] = Field((), exclude_if=operator.not_)
    limits: Limits = Limits()
    bind: dict[str, Identity] = Field(default_factory=dict)
    sensitive: tuple[str, ...] = ()
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object"})
    output: dict[str, Any] | None = None
    idempotent: bool = False
    """Running it twice with one key does no more than running it once, so it may be retried."""
    repeatable: bool = False
    """An identical call without a key is meant as another effect, not as a retry."""
    cache_seconds: Annotated[float, Field(ge=0, le=86_400)] | None = None

    @model_validator(mode="after")
    def _cacheable(self) -> Self:
        if self.cache_seconds and not self.seconds_cached:
            raise ValueError(
                "exports and tools with side effects are never cached, so leave out cache_seconds"
            )
        return self

    @property
    def seconds_cached(self) -> float:
        if self.risk != "read" or self.category == "export":
            return 0
        return _CACHE_SECONDS.get(self.category, 0) if self.cache_seconds is None else self.cache_seconds


class Sql(Strict):
    source: Name
    query: str | None = None
    free_form: bool = False

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.query is not None) == self.free_form:
            raise ValueError("give either query or free_form: true")
        return self


class YamlDeclaration(Declaration):
    sql: Sql | None = None
    http: Http | None = Field(None, exclude_if=operator.not_)
    plan: dict[str, Any] | None = Field(None, exclude_if=lambda plan: plan is None)
    command: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    rules: tuple[Annotated[str, Field(pattern=r"^\w+\.\w+$")], ...] = ()
    """Business rules, as module.function."""

    @model_validator(mode="after")
    def _one_runner(self) -> Self:
        if [self.sql, self.command, self.http, self.plan].count(None) != 3:
            raise ValueError("give either sql, command or http, or else a plan")
        if self.sql and self.sql.free_form and "parameters" in self.model_fields_set:
            raise ValueError("a free-form tool has its own parameters, so leave these out")
        if len({rule.partition(".")[0] for rule in self.rules}) > 1:
            raise ValueError("a tool's rules must be in one module")
        return self


class ToolsFile(Strict):
    tools: tuple[YamlDeclaration, ...] = ()
