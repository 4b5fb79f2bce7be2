"""Follows one call from stage to stage."""

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callwarden.pipeline.call import Call
    from callwarden_sandbox.egress.passage import Onlooker

type Laps = list[tuple[str, float]]


class Stopwatch:
    onlooker: "Onlooker | None" = None
    """Is shown the call's outside requests."""

    def __init__(self, laps: Laps) -> None:
        self._laps, self._stage, self._since = laps, "", 0.0

    def enter(self, stage: str) -> None:
        """Ends the stage before it."""
        now = time.perf_counter()
        if self._stage:
            self._laps.append((self._stage, now - self._since))
        self._stage, self._since = stage, now

    def stop(self, call: "Call") -> None:
        self.enter("")
