"""A circuit breaker for each tool and tenant, so that a system that is down is not called over and over."""

import re
import time
from collections.abc import Hashable

from callwarden_policy.errors import CallError, Failed, Fault

FAILURES = 10
PAUSE_SECONDS = 10.0
_OUTAGES = ("tool_crashed", "tool_died", "command_failed", "time_limit", "source_unavailable")
_FROM_ARGUMENTS = re.compile(r"\b(Value|Type|Key|Index|Lookup|ZeroDivision|Overflow|Validation)Error: ")


class Breaker:
    def __init__(self) -> None:
        self._failing: dict[Hashable, tuple[int, float]] = {}
        """Failures in a row, and when the next call may be tried."""

    def check(self, circuit: Hashable) -> None:
        """After the pause, one call is let through to find out."""
        failures, until = self._failing.get(circuit, (0, 0))
        if failures < FAILURES:
            return
        if (wait := until - time.monotonic()) > 0:
            message = (
                f"The tool keeps failing, so it was not called. Try again in {wait:.0f} s, or do without it."
            )
            raise Failed(Fault("circuit_open", message), retry_after=wait)
        self._failing[circuit] = (failures, time.monotonic() + PAUSE_SECONDS)

    def note(self, circuit: Hashable, error: CallError | None) -> None:
        if error is None:
            self._failing.pop(circuit, None)
        elif _is_outage(error):
            self._failing[circuit] = (
                self._failing.get(circuit, (0, 0))[0] + 1,
                time.monotonic() + PAUSE_SECONDS,
            )


def _is_outage(error: CallError) -> bool:
    """What one caller's arguments can bring about must not stop the tool for the others."""
    if not isinstance(error, Failed) or (error.code == "tool_crashed" and _FROM_ARGUMENTS.search(str(error))):
        return False
    return error.retryable or error.code in _OUTAGES
