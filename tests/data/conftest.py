import pytest

from tests.support.postgres import postgres_server


@pytest.fixture(scope="session")
def data_server():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["duck", "pg"])
def engine(request):
    """The name of a source, and of its free-form tool."""
    return request.param
