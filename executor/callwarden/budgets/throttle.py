"""Rates and concurrency by caller, tenant and tool. A rate is a token bucket that holds one minute's calls."""

import time
from collections import Counter
from collections.abc import Hashable, Mapping

from callwarden_policy.budgets import Stated
from callwarden_policy.errors import Denied, Fault

type Owners = Mapping[str, Hashable]
"""The caller, the tenant and the tool of a call, under those names."""

_MINUTE = 60


def check_room(whose: str, running: int, most: float) -> None:
    if running + 1 > most:
        message = f"The {whose} may have {most:g} calls running at once. Wait for one to end."
        raise Denied(Fault("concurrency_limit", message), retryable=True)


def owed_after(whose: str, rate: float, before: float, seconds: float) -> float:
    """What a bucket is owed with one more call, so many seconds after it was owed `before`. Raises Denied."""
    owed = max(before - seconds * rate / _MINUTE, 0) + 1
    if (excess := owed - max(rate, 1)) > 1e-9 or not rate:
        wait = excess * _MINUTE / rate if rate else 0
        advice = f"Try again in {wait:.1f} s." if wait else "Tell the user."
        raise Denied(
            Fault("rate_limited", f"The {whose} may make {rate:g} calls a minute. {advice}"), retry_after=wait
        )
    return owed


class Throttle:
    def __init__(self) -> None:
        self._owed: dict[tuple[Hashable, float], tuple[float, float]] = {}
        """Calls that the bucket has not yet made up for, and when that was so."""
        self._running: Counter[Hashable] = Counter()

    def enter(self, owners: Owners, budgets: Stated) -> None:
        """Every `enter` that returns needs one `leave`. A call that is refused costs nothing."""
        now, owed = time.monotonic(), {}
        for whose, owner in owners.items():
            check_room(whose, self._running[owner], budgets.get((whose, "concurrent"), float("inf")))
            if (rate := budgets.get((whose, "calls_per_minute"))) is not None:
                before, then = self._owed.get(key := (owner, rate), (0, now))
                owed[key] = owed_after(whose, rate, before, now - then)
        for key, amount in owed.items():
            self._owed[key] = (amount, now)
        for owner in owners.values():
            self._running[owner] += 1

    def leave(self, owners: Owners) -> None:
        for owner in owners.values():
            self._running[owner] -= 1
            if not self._running[owner]:
                del self._running[owner]

    def forget_idle(self) -> None:
        now = time.monotonic()
        self._owed = {
            key: (owed, then)
            for key, (owed, then) in self._owed.items()
            if owed > (now - then) * key[1] / _MINUTE
        }
