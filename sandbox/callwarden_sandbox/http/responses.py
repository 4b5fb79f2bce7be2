"""Turns a response into the tool's output, or into an error that says what to do next."""

import email.message
import email.utils
import json
import time
from typing import Any, NamedTuple

import jmespath

from callwarden_policy.errors import CallError, Failed, Fault, Invalid
from callwarden_sandbox.inside.encoding import encode

_QUOTED = 1000
_LONGEST_WAIT = 86_400
_REJECTED = (Invalid, "request_rejected", "Correct the arguments.")
_NOT_FOUND = (Failed, "not_found", "Check the identifiers.")
_NOT_AUTHORISED = (Failed, "upstream_forbidden", "The tool's credentials do not allow this. Tell the user.")
_CONFLICT = (Failed, "conflict", "Read the present state before trying again.")
_UNAVAILABLE = (Failed, "upstream_unavailable", "Try again later.")
_BROKEN = (Failed, "upstream_error", "Tell the user.")
_MEANINGS: dict[int, tuple[type[CallError], str, str]] = {
    **dict.fromkeys((400, 413, 414, 416, 422), _REJECTED),
    **dict.fromkeys((401, 402, 403), _NOT_AUTHORISED),
    **dict.fromkeys((404, 410), _NOT_FOUND),
    **dict.fromkeys((409, 412, 423), _CONFLICT),
    **dict.fromkeys((408, 425, 502, 503, 504), _UNAVAILABLE),
    429: (Failed, "upstream_rate_limited", "Wait before trying again."),
}
_PASSING = (408, 425, 429, 502, 503, 504)


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    """With names in lower case."""
    body: bytes

    @property
    def content_type(self) -> email.message.Message:
        parsed = email.message.Message()
        parsed["content-type"] = self.headers.get("content-type", "text/plain")
        return parsed

    @property
    def text(self) -> str:
        try:
            return self.body.decode(self.content_type.get_content_charset("utf-8"), "replace").removeprefix(
                "\ufeff"
            )
        except LookupError:
            raise Failed(
                Fault("unreadable_response", "The server named a character set that does not exist.")
            ) from None

    @property
    def is_text(self) -> bool:
        kind = self.content_type.get_content_type()
        return kind.startswith("text/") or kind.endswith(("json", "xml", "yaml", "javascript", "urlencoded"))


def error_of(response: Response) -> CallError:
    kind, code, advice = _MEANINGS.get(response.status, _BROKEN)
    wait = seconds_to_wait(response.headers.get("retry-after", ""))
    if wait and response.status == 403:  # Some services limit rates this way.
        kind, code, advice = _MEANINGS[429]
    said = " ".join(response.text[: _QUOTED * 4].split())[:_QUOTED] if response.is_text else ""
    message = f"The server answered HTTP {response.status}. {advice}" + (said and f" It said: {said}")
    return kind(Fault(code, message), retryable=response.status in _PASSING, retry_after=wait)


def seconds_to_wait(retry_after: str) -> float:
    if retry_after.isdecimal():
        return min(float(retry_after[:20]), _LONGEST_WAIT)
    moment = email.utils.parsedate_tz(retry_after)
    return min(max(email.utils.mktime_tz(moment) - time.time(), 0), _LONGEST_WAIT) if moment else 0


def output_of(response: Response, select: str | None) -> bytes:
    if not response.body:
        return encode({"status": response.status})
    text = response.text
    if not select and not response.content_type.get_content_type().endswith(("/json", "+json")):
        return encode(text)
    try:
        value = json.loads(text, parse_constant=_not_json)
    except (ValueError, RecursionError):
        if not select:
            return encode(text)
        message = f"The request succeeded, but the answer is not JSON. It begins: {text[:200]}"
        raise Failed(Fault("unreadable_response", message)) from None
    if not select:
        return text.encode()  # As it came, so that no number is rounded.
    try:
        return encode(jmespath.search(select, value))
    except (ValueError, TypeError) as error:
        message = f"The request succeeded, but the tool's selection does not fit the answer. {error!s:.300}"
        raise Failed(Fault("invalid_output", message)) from None


def _not_json(constant: str) -> Any:
    raise ValueError(constant)
