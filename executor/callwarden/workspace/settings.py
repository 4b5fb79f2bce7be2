"""callwarden.yaml. Paths in it are relative to the workspace."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Discriminator, Field, PositiveInt, Tag, field_validator, model_validator

from callwarden.addresses import is_loopback
from callwarden.alerts.settings import AlertSettings
from callwarden.audit.settings import Audit
from callwarden.console.settings import Console
from callwarden.fronts.mcp.settings import Mcp
from callwarden.notices.settings import Channel
from callwarden.outside.settings import NamedSecret, Network
from callwarden.search.settings import Search
from callwarden.store.settings import State
from callwarden.tasks.settings import TaskLimits
from callwarden.workspace.values import Name, Secret
from callwarden.workspace.yaml_file import Strict
from callwarden_policy.budgets import Budgets, Stated, lowest
from callwarden_policy.data_rules import Parent
from callwarden_policy.egress.rules import Rule
from callwarden_sandbox.files.options import FileOptions
from callwarden_sandbox.limits import Limits

CEILING = Limits(
    cpu_seconds=600,
    wall_seconds=3600,
    memory_mb=4096,
    rows=1_000_000,
    processes=512,
    scratch_mb=2048,
    spill_mb=32768,
    output_mb=256,
    requests=10_000,
    egress_mb=4096,
)
type _Hours = Annotated[float, Field(gt=0, le=87_600)]


def safe_url(url: str) -> str:
    parts = urlsplit(url)
    if not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))):
        raise ValueError("the URL must be https://, or http:// on a loopback address")
    return url


type _Url = Annotated[str, AfterValidator(safe_url)]
type _Site = Annotated[
    str, Field(pattern=r"^https?://[^/?#@\s]+/?$"), AfterValidator(lambda url: url.rstrip("/"))
]


class Location(Strict):
    path: Path | None = None
    postgres: str | Secret | None = None


type _Tenants = Annotated[
    Annotated[tuple[Name, ...], Tag("[list]")] | Annotated[dict[Name, Location], Tag("[map]")],
    Discriminator(lambda given: "[map]" if isinstance(given, dict) else "[list]"),
]


class Source(Location):
    tenants: _Tenants = ()
    tenant_column: str | None = None
    shared: bool = False
    shared_tables: tuple[str, ...] = ()
    parents: dict[str, Parent] = Field(default_factory=dict)
    read: FileOptions = FileOptions()

    @model_validator(mode="after")
    def _is_placed_and_owned(self) -> Self:
        if not (self.tenants or self.tenant_column or self.shared):
            raise ValueError("say who may read it: tenants, tenant_column, or shared: true")
        if self.shared and (self.tenants or self.tenant_column):
            raise ValueError("a shared source cannot also have tenants or a tenant_column")
        if (self.shared_tables or self.parents) and not self.tenant_column:
            raise ValueError("shared_tables and parents need a tenant_column")
        per_tenant = list(self.tenants.values()) if isinstance(self.tenants, dict) else []
        if per_tenant and (self.path or self.postgres):
            raise ValueError("give the place once, or under each tenant, not both")
        if any((each.path is None) == (each.postgres is None) for each in per_tenant or [self]):
            raise ValueError("give either path or postgres")
        if len({each.path is None for each in per_tenant}) > 1:
            raise ValueError("every tenant needs the same kind, path or postgres, since queries are shared")
        return self

    def location(self, tenant: str) -> Location:
        return self.tenants[tenant] if isinstance(self.tenants, dict) else self

    @property
    def is_postgres(self) -> bool:
        return self.location(next(iter(self.tenants), "")).postgres is not None


class Issuer(Strict):
    issuer: _Url
    audience: Name
    jwks_url: _Url | None = None
    tenant: Name | None = None
    """Every token of this issuer belongs to this tenant, whatever it claims."""
    tenant_claim: str = "tenant"
    roles_claim: str = "roles"
    end_user_claim: str | None = None
    attribute_claims: tuple[str, ...] = ()
    mfa_amr: tuple[str, ...] = ("mfa",)
    mfa_acr: tuple[str, ...] = ()
    mfa_max_age_seconds: PositiveInt = 600


class Tls(Strict):
    certificate: Path
    key: Path
    client_ca: Path | None = None


class ExternalOpa(Strict):
    url: Annotated[str, Field(pattern="^https?://")]
    package: str = "callwarden"
    token: Secret | None = None


class SignedPolicy(Strict):
    bundle: Path
    public_key: Path


class Concurrency(Strict):
    running: PositiveInt = 32
    running_per_tenant: PositiveInt = 16
    queued: Annotated[int, Field(ge=0)] = 1024
    queued_per_tenant: Annotated[int, Field(ge=0)] = 128


class Settings(Strict):
    sources: dict[Name, Source] = Field(default_factory=dict)
    secrets: dict[Name, NamedSecret] = Field(default_factory=dict)
    egress_by_tenant: dict[Name, tuple[Rule, ...]] = Field(default_factory=dict)
    channels: dict[Name, Channel] = Field(default_factory=dict)
    public_url: _Site | None = None
    """Where people and clients reach the HTTP port."""
    audit: Audit = Audit()
    venv: Path | None = None
    venv_by_file: dict[str, Path] = Field(default_factory=dict)
    ceiling: Limits = CEILING
    budgets: Budgets = Budgets()
    search: Search = Search()
    shadow_policy: Path | None = None
    usage_hours: Annotated[int, Field(ge=1, le=720)] = 24
    approval_hours: _Hours = 24
    result_hours: _Hours = 24
    artifact_hours: _Hours = 24
    mcp: Mcp = Mcp()
    tasks: TaskLimits = TaskLimits()
    alerts: AlertSettings = AlertSettings()
    console: Console = Console()

    # These are read once, at start.
    state: State | None = None
    oidc: tuple[Issuer, ...] = ()
    tls: Tls | None = None
    allow_plaintext: bool = False
    network: Network = Network()
    opa: ExternalOpa | None = None
    signed_policy: SignedPolicy | None = None
    concurrency: Concurrency = Concurrency()
    cache_mb: Annotated[int, Field(ge=0)] = 64
    shutdown_seconds: Annotated[float, Field(ge=0)] = 25

    @cached_property
    def stated_budgets(self) -> Stated:
        return lowest([self.budgets])

    @field_validator("ceiling")
    @classmethod
    def _over_the_built_in(cls, given: Limits) -> Limits:
        return CEILING.model_copy(update=given.stated())

    @model_validator(mode="after")
    def _signs_in_at_trusted_issuers(self) -> Self:
        for each in self.console.sign_in:
            if all(each.issuer != known.issuer for known in self.oidc):
                raise ValueError(f"console.sign_in names {each.issuer}, which is not an issuer under oidc")
        return self

    @model_validator(mode="after")
    def _opa_is_private(self) -> Self:
        if self.opa and not self.allow_plaintext:
            safe_url(self.opa.url)
        return self


READ_AT_START = (
    "state",
    "oidc",
    "tls",
    "allow_plaintext",
    "network",
    "opa",
    "signed_policy",
    "concurrency",
    "cache_mb",
    "shutdown_seconds",
)
