"""The `channels` part of callwarden.yaml."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from callwarden.outside.settings import OneOrMore
from callwarden.workspace.values import Name, Secret
from callwarden.workspace.yaml_file import Strict
from callwarden_policy.egress.hosts import Destination, Url

ADDRESS = r"^[A-Za-z0-9_+'-](\.?[A-Za-z0-9_+'-]){0,63}@[A-Za-z0-9-]{1,63}(\.[A-Za-z0-9-]{1,63}){1,8}$"
"""Narrower than mail allows: quotes, % and ! can route a message somewhere other than its domain says."""
_SUBMISSION_PORT, _TLS_PORT = 587, 465


def _is_a_url(text: str) -> str:
    Url.of(text)
    return text


type _Address = Annotated[str, Field(pattern=ADDRESS)]
type _Url = Annotated[
    Annotated[str, AfterValidator(_is_a_url), Tag("[text]")] | Annotated[Secret, Tag("[map]")],
    Discriminator(lambda given: "[text]" if isinstance(given, str) else "[map]"),
]


class Smtp(Strict):
    server: str
    sender: _Address
    user: str = ""
    password: Secret | None = None
    tls: Literal["starttls", "implicit", "none"] | None = None

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        _ = self.destination
        if bool(self.user) != bool(self.password):
            raise ValueError("give both user and password, or neither")
        if self.password and self.tls == "none":
            raise ValueError("a password is not sent without TLS")
        return self

    @property
    def destination(self) -> Destination:
        return Destination.of(self.server, _TLS_PORT if self.tls == "implicit" else _SUBMISSION_PORT)

    @property
    def security(self) -> str:
        return self.tls or ("implicit" if self.destination.port == _TLS_PORT else "starttls")


class Channel(Strict):
    webhook: _Url | None = None
    signing_secret: Secret | None = None
    slack: _Url | None = None
    smtp: Smtp | None = None
    to: OneOrMore[_Address] = ()
    recipients: OneOrMore[Annotated[str, Field(pattern=r"^(\*|[^@\s]+@[^@\s]+)$")]] = ()
    """Whom a model may choose instead of `to`, with * for any text."""
    private: bool = False
    tenants: tuple[Name, ...] = ()
    shared: bool = False
    use: OneOrMore[Literal["agents", "approvals", "audit"]]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.tenants) == self.shared:
            raise ValueError("say whose it is: either tenants or shared: true")
        if [self.webhook, self.slack, self.smtp].count(None) != 2:
            raise ValueError("give either webhook, slack or smtp")
        if bool(self.webhook) != bool(self.signing_secret):
            raise ValueError("a webhook needs a signing_secret, and only a webhook takes one")
        if not self.smtp and (self.to or self.recipients):
            raise ValueError("to and recipients are for smtp")
        if self.smtp and not (self.to or (self.recipients and self.use == ("agents",))):
            raise ValueError("say whom the mail is for, in to")
        return self

    def serves(self, tenant: str, use: str) -> bool:
        return use in self.use and (self.shared or tenant in self.tenants)
