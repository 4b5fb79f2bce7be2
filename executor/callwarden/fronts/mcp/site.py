"""Which hosts and pages may reach /mcp, and where a client learns how to get a token."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from callwarden.addresses import is_loopback
from callwarden.workspace.settings import Settings

PATH, METADATA_PATH = "/mcp", "/.well-known/oauth-protected-resource"
_AUTHORITY = re.compile(r"([a-z0-9._-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?")


_is_loopback = functools.lru_cache(64)(is_loopback)


def _host(authority: str) -> str:
    found = _AUTHORITY.fullmatch(authority.lower())
    return found[1] if found else ""


@dataclass(frozen=True)
class Site:
    settings: Settings
    listens_on_loopback: bool

    def objection(self, headers: Mapping[str, str]) -> str:
        """A page whose own name was made to resolve to this machine sends that name as Host and Origin."""
        host, public = _host(headers.get("host", "")), urlsplit((self.settings.public_url or "").lower())
        is_local = _is_loopback(host)
        any_name = host and not (self.listens_on_loopback or public.netloc)
        if not (is_local or any_name or (host and host == _host(public.netloc))):
            return (
                "This service does not go by that Host. Its operator can set public_url in callwarden.yaml."
            )
        origin = headers.get("origin")
        own = f"{public.scheme}://{public.netloc}" if public.netloc else None
        if origin in (None, own, *self.settings.mcp.origins):
            return ""
        if is_local and is_loopback(_host((origin or "").partition("://")[2])):
            return ""
        return "Pages of that Origin may not call this service. Its operator can list it in mcp.origins."

    def resource(self, headers: Mapping[str, str]) -> str:
        scheme = "https" if self.settings.tls else "http"
        return (self.settings.public_url or f"{scheme}://{headers['host']}") + PATH

    def challenge(self, headers: Mapping[str, str]) -> str:
        """RFC 9728 puts the well-known part between the host and the resource's path."""
        parts = urlsplit(self.resource(headers))
        error = 'error="invalid_token", ' if headers.get("authorization") else ""
        return f'Bearer {error}resource_metadata="{parts.scheme}://{parts.netloc}{METADATA_PATH}{parts.path}"'

    def metadata(self, headers: Mapping[str, str]) -> dict[str, Any]:
        servers = self.settings.mcp.authorization_servers
        if servers is None:
            servers = tuple(dict.fromkeys(each.issuer for each in self.settings.oidc))
        return {
            "resource": self.resource(headers),
            "resource_name": "Callwarden",
            "bearer_methods_supported": ["header"],
        } | ({"authorization_servers": servers} if servers else {})
