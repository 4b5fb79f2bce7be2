"""One service, and the sites that its tools may or may not reach."""

import contextlib
from types import SimpleNamespace

import pytest

from callwarden_sandbox.egress.certificates import Certificates
from tests.support.service import serving
from tests.support.sites import COMPANY, site

SECRETS = {
    "ACME_KEY": "acme/key+0123456789",
    "GLOBEX_KEY": "globex-key-9876543210",
    "MAP_KEY": "map key&5555555",
}
SETTINGS = """
network:
  ca_bundle: company.pem
  addresses: {api.shop.test: 127.0.0.1, other.shop.test: 127.0.0.1, inside.test: 127.0.0.1}
secrets:
  shop:
    hosts: api.shop.test:$api
    tenants: {acme: {env: ACME_KEY}, globex: {env: GLOBEX_KEY}}
  maps: {env: MAP_KEY, hosts: "127.0.0.1:$plain", query: key, shared: true}
  basic: {file: basic.txt, hosts: "127.0.0.1:$plain", basic_user: svc, shared: true}
egress_by_tenant:
  narrow: ["127.0.0.1:$plain/public/*"]
"""


@pytest.fixture(scope="module")
def world(request, tmp_path_factory):
    """Serves the module's FILES, in which $name stands for that site's port."""
    with contextlib.ExitStack() as stack:
        made = {
            "plain": site(),
            "stranger": site(),
            "api": site("api.shop.test"),
            "other": site("other.shop.test"),
            "untrusted": site("api.shop.test", by=Certificates()),
        }
        sites = {name: stack.enter_context(each) for name, each in made.items()}

        def filled(text):
            for name, each in sites.items():
                text = text.replace(f"${name}", str(each.port))
            return text

        files = {"callwarden.yaml": SETTINGS, "basic.txt": "\ufeffbasic-password\r\n", **request.module.FILES}
        files = {name: filled(text) for name, text in files.items()} | {
            "company.pem": COMPANY.authority.decode()
        }
        service = stack.enter_context(serving(tmp_path_factory.mktemp("egress"), files, SECRETS))
        assert service.health()["problems"] == []

        def attempts(result):
            return service.audit(call_id=result.call_id)[-1]["details"].get("egress", [])

        yield SimpleNamespace(
            **sites,
            sites=sites,
            service=service,
            client=service.client(),
            filled=filled,
            attempts=attempts,
            secrets=SECRETS,
        )


@pytest.fixture
def w(world):
    for each in world.sites.values():
        each.reset()
    return world
