import pytest

from tests.mcp.support import FILES, Raw
from tests.support.service import serving


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("mcp") / "workspace", FILES) as started:
        yield started


@pytest.fixture
def key(service, request):
    """Of a caller whom no other test has."""
    return service.key(subject=request.node.name[:200])


@pytest.fixture
def raw(service, key):
    return Raw(service, key)
