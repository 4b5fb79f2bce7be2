"""Where a call comes from, for traces and the audit."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass

from callwarden.v1 import tools_pb2 as pb


@dataclass(frozen=True, kw_only=True)
class Origin:
    traceparent: str = ""
    """By default, that of the current OpenTelemetry span."""
    conversation_id: str = ""
    agent: str = ""
    model: str = ""
    prompt_version: str = ""


type OriginLike = Origin | Mapping[str, str] | None


def origin_message(origin: OriginLike) -> pb.Origin | None:
    given = dict(vars(origin) if isinstance(origin, Origin) else origin or {})
    given["traceparent"] = given.get("traceparent") or _current_traceparent()
    return pb.Origin(**given) if any(given.values()) else None


def _current_traceparent() -> str:
    """A program that has not imported OpenTelemetry has no span, and should not pay for the import."""
    trace = sys.modules.get("opentelemetry.trace")
    span = trace and trace.get_current_span().get_span_context()
    if not span or not span.is_valid:
        return ""
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
