"""Opens passages: one for each call, with what its tool, its tenant and policy together allow."""

import base64
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from callwarden.outside.secrets import credential
from callwarden.pipeline.call import Call
from callwarden.workspace.settings import Settings
from callwarden_policy.egress.grant import Bound, Grant
from callwarden_policy.egress.hosts import PORTS, Destination
from callwarden_policy.errors import SetupError
from callwarden_sandbox.egress.credentials import Credential
from callwarden_sandbox.egress.dialler import Dialler
from callwarden_sandbox.egress.passage import Passage
from callwarden_sandbox.egress.routes import CompanyProxy, Router
from callwarden_sandbox.limits import Limits

_NOT_YET = Grant(why_not="Business rules and validators run before policy, so they have no network.")


def bounds_of(call: Call) -> list[Bound]:
    bounds = [Bound("Policy", rules) for rules in call.obligations.egress_only]
    if (rules := call.catalogue.settings.egress_by_tenant.get(call.caller.tenant)) is not None:
        bounds.append(Bound("The tenant's egress list", rules))
    return bounds


class Egress:
    def __init__(self, root: Path, settings: Settings) -> None:
        self._root, network, proxy = root, settings.network, None
        if given := network.proxy:
            pair = f"{given.user}:{given.password.reveal(root) if given.password else ''}"
            authorization = f"Basic {base64.b64encode(pair.encode()).decode()}" if given.user else ""
            proxy = CompanyProxy(given.url, authorization, given.resolves, given.bypass)
        self._router = Router(
            {host: list(map(str, found)) for host, found in network.addresses.items()}, proxy
        )
        self._dialler = Dialler(network.ca_bundle and root / network.ca_bundle)
        if network.ca_bundle:
            try:
                _ = self.tls
            except OSError as error:
                raise SetupError(
                    f"network.ca_bundle: {network.ca_bundle} is not a readable PEM file: {error}"
                ) from None
        if settings.opa:
            opa = urlsplit(settings.opa.url)
            self._router.closed.add(Destination.of(opa.netloc.rpartition("@")[2], PORTS[opa.scheme]))

    @property
    def tls(self) -> ssl.SSLContext:
        """What real servers are verified against."""
        return self._dialler.tls

    def close_own(self, *ports: int) -> None:
        self._router.closed |= {Destination("127.0.0.1", port) for port in ports}

    def close(self, *servers: Destination) -> None:
        self._router.closed |= set(servers)

    def passage(
        self,
        tenant: str,
        grant: Grant,
        limits: Limits,
        credentials: Sequence[Credential] = (),
        attempts: list[dict[str, Any]] | None = None,
    ) -> Passage:
        attempts = [] if attempts is None else attempts
        return Passage(self._router, self._dialler, tenant, grant, limits, credentials, attempts)

    def credentials(self, settings: Settings, names: Sequence[str], tenant: str) -> list[Credential]:
        return [credential(self._root, name, settings.secrets[name], tenant) for name in names]

    def for_call(self, call: Call, *, only_reads: bool) -> Passage:
        tenant, settings = call.caller.tenant, call.catalogue.settings
        grant, credentials = _NOT_YET, []
        if call.committed:
            grant = Grant(
                call.tool.definition.grants, bounds_of(call), only_reads, call.obligations.read_egress
            )
            credentials = self.credentials(settings, call.tool.declaration.secrets, tenant)
        passage = self.passage(tenant, grant, call.limits, credentials, call.egress)
        passage.onlooker = call.watch.onlooker
        return passage

    async def aclose(self) -> None:
        await self._dialler.aclose()
