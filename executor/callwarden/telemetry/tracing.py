"""Chooses how calls are followed."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable

from callwarden.pipeline.call import Call
from callwarden.telemetry.stopwatch import Laps, Stopwatch
from callwarden_policy.errors import SetupError

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")


@contextlib.asynccontextmanager
async def stopwatches(laps: Laps) -> AsyncIterator[Callable[[Call], Stopwatch]]:
    """They make spans only if the environment says where to send them."""
    if not any(map(os.getenv, _ENDPOINTS)) or os.getenv("OTEL_TRACES_EXPORTER") == "none":
        yield lambda _: Stopwatch(laps)
        return
    if (protocol := next(filter(None, map(os.getenv, _PROTOCOLS)), "http/protobuf")) != "http/protobuf":
        raise SetupError(
            f"Traces are sent as http/protobuf, not {protocol}. Name the collector's HTTP port, usually 4318."
        )
    from callwarden.telemetry.traces import Traces

    traces = Traces()
    try:
        yield lambda call: traces.stopwatch(call, laps)
    finally:
        await asyncio.to_thread(traces.close)
