import contextlib

import pytest
from hypothesis import settings

from tests.support.service import serving

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def start(tmp_path):
    """Starts a service on the test's workspace. Called again, it starts another on the same state."""
    with contextlib.ExitStack() as stack:
        yield lambda files=None, env=None: stack.enter_context(serving(tmp_path / "workspace", files, env))
