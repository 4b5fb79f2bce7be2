"""Splits a PostgreSQL connection string into what the host dials and what the jail is told."""

import functools
import ssl
from pathlib import Path
from typing import NamedTuple

from callwarden_policy.errors import SetupError
from callwarden_sandbox.inside.frames import ROUTE_PORT
from callwarden_sandbox.jail.image import Mount

_TLS_FILES = ("sslrootcert", "sslcrl", "sslcert", "sslkey")


class Route(NamedTuple):
    address: tuple[str, int]
    conninfo: str
    mounts: tuple[Mount, ...]


@functools.lru_cache(1024)
def route_for(text: str, root: Path) -> Route:
    import psycopg.conninfo  # Only workspaces with PostgreSQL pay for the import.

    try:
        parts = {key: str(value) for key, value in psycopg.conninfo.conninfo_to_dict(text).items()}
        host = parts.get("host", "localhost")
        address = (parts.get("hostaddr", host), int(parts.get("port", 5432)))
        if {",", "@"} & set(host + address[0]) or not 0 < address[1] < 1 << 16:
            raise ValueError
    except (psycopg.Error, ValueError):  # Its message may quote the password.
        raise SetupError("its connection string is malformed, or names several servers") from None
    if parts.get("sslrootcert") == "system":  # The jail has no certificates of its own.
        bundle = ssl.get_default_verify_paths().cafile
        if bundle is None or parts.setdefault("sslmode", "verify-full") != "verify-full":
            raise SetupError("sslrootcert=system needs sslmode=verify-full, and a bundle of authorities")
        parts["sslrootcert"] = bundle
    mounts = {key: Mount(str(root / parts[key]), f"/data/{key}") for key in _TLS_FILES if key in parts}
    parts |= {key: mount.target for key, mount in mounts.items()}
    # The name stays, for TLS to check; the address becomes the jail's end of the route.
    name = "localhost" if host.startswith("/") else host
    parts |= {"host": name, "hostaddr": "127.0.0.1", "port": str(ROUTE_PORT)}
    return Route(address, psycopg.conninfo.make_conninfo("", **parts), tuple(mounts.values()))
