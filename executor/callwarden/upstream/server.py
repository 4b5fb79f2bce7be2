"""The `servers` part of a tool file."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from callwarden.outside.settings import HeaderName
from callwarden.registry.declaration import Grant, Identity, Names, ToolsFile
from callwarden.workspace.values import Name
from callwarden.workspace.yaml_file import Strict
from callwarden_policy.egress.hosts import Url
from callwarden_policy.egress.rules import Rule
from callwarden_policy.opa.answers import Risk
from callwarden_sandbox.limits import Limits

_FOR_STDIO = ("venv", "packages", "node", "env", "egress")
_FOR_REMOTE = ("headers", "private")
_OF_THE_PROCESS = ("memory_mb", "scratch_mb", "processes")
_DOWNLOADERS = ("npx", "uvx", "pipx", "bunx", "pnpx", "docker")

type _Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class _Governed(Strict):
    """What a server says for all of its tools, and each tool may say for itself."""

    category: str = ""
    labels: tuple[Name, ...] = ()
    roles: Names = ()
    tenants: Names = ()
    limits: Limits = Limits()


class Override(_Governed):
    hide: bool = False
    name: Name | None = None
    risk: Risk | None = None
    display_name: str = ""
    description: str = ""
    bind: dict[str, Identity] = Field(default_factory=dict)
    sensitive: tuple[str, ...] = ()
    idempotent: bool = False
    repeatable: bool = False
    cache_seconds: float | None = None


class Server(_Governed):
    name: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*$", max_length=32)]
    risk: Risk
    command: Annotated[tuple[_Text, ...], Field(min_length=1)] | None = None
    venv: Path | None = None
    packages: Path | None = None
    node: Path | None = None
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], _Text] = Field(default_factory=dict)
    egress: tuple[Grant, ...] = ()
    url: str | None = None
    private: bool = False
    headers: dict[HeaderName, Annotated[str, Field(pattern=r"^[ -~]*$")]] = Field(default_factory=dict)
    secrets: tuple[Name, ...] = ()
    only: Names = ()
    tools: dict[str, Override] = Field(default_factory=dict)
    idle_seconds: Annotated[float, Field(ge=0, le=86_400)] = 300
    recheck_seconds: Annotated[float, Field(ge=0, le=3600)] = 30

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either command or url")
        for key in _FOR_REMOTE if self.command else _FOR_STDIO:
            if key in self.model_fields_set:
                raise ValueError(f"{key} is for a server with {'a url' if self.command else 'a command'}")
        if self.command and self.command[0] in _DOWNLOADERS:
            raise ValueError(
                f"{self.command[0]} cannot download or run anything in a jail. Install the server first, "
                "name its folder in venv or packages, and give its own program as the command"
            )
        for name, override in self.tools.items():
            for limit in set(_OF_THE_PROCESS) & override.limits.model_fields_set:
                raise ValueError(
                    f"{name} shares a process with the other tools, so set {limit} for the server"
                )
        _ = self.own_grants
        return self

    @cached_property
    def own_grants(self) -> tuple[Rule, ...]:
        """What the protocol itself needs, whatever a tool's tier."""
        if self.url is None:
            return ()
        url = Url.of(self.url)
        if "*" in url.path or "*" in url.authority:
            raise ValueError("the url cannot hold a wildcard")
        rule = {
            "host": f"{url.scheme}://{url.authority}",
            "methods": ["POST", "GET", "DELETE"],
            "paths": [url.path],
        }
        return (Rule.model_validate(rule | ({"private": True} if self.private else {})),)

    def wants(self, tool: str) -> bool:
        return (not self.only or tool in self.only) and not (tool in self.tools and self.tools[tool].hide)


class FileWithServers(ToolsFile):
    servers: tuple[Server, ...] = ()
