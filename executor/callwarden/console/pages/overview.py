"""Calls, denials, latency and limits over time."""

from starlette.responses import Response

from callwarden.console.parts import Refusal
from callwarden.console.plots import plot
from callwarden.console.visit import Page, Visit

_PERIODS = {"1h": "Last hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days"}


async def _overview(visit: Visit) -> Response:
    period, tenant = visit.query.get("period", "24h"), visit.query.get("tenant") or None
    if period not in _PERIODS:
        raise Refusal(400, f"The period must be one of {', '.join(_PERIODS)}.")
    counts = await visit.parts.reader.counts(visit.caller, period, tenant=tenant)
    starts = [bucket["start"] for bucket in counts["buckets"]]

    def of(name: str) -> list[float | None]:
        return [bucket[name] for bucket in counts["buckets"]]

    succeeded = [bucket["statuses"].get("ok", 0) for bucket in counts["buckets"]]
    others = [bucket["calls"] - ok for bucket, ok in zip(counts["buckets"], succeeded, strict=True)]
    plots = {
        "Calls": plot(starts, {"ok": succeeded, "other": others}),
        "Denials": plot(starts, {"denied": of("denied")}),
        "Latency": plot(starts, {"p95": of("p95_ms"), "median": of("p50_ms")}, stacked=False),
        "Limits hit": plot(starts, {"limits": of("limits_hit")}),
    }
    return await visit.page(
        "overview", counts=counts, plots=plots, periods=_PERIODS, period=period, tenant=tenant
    )


PAGES = [Page("overview", _overview)]
