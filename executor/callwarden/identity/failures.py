"""Failed logins, counted in memory and recorded in few records, so that a stranger cannot fill the disk."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from callwarden.audit.record import Record
from callwarden.identity.caller import Unauthenticated
from callwarden.store.tables import now

BURST = 10
REFILL_SECONDS = 600
"""A chain gets BURST records as failures come, and from then on one in so many seconds."""
_NAMED = 20


@dataclass
class _Tally:
    first: str = field(default_factory=now)
    last: str = ""
    counts: dict[str, Counter[str]] = field(default_factory=dict)


class FailedLogins:
    """Nothing that the stranger wrote is kept. A tenant is told only of attempts with the id of one of its keys."""

    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = {}
        self._paid_until: dict[str, float] = {}

    def count(self, error: Unauthenticated, peer: str) -> None:
        tally = self._tallies.setdefault(error.tenant, _Tally())
        tally.last = now()
        for name, value in (("reasons", error.code), ("keys", error.key_id), ("peers", peer)):
            if value:
                counter = tally.counts.setdefault(name, Counter())
                counter[value if value in counter or len(counter) < _NAMED else "others"] += 1

    def due(self, *, stopping: bool = False) -> Iterator[Record]:
        moment = time.monotonic()
        for tenant in list(self._tallies):
            paid_until = max(self._paid_until.get(tenant, moment), moment) + REFILL_SECONDS
            if stopping or paid_until - moment <= BURST * REFILL_SECONDS:
                self._paid_until[tenant], tally = paid_until, self._tallies.pop(tenant)
                peers = tally.counts.pop("peers", None)
                facts = {"status": "denied", "attempts": tally.counts["reasons"].total(), **tally.counts}
                yield Record(
                    tenant,
                    "login_failed",
                    facts | {"first": tally.first, "last": tally.last},
                    {"peers": peers},
                )
