"""Errors that end a call. Each says who is at fault and tells a model what to do next."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong."""

    code: str
    message: str
    field: str = ""
    """Path into the arguments, such as `lines[0].quantity`."""
    accepted: tuple[Any, ...] = ()
    nearest: str = ""


class CallError(Exception):
    """Ends a call with `status`. It reaches the caller as a result, so it holds only what they may see."""

    status: ClassVar[str]

    def __init__(self, *faults: Fault, retryable: bool = False, retry_after: float = 0) -> None:
        super().__init__(" ".join(fault.message for fault in faults))
        self.faults = faults
        self.retryable = retryable or retry_after > 0
        self.retry_after = retry_after
        """Seconds, where the wait is known."""

    @property
    def code(self) -> str:
        return self.faults[0].code


class Invalid(CallError):
    """The request is wrong, and the model can repair it."""

    status = "invalid"


class Denied(CallError):
    """The caller may not do this."""

    status = "denied"


class Failed(CallError):
    """The request was acceptable, but the tool, a limit or the service stopped it."""

    status = "failed"


class SetupError(Exception):
    """The operator has to act: a bad file, a missing program, a machine that cannot jail."""


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The known name most like `name`, ignoring case; empty when none is close."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name[:200].casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else ""


def did_you_mean(suggestion: str) -> str:
    return f" Did you mean {suggestion!r}?" if suggestion else ""
