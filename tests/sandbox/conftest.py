from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sandbox.jailed import FILES, Jailed
from tests.support.service import serving


@pytest.fixture(scope="session")
def jailed(tmp_path_factory):
    files = {
        **FILES,
        "tools/other.py": "from callwarden_sandbox import tool\nSECRET = 'canary'",
        "canary.txt": "canary",
    }
    with serving(tmp_path_factory.mktemp("jailed"), files, {"EXECUTOR_SECRET": "canary"}) as service:
        yield Jailed(service)


@pytest.fixture
def background():
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit
