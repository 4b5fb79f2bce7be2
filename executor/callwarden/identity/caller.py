"""Who a call is from. All of it comes from the credential; none of it from the model."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic_core import to_json


class Unauthenticated(Exception):
    """The credential proves nobody. The message is safe to show to whoever sent it."""

    def __init__(self, message: str, code: str = "invalid_token", tenant: str = "", key_id: str = "") -> None:
        """The rest is for the audit. It has a tenant and a key's id only if such a key exists."""
        super().__init__(message)
        self.code, self.tenant, self.key_id = code, tenant, key_id


@dataclass(frozen=True)
class Caller:
    tenant: str
    subject: str
    roles: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    end_user: str | None = None
    key_id: str | None = None
    issuer: str | None = None
    may_delegate: bool = False
    has_mfa: bool = False
    """The token shows a recent login with a second factor."""
    confined: bool = False
    """The token's issuer speaks for one tenant only, so no role of it reaches another."""

    @property
    def is_operator(self) -> bool:
        """Whether the caller may cross tenants."""
        return "operator" in self.roles and not self.confined

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What policy, the audit and the tool are told."""
        return {
            "tenant": self.tenant,
            "subject": self.subject,
            "end_user": self.end_user,
            "roles": list(self.roles),
            "attributes": self.attributes,
            "credential": "key" if self.key_id else "jwt",
        }

    @cached_property
    def key(self) -> bytes:
        """Equal for callers that policy cannot tell apart."""
        return to_json(self.facts)

    @cached_property
    def scope(self) -> str:
        """Who owns a call. It outlasts a change of key, token or roles."""
        return hashlib.sha256(to_json([self.tenant, self.issuer, self.subject, self.end_user])).hexdigest()

    @cached_property
    def reference(self) -> dict[str, str | None]:
        """Enough to find the credential again, and nothing that could be used as one."""
        return {
            "key_id": self.key_id,
            "issuer": self.issuer,
            "subject": self.subject,
            "end_user": self.end_user,
        }
