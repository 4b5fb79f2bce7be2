"""OpenTelemetry spans, by the conventions for generative AI. Imported only where an exporter is set."""

import contextlib
import dataclasses
from collections.abc import Iterator, MutableMapping
from importlib.metadata import version
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from callwarden.pipeline.call import Call
from callwarden.telemetry.stopwatch import Laps, Stopwatch

_W3C = TraceContextTextMapPropagator()
_NOT_ERRORS = ("ok", "pending_approval", "running")
_KNOWN_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE")
_EXPORT_SECONDS = 3


class Traces:
    """The standard OTEL_ variables set the exporter and the sampler. A full queue drops spans, and delays no call."""

    def __init__(self) -> None:
        named = Resource.create({"service.name": "callwarden", "service.version": version("callwarden")})
        self._provider = TracerProvider(
            resource=named.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=_EXPORT_SECONDS)))
        self._tracer = self._provider.get_tracer("callwarden")

    def stopwatch(self, call: Call, laps: Laps) -> Stopwatch:
        return _Traced(self._tracer, call, laps)

    def close(self) -> None:
        self._provider.shutdown()


class _Traced(Stopwatch):
    def __init__(self, tracer: trace.Tracer, call: Call, laps: Laps) -> None:
        super().__init__(laps)
        origin, self._tracer, self.onlooker = call.request.origin, tracer, self._request
        parent = _W3C.extract({"traceparent": origin.traceparent}, Context())
        self._whole = self._span = tracer.start_span(
            "execute_tool", parent, attributes={"gen_ai.operation.name": "execute_tool"}
        )
        self._call = call
        if not origin.trace_id:  # So that the audit names the trace that begins here.
            begun: dict[str, str] = {}
            _W3C.inject(begun, trace.set_span_in_context(self._whole))
            call.request.origin = dataclasses.replace(origin, **begun)

    def enter(self, stage: str) -> None:
        super().enter(stage)
        if self._span is not self._whole:
            self._span.end()
        self._span = (
            self._tracer.start_span(stage, trace.set_span_in_context(self._whole)) if stage else self._whole
        )

    def stop(self, call: Call) -> None:
        super().stop(call)
        result, origin = call.result, call.request.origin
        # A name that is no tool of the caller's is only what a model wrote.
        name = call.found.name if call.found and not call.hidden_because else None
        code = (
            None
            if result.status in _NOT_ERRORS
            else result.faults[0].code
            if result.faults
            else result.status
        )
        self._whole.update_name(f"execute_tool {name}" if name else "execute_tool")
        attributes = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call.request.tool_call_id,
            "gen_ai.conversation.id": origin.conversation_id,
            "gen_ai.agent.name": origin.agent,
            "gen_ai.request.model": origin.model,
            "gen_ai.prompt.version": origin.prompt_version,
            "callwarden.call.id": result.call_id,
            "callwarden.run.id": call.request.run_id,
            "callwarden.tenant": call.caller.tenant,
            "callwarden.status": result.status,
            "callwarden.check": call.request.dry_run,
            "callwarden.replayed": result.replayed,
            "callwarden.cached": result.cache_age is not None,
            "callwarden.attempts": call.attempts,
            "callwarden.cpu_seconds": call.usage.cpu_seconds,
            "callwarden.policy.revision": result.revision,
            "callwarden.policy.effect": call.decision and call.decision.effect,
        }
        _end(self._whole, attributes, code)

    @contextlib.contextmanager
    def _request(self, record: dict[str, Any], headers: MutableMapping[str, str]) -> Iterator[None]:
        method = record["method"] if record["method"] in _KNOWN_METHODS else "_OTHER"
        parent = trace.set_span_in_context(self._span)
        span = self._tracer.start_span(
            "HTTP" if method == "_OTHER" else method, parent, trace.SpanKind.CLIENT
        )
        _W3C.inject(headers, trace.set_span_in_context(span))
        try:
            yield
        finally:
            status, verdict = record.get("status"), record["verdict"]
            attributes = {
                "http.request.method": method,
                "server.address": None if self._call.tool.parameters.has_secrets else record.get("host"),
                "server.port": record.get("port"),
                "http.response.status_code": status,
            }
            _end(
                span,
                attributes,
                verdict if verdict != "allowed" else str(status) if (status or 0) >= 400 else None,
            )


def _end(span: trace.Span, attributes: dict[str, Any], error: str | None) -> None:
    span.set_attributes(
        {name: value for name, value in (attributes | {"error.type": error}).items() if value}
    )
    if error:
        span.set_status(trace.StatusCode.ERROR)
    span.end()
