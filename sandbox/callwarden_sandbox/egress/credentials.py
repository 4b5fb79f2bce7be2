"""Adds secrets to requests, and takes them out of whatever comes back."""

import base64
import functools
import html
import json
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, quote_plus, unquote_plus

from multidict import CIMultiDict

from callwarden_policy.egress.rules import Rule

MIN_LENGTH = 8
"""A shorter secret would also be found in ordinary data, which masking it would corrupt."""


@dataclass(frozen=True)
class Credential:
    name: str
    rules: Sequence[Rule]
    secret: str = field(repr=False)
    header: str = "Authorization"
    prefix: str = ""
    user: str | None = None
    """For Basic authentication. Empty makes the secret the user name, with no password."""
    query: str | None = None

    def add(self, target: str, headers: CIMultiDict[str]) -> str:
        """Replaces whatever the tool put in the credential's place, and gives the target to send."""
        if self.query:
            path, _, query = target.partition("?")
            kept = [each for each in query.split("&") if each and _name(each) != self.query]
            return f"{path}?{'&'.join([*kept, f'{quote_plus(self.query)}={quote(self.secret, safe="")}'])}"
        if self.user is None:
            headers[self.header] = self.prefix + self.secret
        else:
            pair = f"{self.user}:{self.secret}" if self.user else f"{self.secret}:"
            headers[self.header] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        return target


def _name(parameter: str) -> str:
    return unquote_plus(parameter.partition("=")[0])


@functools.lru_cache(256)
def _spellings(secret: str) -> frozenset[bytes]:
    escaped, quoted = json.dumps(secret)[1:-1], quote(secret, safe="")
    texts = {secret, escaped, escaped.replace("/", "\\/"), quoted, quote(secret), quote_plus(secret)}
    texts |= {re.sub("%..", lambda found: found[0].lower(), quoted), html.escape(secret)}
    for special, form in (("<>&", "\\u{:04x}"), ("<>&'+`", "\\u{:04X}")):  # JSON as Go and .NET write it.
        texts.add(escaped.translate({ord(each): form.format(ord(each)) for each in special}))
    spellings = {text.encode() for text in texts}
    for offset in range(3):  # Inside a longer text in base64, it has one spelling for each alignment.
        padded = bytes(offset) + secret.encode()
        whole = slice((offset * 4 + 2) // 3, len(padded) * 4 // 3)
        spellings |= {base64.b64encode(padded)[whole], base64.urlsafe_b64encode(padded)[whole]}
    return frozenset(spellings)


class Mask:
    """Servers echo credentials, in errors above all. Asterisks of the same length keep Content-Length true."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._spellings = sorted({each for secret in secrets for each in _spellings(secret)}, key=len)[::-1]

    def data(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, b"*" * len(spelling))
        return data

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="replace")).decode(errors="replace")

    async def stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Holds back only an end that could begin a secret, so that an event stream is not delayed."""
        held = b""
        async for chunk in chunks:
            data = self.data(held + chunk)
            cut = min((_unfinished(data, each) for each in self._spellings), default=len(data))
            held = data[cut:]
            if cut:
                yield data[:cut]
        if held:
            yield held


def _unfinished(data: bytes, spelling: bytes) -> int:
    start = max(len(data) - len(spelling), -1)
    while (start := data.find(spelling[0], start + 1)) >= 0:
        if spelling.startswith(data[start:]):
            return start
    return len(data)
