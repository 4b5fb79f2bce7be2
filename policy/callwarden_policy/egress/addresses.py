"""Sorts IP addresses by who is behind them."""

import enum
import functools
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

type Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
_UNIQUE_LOCAL = ip_network("fc00::/7")
# The metadata services of cloud machines hand out the machine's own credentials. Most are link-local.
_NEVER = tuple(
    map(
        ip_network,
        (
            *("0.0.0.0/8", "169.254.0.0/16", "192.0.0.0/24", "224.0.0.0/3", "2001::/32"),
            *("100.100.100.200", "168.63.129.16", "fd00:ec2::/32", "fd20:ce::254", "fd00:c1::a9fe:a9fe"),
        ),
    )
)


class Kind(enum.StrEnum):
    PUBLIC = enum.auto()
    PRIVATE = enum.auto()
    LOOPBACK = enum.auto()
    FORBIDDEN = enum.auto()


def unwrapped(text: str) -> Address:
    """The IPv4 address that an IPv6 address stands for, if it stands for one."""
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


@functools.lru_cache(1024)
def kind_of(text: str) -> Kind:
    address = unwrapped(text)
    if address.is_loopback:
        return Kind.LOOPBACK
    if any(address in network for network in _NEVER):
        return Kind.FORBIDDEN
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return Kind.PRIVATE if address in _UNIQUE_LOCAL else Kind.FORBIDDEN
    return Kind.PUBLIC if address.is_global else Kind.PRIVATE


def is_address(host: str) -> bool:
    """For a canonical host."""
    return ":" in host or host.rpartition(".")[2].isdecimal()
