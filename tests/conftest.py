import contextlib

import pytest
from hypothesis import settings

from tests.support.service import serving

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def state_server():
    from tests.support.postgres import postgres_server

    with postgres_server() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def place_state(request):
    """Runs a test on both databases. Call it with each workspace's folder, before that has any state."""
    if request.param == "sqlite":
        return lambda root: None
    return request.getfixturevalue("state_server").hold_state_of


@pytest.fixture
def start(tmp_path):
    """Starts a service on the test's workspace. Called again, it starts another on the same state."""
    with contextlib.ExitStack() as stack:
        yield lambda files=None, env=None: stack.enter_context(serving(tmp_path / "workspace", files, env))
