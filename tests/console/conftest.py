import secrets

import pytest

from tests.console.support import FILES, SETTINGS, Visitor
from tests.support.issuer import issuing
from tests.support.service import serving


@pytest.fixture(scope="module")
def module_issuer():
    with issuing() as issuer:
        yield issuer


@pytest.fixture
def issuer(module_issuer, tenant):
    module_issuer.person = {"sub": "ann", "tenant": tenant, "roles": ["approver"]}
    module_issuer.client_secret = None
    return module_issuer


@pytest.fixture(scope="module")
def service(tmp_path_factory, module_issuer):
    files = FILES | {"callwarden.yaml": SETTINGS.replace("ISSUER", module_issuer.url)}
    with serving(tmp_path_factory.mktemp("console") / "workspace", files) as service:
        yield service
        assert "Traceback" not in service.log and "A page failed" not in service.log, service.log


@pytest.fixture
def setting(service):
    """Replaces a text in callwarden.yaml until the test ends."""
    before = (service.root / "callwarden.yaml").read_text()
    yield lambda old, new: service.edit({"callwarden.yaml": before.replace(old, new, 1)})
    service.edit({"callwarden.yaml": before})


@pytest.fixture
def tenant():
    """A new one for each test, so that tests which share a service do not see each other."""
    return f"t{secrets.token_hex(4)}"


@pytest.fixture
def visitor(service, tenant):
    """Signed in with a new key of these roles; without roles, a stranger."""
    made = []

    def make(*roles, subject="ann", tenant=tenant):
        made.append(visitor := Visitor(service))
        if roles:
            visitor.key = service.key(tenant, subject, roles)
            assert visitor.sign_in(visitor.key).url.path != "/console/sign-in"
        return visitor

    yield make
    for each in made:
        each.close()
