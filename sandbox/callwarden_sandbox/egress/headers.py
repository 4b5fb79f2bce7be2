"""Which header fields pass the proxy, in each direction."""

import re
from collections.abc import Iterable
from urllib.parse import parse_qsl

from multidict import CIMultiDict, CIMultiDictProxy

from callwarden_policy.egress.grant import refuse
from callwarden_policy.egress.hosts import Destination, Url
from callwarden_sandbox.egress.credentials import Mask
from callwarden_sandbox.egress.dialler import unreadable

NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")
_FOR_ONE_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "host", "alt-svc"}
    | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
)
_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_PATH_OVERRIDES = ("x-original-url", "x-rewrite-url", "x-forwarded-host", "x-forwarded-prefix")
_DECODED = ("gzip", "deflate", "identity")


def forwarded(headers: Iterable[tuple[str, str]]) -> CIMultiDict[str]:
    kept: CIMultiDict[str] = CIMultiDict()
    for name, value in headers:
        if not NAME.fullmatch(name) or CONTROL.search(value):
            refuse(f"The header {name[:100]!r} is malformed.")
        if _NOT_UTF8.search(value):
            refuse(f"The header {name[:100]!r} is not UTF-8, so it cannot be passed on unchanged.")
        if _spelling(name) in _PATH_OVERRIDES:
            refuse(
                f"The header {name} could send the request somewhere other than where it was judged to go."
            )
        if name.lower() not in _FOR_ONE_HOP:
            kept.add(name, value)
    return kept


def other_methods(url: Url, headers: CIMultiDict[str]) -> list[str]:
    """Many servers let a header or a parameter turn a request into one of another method."""
    named = [value for name, value in headers.items() if _spelling(name) in _METHOD_OVERRIDES]
    if query := url.target.partition("?")[2]:
        named += (value for name, value in parse_qsl(query) if name.lower() == "_method")
    return [each.strip().upper()[:32] for each in named]


def ask_for_readable(headers: CIMultiDict[str]) -> None:
    headers["Accept-Encoding"] = "gzip" if "gzip" in headers.get("Accept-Encoding", "") else "identity"


def encoding_of(headers: CIMultiDictProxy[str], destination: Destination) -> str:
    """Empty if there is none."""
    encoding = ",".join(headers.getall("Content-Encoding", ())).strip().lower()
    if encoding and encoding not in _DECODED:
        raise unreadable(destination, "in an encoding that was not asked for")
    return "" if encoding == "identity" else encoding


def returned(
    headers: Iterable[tuple[bytes, bytes]], mask: Mask, *, decoded: bool
) -> list[tuple[bytes, bytes]]:
    dropped = _FOR_ONE_HOP | {"content-encoding", "content-length"} if decoded else _FOR_ONE_HOP
    return [
        (mask.data(name), mask.data(value))
        for name, value in headers
        if name.decode("latin-1").lower() not in dropped
    ]


def _spelling(name: str) -> str:
    """CGI and its heirs do not tell a hyphen from an underscore."""
    return name.lower().replace("_", "-")
