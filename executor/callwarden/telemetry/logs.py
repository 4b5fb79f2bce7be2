"""The service's log, as text or as one JSON object a line."""

import json
import logging
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callwarden.pipeline.call import Call

_PACKAGES = ("callwarden", "callwarden_policy", "callwarden_sandbox")
_calls = logging.getLogger("callwarden.calls")
_calls.disabled = True


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        return json.dumps(
            line | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {})
        )


def configure(form: str, *, calls: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Json() if form == "json" else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    )
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)
    _calls.disabled = not calls


def about(call: "Call") -> dict[str, dict[str, str]]:
    """The `extra` of a log record about a call."""
    fields = {
        "call_id": call.id,
        "tenant": call.caller.tenant,
        "tool": call.found.name if call.found else "",
        "run_id": call.request.run_id,
        "trace_id": call.request.origin.trace_id,
    }
    return {"fields": {name: value for name, value in fields.items() if value}}


def log_call(call: "Call") -> None:
    if not _calls.disabled:
        extra, result = about(call), call.result
        extra["fields"] |= {
            "status": result.status,
            **({"code": result.faults[0].code} if result.faults else {}),
        }
        _calls.info(
            "Call %s of %s: %s", call.id, extra["fields"].get("tool", "no tool"), result.status, extra=extra
        )
