"""A rule names hosts and a port, and perhaps methods and paths."""

import fnmatch
import functools
import glob
import re
from typing import Annotated, Any, Self
from urllib.parse import unquote

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from callwarden_policy.egress.addresses import Kind, is_address, kind_of
from callwarden_policy.egress.hosts import PORTS, Destination, bracketed, canonical, split_port

_WRITTEN = re.compile(r"(?:(https?)://)?([^/]*)(/.*)?", re.IGNORECASE | re.DOTALL)
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.? *(?:$|[/\\;?#\x00-\x1f])")
_DECODINGS = 4

type _Method = Annotated[str, Field(pattern=r"^[A-Za-z-]{1,32}$"), AfterValidator(str.upper)]
type _Path = Annotated[str, Field(pattern=r"^/[^?#]*$", max_length=2000)]


def climbs(path: str) -> bool:
    """Whether any server could read `.` or `..` in it. They differ in how often they decode, and where they split."""
    for _ in range(_DECODINGS):
        if _DOT_SEGMENT.search(path):
            return True
        if "%" not in path or path == (path := unquote(path)):
            return False
    return True


class Rule(BaseModel):
    """Written as `host`, `host:port` or `https://host/path/*`, or as a map whose `host` is one of those."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    host: str
    port: Annotated[int, Field(gt=0, lt=65536)] = 443
    methods: Annotated[tuple[_Method, ...], Field(min_length=1)] = ()
    paths: Annotated[tuple[_Path, ...], Field(min_length=1)] = ()
    private: bool = False
    """Its addresses may be private ones. Naming such an address, or localhost, says the same."""
    plaintext: bool = False
    """It was written with http://."""

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, given: Any) -> Any:
        given = {"host": given} if isinstance(given, str) else given
        if not isinstance(given, dict) or not isinstance(given.get("host"), str):
            return given
        found = _WRITTEN.fullmatch(given["host"])
        assert found
        scheme, path = (found[1] or "https").lower(), found[3]
        host, port = split_port(found[2], PORTS[scheme])
        if path not in (None, "/") and "paths" in given:
            raise ValueError("give the path once, in host or in paths")
        if found[2] != host and given.get("port", port) != port:
            raise ValueError("give the port once, in host or in port")
        if host != "*":
            host = "*." + canonical(host[2:]) if host.startswith("*.") else canonical(host)
        inferred = {"port": port, "plaintext": scheme == "http"}
        named = host == "localhost" or (host[0] != "*" and is_address(host) and kind_of(host) != Kind.PUBLIC)
        paths = {} if path in (None, "/") else {"paths": [path]}
        return inferred | {"private": named} | paths | given | {"host": host}

    @model_validator(mode="after")
    def _is_not_too_wide(self) -> Self:
        if self.host == "*" and self.private:
            raise ValueError("private needs a host or a domain, not *")
        if self.host[0] == "*" and is_address(self.host):
            raise ValueError("a wildcard stands before a domain, not an address")
        return self

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"

    def reaches(self, destination: Destination) -> bool:
        if destination.port != self.port:
            return False
        return (
            destination.host.endswith(self.host[1:]) if self.host[0] == "*" else destination.host == self.host
        )

    def permits(self, method: str, path: str) -> bool:
        if self.methods and method not in self.methods:
            return False
        if not self.paths:
            return True
        return not climbs(path) and any(
            fnmatch.fnmatchcase(_decoded(path), _glob(each)) for each in self.paths
        )


@functools.lru_cache(4096)
def _glob(pattern: str) -> str:
    """Only * is special."""
    return "*".join(glob.escape(_decoded(part)) for part in pattern.split("*"))


def _decoded(path: str) -> str:
    """An encoded slash may stand where a pattern has *, but not for one of the pattern's own."""
    return "/".join(unquote(segment).replace("/", "\0") for segment in path.split("/"))
