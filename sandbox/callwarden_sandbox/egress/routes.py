"""Turns a granted destination into the addresses to dial: resolved once, and each one checked."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil
from cachetools import TTLCache, cached

from callwarden_policy.egress.addresses import Address, Kind, is_address, kind_of, unwrapped
from callwarden_policy.egress.grant import refuse
from callwarden_policy.egress.hosts import Destination
from callwarden_policy.egress.rules import Rule
from callwarden_policy.errors import Failed, Fault

_RESOLVE_SECONDS = 10
_REMEMBERED_SECONDS = 5


@dataclass(frozen=True)
class CompanyProxy:
    url: str
    authorization: str = field(default="", repr=False)
    resolves: bool = False
    """It is sent names, and so it alone decides which addresses they may have."""
    bypass: Sequence[Rule] = ()


class Route(NamedTuple):
    addresses: Sequence[str]
    proxy: CompanyProxy | None = None

    @property
    def is_loopback(self) -> bool:
        return not self.proxy and all(kind_of(address) == Kind.LOOPBACK for address in self.addresses)


async def system_resolver(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


@cached(TTLCache(1, 30))
def _own_addresses() -> set[Address]:
    interfaces = psutil.net_if_addrs().values()
    families = (socket.AF_INET, socket.AF_INET6)
    return {
        unwrapped(each.address) for interface in interfaces for each in interface if each.family in families
    }


def _is_this_machine(address: str) -> bool:
    return kind_of(address) == Kind.LOOPBACK or unwrapped(address) in _own_addresses()


class Router:
    def __init__(
        self,
        pinned: Mapping[str, Sequence[str]],
        proxy: CompanyProxy | None = None,
        resolver: Callable[[str], Awaitable[list[str]]] = system_resolver,
    ) -> None:
        self.closed: set[Destination] = set()
        """The service's own ports and OPA's. One on this machine is closed at each of the machine's addresses."""
        self._pinned, self._proxy, self._resolver = pinned, proxy, resolver
        self._remembered: TTLCache[str, Sequence[str]] = TTLCache(1024, _REMEMBERED_SECONDS)
        self._lookups: dict[str, asyncio.Future[list[str]]] = {}

    async def route(self, destination: Destination, *, private: bool, direct: bool = False) -> Route:
        """Call it only for a granted destination, since even asking for a name tells the outside something."""
        host, proxy = destination.host, self._proxy
        if proxy and (private or direct or any(rule.reaches(destination) for rule in proxy.bypass)):
            proxy = None
        if destination in self.closed:
            _refuse_own(destination)
        if proxy and proxy.resolves and not is_address(host) and host.rpartition(".")[2] != "localhost":
            return Route([host], proxy)
        addresses = await self._resolve(host)
        for address in addresses:
            kind = kind_of(address)
            if kind == Kind.FORBIDDEN:
                refuse(f"{destination} has a link-local, metadata or reserved address, which no grant opens.")
            if await self._is_closed(address, destination.port):
                _refuse_own(destination)
            if not private and (kind != Kind.PUBLIC or _is_this_machine(address)):
                refuse(
                    f"{destination} has a private address. If that is meant, the tool's author must write its "
                    f"grant as {{host: '{destination}', private: true}}."
                )
        return Route(addresses, proxy)

    async def _is_closed(self, address: str, port: int) -> bool:
        for closed in [each for each in self.closed if each.port == port]:
            for other in await self._resolve(closed.host):
                if unwrapped(other) == unwrapped(address) or all(map(_is_this_machine, (other, address))):
                    return True
        return False

    async def _resolve(self, host: str) -> Sequence[str]:
        if is_address(host):
            return [host]
        if known := self._pinned.get(host) or self._remembered.get(host):
            return known
        try:
            async with asyncio.timeout(_RESOLVE_SECONDS):
                addresses = self._remembered[host] = await asyncio.shield(self._lookup(host))
        except OSError:
            raise Failed(
                Fault("host_unreachable", f"The name {host} was not found."), retryable=True
            ) from None
        return addresses

    def _lookup(self, host: str) -> asyncio.Future[list[str]]:
        """All tenants share the resolver's few threads, so a slow name may hold only one."""

        def ended(lookup: asyncio.Future[list[str]]) -> None:
            del self._lookups[host]
            if not lookup.cancelled():
                lookup.exception()  # Those who asked may have given up.

        if host not in self._lookups:
            self._lookups[host] = asyncio.ensure_future(self._resolver(host))
            self._lookups[host].add_done_callback(ended)
        return self._lookups[host]


def _refuse_own(destination: Destination) -> None:
    refuse(f"{destination} belongs to Callwarden itself or to its OPA, which no grant opens.")
