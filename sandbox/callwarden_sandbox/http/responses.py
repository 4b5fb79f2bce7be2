"""Turns a response into the tool's output, or into an error that says what to do next."""

import contextlib
import datetime
import email.utils
import json
import re
import time
from typing import NamedTuple

from pydantic_core import from_json

from callwarden_policy.errors import CallError, Failed, Fault, Invalid
from callwarden_sandbox.http.selection import selected
from callwarden_sandbox.inside.encoding import encode

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_CHARSET = re.compile(r';\s*charset="?([\w.:-]+)', re.IGNORECASE | re.ASCII)
_TEXTUAL = re.compile(r"[/+-](json|jsonl|ndjson|xml|yaml|javascript|urlencoded)$")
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
    def media_type(self) -> str:
        found = _MEDIA_TYPE.match(self.headers.get("content-type", "text/plain").lower())
        return found[0] if found else "text/plain"

    @property
    def text(self) -> str:
        found = _CHARSET.search(self.headers.get("content-type", ""))
        try:
            return self.body.decode(found[1] if found else "utf-8", "replace").removeprefix("\ufeff")
        except (LookupError, UnicodeError):
            message = f"The server answered HTTP {self.status} in a character set that does not exist."
            raise Failed(Fault("unreadable_response", message)) from None

    @property
    def is_text(self) -> bool:
        return self.media_type.startswith("text/") or bool(_TEXTUAL.search(self.media_type))


def error_of(response: Response) -> CallError:
    kind, code, advice = _MEANINGS.get(response.status, _BROKEN)
    wait = seconds_to_wait(response.headers.get("retry-after", ""))
    if wait and response.status == 403:  # Some services limit rates this way.
        kind, code, advice = _MEANINGS[429]
    said = ""
    with contextlib.suppress(Failed):  # The status matters more than an unreadable explanation.
        said = " ".join(response.text[: _QUOTED * 4].split())[:_QUOTED] if response.is_text else ""
    message = f"The server answered HTTP {response.status}. {advice}" + (said and f" It said: {said}")
    passing = response.status in _PASSING
    return kind(Fault(code, message), retryable=passing, retry_after=0 if kind is Invalid else wait)


def seconds_to_wait(retry_after: str) -> float:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return min(float(retry_after), _LONGEST_WAIT)
    try:
        moment = email.utils.parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return 0
    seconds = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp() - time.time()
    return min(max(seconds, 0), _LONGEST_WAIT)


def output_of(response: Response, select: str | None) -> bytes:
    if not response.body:
        return encode({"status": response.status})
    if not select:
        return _whole(response)
    try:
        return selected(response.text, select)
    except (json.JSONDecodeError, RecursionError):
        message = f"The request succeeded, but the answer is not JSON. It begins: {response.text[:200]}"
        raise Failed(Fault("unreadable_response", message)) from None
    except (ValueError, TypeError) as error:
        message = f"The request succeeded, but the tool's selection does not fit the answer. {error!s:.300}"
        raise Failed(Fault("invalid_output", message)) from None


def _whole(response: Response) -> bytes:
    if response.media_type.endswith(("/json", "+json")):
        if b"\n" not in response.body[:100].strip():  # Indentation would only use up a model's tokens.
            with contextlib.suppress(ValueError):
                from_json(response.body, allow_inf_nan=False)
                return response.body
        with contextlib.suppress(ValueError, RecursionError):
            return selected(response.text, "@")
    return encode(response.text)
