"""Prometheus metrics. No label takes a value that a caller chooses, and none names a tenant."""

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

if TYPE_CHECKING:
    from callwarden.pipeline.call import Call

_MAX_TOOLS = 500
_MAX_CODES = 200
_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 120)


class _Bounded(set[str]):
    """Workspaces name tools and error codes, so only the first so many get a series of their own."""

    def __init__(self, size: int) -> None:
        self._size = size

    def label(self, value: str) -> str:
        if len(self) < self._size:
            self.add(value)
        return value if value in self else "(other)"


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        calls = Counter("callwarden_calls", "Calls by how they ended.", ["tool", "status"], registry=registry)
        stages = Histogram(
            "callwarden_stage_seconds", "Time in each stage.", ["stage"], registry=registry, buckets=_BUCKETS
        )
        self._errors = Counter(
            "callwarden_errors", "Calls by their first error code.", ["code"], registry=registry
        )
        self.rejected = Counter(
            "callwarden_rejected", "Requests answered with a gRPC error.", ["code"], registry=registry
        )
        self._calls, self._stage = functools.cache(calls.labels), functools.cache(stages.labels)
        self._laps: list[tuple[str, float]] = []
        self._tools, self._codes = _Bounded(_MAX_TOOLS), _Bounded(_MAX_CODES)

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"callwarden_{name}", meaning, registry=self.registry).set_function(read)

    def stopwatch(self) -> Callable[[str], None]:
        """Each call of the result books the time since the last one to a stage."""
        last = time.perf_counter()

        def lap(stage: str) -> None:
            nonlocal last
            began, last = last, time.perf_counter()
            self._laps.append((stage, last - began))

        return lap

    def flush(self) -> None:
        """Observing laps in bulk keeps that work off the path of a call."""
        laps, self._laps = self._laps, []
        for stage, seconds in laps:
            self._stage(stage).observe(seconds)

    def count(self, call: "Call") -> None:
        if call.request.dry_run:
            return
        self._calls(
            self._tools.label(call.found.name) if call.found else "(unknown)", call.result.status
        ).inc()
        if call.result.faults:
            self._errors.labels(self._codes.label(call.result.faults[0].code)).inc()
