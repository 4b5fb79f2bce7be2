import pytest

from tests.support.effects import counted_effects
from tests.support.service import serving
from tests.support.sites import site
from tests.tasks.workspace import FILES, RULES, SETTINGS


@pytest.fixture(scope="package")
def web():
    with site() as started:
        yield started


@pytest.fixture(scope="package")
def world(tmp_path_factory, web):
    root, hook = tmp_path_factory.mktemp("tasks"), "signing_secret: {env: HOOK}, private: true"
    settings = f"""{SETTINGS}
public_url: http://callwarden.example
mcp: {{task_tools: ["cou*", fail, slow_compute, failing_job]}}
channels:
  team: {{webhook: "{web.url}/team", {hook}, tenants: [acme], use: agents}}
  theirs: {{webhook: "{web.url}/theirs", {hook}, tenants: [globex], use: agents}}
  auditors: {{webhook: "{web.url}/auditors", {hook}, tenants: [acme], use: audit}}
"""
    files = FILES | {"callwarden.yaml": settings, "rego/rules.rego": RULES}
    with (
        counted_effects(root) as effects,
        serving(root, files, {"HOOK": "a secret of some length"}) as service,
    ):
        yield service, effects


@pytest.fixture
def service(world):
    return world[0]


@pytest.fixture
def effects(world):
    return world[1]


@pytest.fixture
def key(service, request):
    return service.key("acme", request.node.name[:200])


@pytest.fixture
def client(service, key):
    return service.connect(api_key=key)


@pytest.fixture
def approver(service):
    return service.client("acme", "ann", ("approver",))
