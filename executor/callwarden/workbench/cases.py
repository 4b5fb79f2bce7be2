"""A question that policy was asked, with what is known of its input and of the answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from callwarden_policy.opa.answers import Decision
from callwarden_policy.opa.draft import HIDE, Draft
from callwarden_policy.opa.reach import DECISION, Reach
from callwarden_policy.opa.syntax import Steps
from callwarden_sandbox.limits import Limits

ERROR = "policy_error"
VISIBLE = "visible"
"""A tool that was hidden no longer is. What would become of the call is not known."""
_STRICTNESS = {"allow": 0, VISIBLE: 0, "require_approval": 1, "deny": 2, ERROR: 2}


class Verdict(NamedTuple):
    """What a decision does to a call. Its reasons are left out, so that rewording one is no change."""

    effect: str
    risk: str = ""
    approval: Mapping[str, Any] | None = None
    obligations: Mapping[str, Any] | None = None
    """None for a refusal, and where the audit has only a digest of them."""

    @classmethod
    def of(cls, decision: Decision | None) -> Self:
        if decision is None:
            return cls(ERROR)
        stated = {name: to_jsonable_python(each) for name, each in vars(decision.obligations).items() if each}
        return cls.from_parts(decision.effect, decision.risk, vars(decision.approval), stated)

    @classmethod
    def from_parts(
        cls, effect: str, risk: str, approval: Mapping[str, Any] | None, obligations: Mapping[str, Any] | None
    ) -> Self:
        """The parts are JSON values, as the audit has them."""
        if effect == "deny":
            return cls(effect)
        if obligations:
            try:
                for limits in obligations.get("limits", ()):
                    Limits.model_validate(limits)
            except ValidationError:
                return cls(ERROR)
            obligations = {name: sorted(map(_stated, each), key=str) for name, each in obligations.items()}
        return cls(effect, risk, approval if effect == "require_approval" else None, obligations)

    @property
    def refuses(self) -> bool:
        return self.effect in ("deny", ERROR)

    def is_stricter_than(self, other: "Verdict") -> bool:
        return _STRICTNESS[self.effect] > _STRICTNESS[other.effect]

    def change_to(self, other: "Verdict") -> str:
        """Such as `allow -> deny`, or `allow: masks, risk`. Empty if there is none."""
        if self.effect != other.effect:
            return f"{self.effect} -> {other.effect}"
        if self == other:
            return ""
        before, after = self.terms(), other.terms()
        return (
            f"{self.effect}: {', '.join(sorted(n for n in before | after if before.get(n) != after.get(n)))}"
        )

    def terms(self) -> dict[str, Any]:
        terms = {"risk": self.risk, "approval": self.approval, **(self.obligations or {})}
        return {name: value for name, value in terms.items() if value}

    def plain(self) -> dict[str, Any]:
        return {"effect": self.effect} | self.terms()


def _stated(obligation: Any) -> Any:
    """Without the fields that say nothing, of which another version may have more or fewer."""
    if not isinstance(obligation, dict):
        return obligation
    fields = ((name, _stated(value)) for name, value in obligation.items())
    return {name: value for name, value in fields if value not in (None, {})}


class Gap(NamedTuple):
    """A part of the input that is not known."""

    cause: str
    """redacted, erased, not_recorded, unresolved or hidden."""
    path: Steps

    def __str__(self) -> str:
        return f"{self.cause}: {'.'.join(self.path)}"


@dataclass
class Case:
    call_id: str
    tenant: str
    tool: str
    time: str
    revision: str
    input: dict[str, Any]
    verdict: Verdict | None
    """None where it was not recorded; the kept revision then has to say."""
    gaps: list[Gap] = field(default_factory=list)
    kind: str = "call"
    """Or `query`, which a running tool made, or `hidden`, where only `hide` was asked."""
    size: int = 0
    has_secrets: bool = False
    """Whether `input` holds sensitive values in clear, as that of a live call does."""

    def reach(self, draft: Draft) -> Reach:
        return draft.dependencies.of(HIDE if self.kind == "hidden" else DECISION, self.tool)

    def has_same_rules(self, first: Draft, second: Draft) -> bool:
        return self.reach(first).digest == self.reach(second).digest

    def gap_for(self, draft: Draft) -> Gap | None:
        """Something unknown that the draft's answer may depend on."""
        reach = self.reach(draft)
        return next((gap for gap in self.gaps if reach.reads(gap.path)), None)
