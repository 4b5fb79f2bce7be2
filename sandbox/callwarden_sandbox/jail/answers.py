"""Reads a worker's refusals. A worker is not trusted, so they are checked and cut to size."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, JsonValue

from callwarden_policy.errors import CallError, Denied, Failed, Fault, Invalid
from callwarden_sandbox.limits import LIMIT_CODES, Limits, exceeded

_MAX_FAULTS = 50
_MAX_ACCEPTED = 100


def _code(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z][\w.-]{0,63}", text, re.ASCII) else "tool_error"


type _Text = Annotated[str, AfterValidator(lambda text: text[:2000])]


class _Fault(BaseModel):
    code: Annotated[str, AfterValidator(_code)]
    message: _Text
    field: _Text = ""
    accepted: list[JsonValue] = []
    nearest: _Text = ""


class _Refusal(BaseModel):
    status: Literal["invalid", "denied", "failed"]
    faults: Annotated[list[_Fault], Field(min_length=1)]
    retryable: bool
    retry_after: Annotated[float, Field(ge=0, le=86_400)] = 0


def error_from(answer: Any, limits: Limits) -> CallError:
    refusal = _Refusal.model_validate(answer)
    if refusal.status == "failed" and refusal.faults[0].code in LIMIT_CODES:
        return exceeded(refusal.faults[0].code, limits)
    faults = [
        Fault(fault.code, fault.message, fault.field, tuple(fault.accepted[:_MAX_ACCEPTED]), fault.nearest)
        for fault in refusal.faults[:_MAX_FAULTS]
    ]
    kind = {"invalid": Invalid, "denied": Denied, "failed": Failed}[refusal.status]
    return kind(*faults, retryable=refusal.retryable, retry_after=refusal.retry_after)
