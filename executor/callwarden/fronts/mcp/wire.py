"""JSON-RPC text."""

import json
import re
from typing import Any, NamedTuple

from pydantic_core import to_json

MAX_MESSAGE_BYTES = 2 << 20
TOO_LARGE = f"A message may have at most {MAX_MESSAGE_BYTES} bytes. Send less in one call."
PARSE_ERROR, INVALID_REQUEST, INTERNAL_ERROR = -32700, -32600, -32603

type RequestId = str | int

_BETWEEN = re.compile(r"[ \t\r\n]*[{,:]?[ \t\r\n]*")
_skipper = json.JSONDecoder(parse_int=len, parse_float=len)


class Reply(NamedTuple):
    body: bytes
    status: int = 200


def failure(request_id: RequestId | None, code: int, message: str, data: Any = None) -> bytes:
    error = {"code": code, "message": message} | ({} if data is None else {"data": data})
    return to_json({"jsonrpc": "2.0", "id": request_id, "error": error})


def notification(method: str, params: dict[str, Any]) -> bytes:
    return to_json({"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params})


def id_in(message: Any, name: str = "id") -> RequestId | None:
    found = message.get(name) if isinstance(message, dict) else None
    return found if type(found) in (str, int) else None


def progress_token(message: Any) -> RequestId | None:
    params = message.get("params") if isinstance(message, dict) else None
    return id_in(params.get("_meta") if isinstance(params, dict) else None, "progressToken")


def cancelled_by(message: dict[str, Any]) -> RequestId | None:
    if message.get("method") != "notifications/cancelled":
        return None
    return id_in(message.get("params"), "requestId")


def member_text(text: str, name: str) -> str:
    """A member of a valid JSON object, as written. Parsing it would hide repeated names and round numbers."""
    found, at = "", 0
    while text[at := _after_separator(text, at)] != "}":
        key, at = _skipper.raw_decode(text, at)
        start = _after_separator(text, at)
        _, at = _skipper.raw_decode(text, start)
        if key == name:
            found = text[start:at]
    return found


def _after_separator(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    assert between
    return between.end()
