"""The `secrets` and `network` parts of callwarden.yaml."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    IPvAnyAddress,
    Tag,
    model_validator,
)

from callwarden.workspace.values import Name, Secret
from callwarden.workspace.yaml_file import Strict
from callwarden_policy.egress.hosts import canonical
from callwarden_policy.egress.rules import Rule


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


type OneOrMore[T] = Annotated[tuple[T, ...], BeforeValidator(_listed), Field(min_length=1)]
type HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,100}$")]
type _Tenants = Annotated[
    Annotated[tuple[Name, ...], Tag("[list]")] | Annotated[dict[Name, Secret], Tag("[map]")],
    Discriminator(lambda given: "[map]" if isinstance(given, dict) else "[list]"),
]


class NamedSecret(Strict):
    """A credential that the proxy adds to requests for its hosts, for the tools that name it."""

    env: str | None = None
    file: Path | None = None
    hosts: OneOrMore[Rule]
    tenants: _Tenants = ()
    shared: bool = False
    header: HeaderName | None = None
    prefix: Annotated[str, Field(pattern=r"^[ -~]*$")] | None = None
    basic_user: Annotated[str, Field(pattern=r"^[^:]*$")] | None = None
    query: Name | None = None

    @model_validator(mode="after")
    def _is_placed_and_owned(self) -> Self:
        if bool(self.tenants) == self.shared:
            raise ValueError("say who may use it: either tenants or shared: true")
        if (self.env is not None) + (self.file is not None) + isinstance(self.tenants, dict) != 1:
            raise ValueError("give env or file once, or under each tenant")
        if self.query and (self.header or self.prefix or self.basic_user is not None):
            raise ValueError("a secret in the query takes no header, prefix or basic_user")
        if self.basic_user is not None and self.prefix is not None:
            raise ValueError("give either prefix or basic_user")
        if any(rule.host[0] == "*" and rule.host.count(".") < 2 for rule in self.hosts):
            raise ValueError("that wildcard would send the secret to anybody's host")
        return self

    def place(self, tenant: str) -> Secret | None:
        if isinstance(self.tenants, dict):
            return self.tenants.get(tenant)
        owned = self.shared or tenant in self.tenants
        return Secret.model_construct(env=self.env, file=self.file) if owned else None


class Proxy(Strict):
    url: Annotated[str, Field(pattern=r"^https?://[^/@\s]+/?$")]
    user: str = ""
    password: Secret | None = None
    resolves: bool = False
    bypass: tuple[Rule, ...] = ()


class Network(Strict):
    proxy: Proxy | None = None
    ca_bundle: Path | None = None
    addresses: dict[Annotated[str, AfterValidator(canonical)], OneOrMore[IPvAnyAddress]] = Field(
        default_factory=dict
    )
