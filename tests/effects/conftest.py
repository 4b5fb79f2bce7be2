import itertools

import pytest

from tests.support.effects import counted_effects
from tests.support.issuer import issuing
from tests.support.service import serving

_numbers = itertools.count()


@pytest.fixture(scope="module")
def issuer():
    with issuing() as running:
        yield running


@pytest.fixture(scope="module")
def world(request, tmp_path_factory, issuer, place_state):
    """A service on the test module's FILES, and the count of its tools' effects."""
    root = tmp_path_factory.mktemp("effects")
    place_state(root)
    files = request.module.FILES
    settings = f"venv: venv\noidc: [{{issuer: '{issuer.url}', audience: callwarden, mfa_acr: [gold]}}]\n"
    files = files | {"callwarden.yaml": settings + files.get("callwarden.yaml", "")}
    with counted_effects(root) as effects, serving(root, files) as service:
        assert service.health()["problems"] == []
        yield service, effects, files


@pytest.fixture
def service(world):
    """As FILES describes it, whatever an earlier test edited."""
    running, _, files = world
    before = {name: (running.root / name).read_text() for name in files}
    yield running
    if any((running.root / name).read_text() != text for name, text in before.items()):
        assert running.edit(files)["problems"] == []
    assert "Traceback" not in running.log


@pytest.fixture
def effects(world):
    return world[1]


@pytest.fixture
def tenant():
    """A tenant that no other test uses. It serves as the name of the test's effect too."""
    return f"tenant{next(_numbers)}"
