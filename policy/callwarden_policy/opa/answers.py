"""The only answers from OPA that count. Anything else, an unknown obligation included, refuses the call."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

from callwarden_policy.budgets import Budgets, Charge
from callwarden_policy.data_rules import Mask, RowFilter
from callwarden_policy.egress.rules import Rule
from callwarden_policy.errors import Fault

type Risk = Literal["read", "low", "high", "critical"]


class _Answer(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Reason(_Answer):
    message: str
    code: str = "policy_denied"
    field: str = ""
    accepted: tuple[JsonValue, ...] = ()

    def fault(self) -> Fault:
        return Fault(self.code, self.message, self.field, self.accepted)


type _Reasons = tuple[
    Annotated[
        Reason,
        BeforeValidator(lambda given: {"message": given} if isinstance(given, str) else given, str | Reason),
    ],
    ...,
]


class Obligations(_Answer):
    limits: tuple[dict[str, JsonValue], ...] = ()
    row_filters: tuple[RowFilter, ...] = ()
    masks: tuple[Mask, ...] = ()
    budgets: tuple[Budgets, ...] = ()
    charges: tuple[Charge, ...] = ()
    egress_only: tuple[tuple[Rule, ...], ...] = ()
    read_egress: tuple[Rule, ...] = ()

    @property
    def data_rules(self) -> tuple[RowFilter | Mask, ...]:
        return (*self.row_filters, *self.masks)


class ApprovalNeeded(_Answer):
    approvers: Annotated[int, Field(ge=1, strict=True)]
    mfa: Annotated[bool, Field(strict=True)]


class Decision(_Answer):
    revision: Annotated[str, Field(min_length=1)]
    effect: Literal["allow", "deny", "require_approval"]
    reasons: _Reasons
    risk: Risk
    approval: ApprovalNeeded
    obligations: Obligations


class Access(_Answer):
    """Whether a caller may use a tool, before any arguments are known."""

    hidden: _Reasons
    obligations: Obligations


class AccessList(_Answer):
    revision: Annotated[str, Field(min_length=1)]
    tools: tuple[Access, ...]


class Review(_Answer):
    """Whether a person may approve or reject a call."""

    revision: Annotated[str, Field(min_length=1)]
    refusals: _Reasons
