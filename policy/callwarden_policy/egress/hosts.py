"""One spelling for each host, so that what is judged is what is dialled."""

import functools
import ipaddress
import re
from typing import NamedTuple, Self

import idna

PORTS = {"http": 80, "https": 443}
_LABELS = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"\d+|0x[0-9a-f]*")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]{1,5}))?")
_URL = re.compile(r"(https?)://([^/?#]*)([!-\"$-~]*)(?:#.*)?", re.IGNORECASE | re.ASCII)
_MAX_NAME = 253


@functools.lru_cache(1024)
def canonical(host: str) -> str:
    """Lower case, in ASCII, without a final dot; an IP address in its standard form, without brackets."""
    problem = ValueError(f"{host[:100]!r} is not a host name or an IP address")
    if len(host) > _MAX_NAME + 1 or "%" in host:
        raise problem
    try:
        if host.startswith("[") and host.endswith("]"):
            address = ipaddress.IPv6Address(host[1:-1])
            return str(address.ipv4_mapped or address)
        name = (host.lower() if host.isascii() else idna.encode(host, uts46=True).decode()).removesuffix(".")
        # Resolvers read 127.1 and 0x7f000001 as addresses, so only the dotted form may end in a number.
        if _NUMBER.fullmatch(name.rpartition(".")[2]):
            return str(ipaddress.IPv4Address(name))
    except ValueError:
        raise problem from None
    if len(name) > _MAX_NAME or not _LABELS.fullmatch(name):
        raise problem
    return name


def split_port(authority: str, default: int) -> tuple[str, int]:
    found = _AUTHORITY.fullmatch(authority)
    port = int(found[2] or default) if found else 0
    if not found or not 0 < port < 65536:
        raise ValueError(f"{authority[:100]!r} is not a host with a port from 1 to 65535")
    return found[1], port


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


class Destination(NamedTuple):
    host: str
    port: int

    @classmethod
    def of(cls, authority: str, default_port: int) -> Self:
        host, port = split_port(authority, default_port)
        return cls(canonical(host), port)

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"


class Url(NamedTuple):
    scheme: str
    destination: Destination
    target: str
    """The path and query, as they go on the wire."""

    @classmethod
    def of(cls, text: str) -> Self:
        found = _URL.fullmatch(text)
        if not found:
            raise ValueError("this is not an http:// or https:// URL with its path percent-encoded")
        if "@" in found[2]:
            raise ValueError("a URL must not hold a user name or password")
        scheme, target = found[1].lower(), found[3]
        return cls(
            scheme, Destination.of(found[2], PORTS[scheme]), target if target[:1] == "/" else f"/{target}"
        )

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def authority(self) -> str:
        host, port = self.destination
        return bracketed(host) if port == PORTS[self.scheme] else str(self.destination)
