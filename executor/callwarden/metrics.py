"""Prometheus metrics. No label takes an unbounded value that a caller chooses, and none names a tenant."""

import functools
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from callwarden.telemetry.stopwatch import Laps

if TYPE_CHECKING:
    from callwarden.pipeline.call import Call

_MAX_TOOLS = 500
_MAX_CODES = 200
_MAX_OUTCOMES = 20
_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 120)
_WAITS = (5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600, 7 * 24 * 3600)
_CALLS = (0, 1, 2, 3, 5, 10, 20, 50, 100, 500)
_TOKENS = (1e3, 3e3, 1e4, 3e4, 1e5, 3e5, 1e6, 1e7)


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
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter, histogram = self._counter, self._histogram
        self.rejected = counter("rejected", "Requests answered with a gRPC error.", "code")
        self._calls = functools.cache(counter("calls", "Calls by how they ended.", "tool", "status").labels)
        self._errors = counter("errors", "Calls by their first error code.", "code")
        self._repairs = counter("repaired_calls", "Calls whose arguments were repaired.", "tool")
        self._retries = counter("retries", "Attempts after a call's first.", "tool")
        self._replays = counter("replays", "Repeats that were answered with the earlier call.", "tool")
        self._cache = counter("cache_lookups", "Answers of tools that may be cached.", "result")
        self._egress = counter("egress_requests", "Attempts to reach the outside.", "verdict")
        self._approvals = counter("approvals", "Held calls by what became of them.", "outcome")
        self._waits = histogram("approval_wait_seconds", "From holding a call to its verdict.", _WAITS)
        self._tokens = counter("tokens", "Model tokens that runtimes reported.")
        self._runs = counter("runs", "Runs that runtimes reported as ended.", "outcome")
        self._run_calls = histogram("run_calls", "Calls in a run that ended.", _CALLS)
        self._run_tokens = histogram("run_tokens", "Model tokens in a run that ended.", _TOKENS)
        self._stage = functools.cache(
            histogram("stage_seconds", "Time in each stage.", _SECONDS, "stage").labels
        )
        self.laps: Laps = []
        self._tools, self._codes, self._outcomes = map(_Bounded, (_MAX_TOOLS, _MAX_CODES, _MAX_OUTCOMES))

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"callwarden_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: Sequence[float], *labels: str) -> Histogram:
        return Histogram(f"callwarden_{name}", meaning, labels, registry=self.registry, buckets=buckets)

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"callwarden_{name}", meaning, registry=self.registry).set_function(read)

    def flush(self) -> None:
        """Observing laps in bulk keeps that work off the path of a call."""
        for stage, seconds in self.laps:
            self._stage(stage).observe(seconds)
        self.laps.clear()

    def count(self, call: "Call") -> None:
        if call.request.dry_run:
            return
        result, tool = call.result, self._tools.label(call.found.name) if call.found else "(unknown)"
        self._calls(tool, result.status).inc()
        if result.faults:
            self._errors.labels(self._codes.label(result.faults[0].code)).inc()
        if call.repairs:
            self._repairs.labels(tool).inc()
        if call.attempts > 1:
            self._retries.labels(tool).inc(call.attempts - 1)
        if result.replayed:
            self._replays.labels(tool).inc()
        elif call.committed and result.status == "pending_approval":
            self._approvals.labels("requested").inc()
        elif call.committed and call.tool.declaration.seconds_cached:
            self._cache.labels("miss" if result.cache_age is None else "hit").inc()
        for attempt in call.egress:
            self._egress.labels(attempt["verdict"]).inc()

    def count_verdict(self, outcome: str, held_at: str) -> None:
        self._approvals.labels(outcome).inc()
        self._waits.observe((datetime.now(UTC) - datetime.fromisoformat(held_at)).total_seconds())

    def count_report(self, tokens: float, outcome: str, totals: Mapping[str, float]) -> None:
        self._tokens.inc(tokens)
        if outcome:
            self._runs.labels(self._outcomes.label(outcome)).inc()
            self._run_calls.observe(totals["calls"])
            self._run_tokens.observe(totals["tokens"])
