import pytest

from tests.plans.workspace import FILES, RULES
from tests.support.effects import counted_effects
from tests.support.service import serving


@pytest.fixture(scope="package")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("plans")
    with counted_effects(root) as effects, serving(root, FILES | {"rego/rules.rego": RULES}) as service:
        assert not service.health()["problems"]
        yield service, effects


@pytest.fixture
def service(world):
    return world[0]


@pytest.fixture
def effects(world):
    return world[1]


@pytest.fixture
def key(service, request):
    return service.key("acme", request.node.originalname)


@pytest.fixture
def client(service, key):
    return service.connect(api_key=key)


@pytest.fixture
def approver(service):
    return service.client("acme", "ann", ("approver",))
