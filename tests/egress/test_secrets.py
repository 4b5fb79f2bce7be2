"""Where a secret may be kept."""

import pytest

from callwarden.outside.secrets import problems
from callwarden.upstream.endpoint import Endpoint
from callwarden.upstream.server import Server
from callwarden.workspace.settings import Settings
from callwarden_policy.errors import SetupError
from tests.support.service import write


def found(root, file):
    kept = {"file": file}
    settings = {
        "secrets": {"crm": {**kept, "hosts": "crm.test", "shared": True}},
        "channels": {"chat": {"slack": kept, "shared": True, "use": "agents"}},
        "network": {"proxy": {"url": "http://proxy.test", "user": "svc", "password": kept}},
    }
    return list(problems(root, Settings.model_validate(settings)))


@pytest.fixture
def root(tmp_path):
    places = ("keys/key", "tools/key", "env/lib/python3.12/site-packages/key", "env/bin/key", "env/key")
    root = write(tmp_path / "real", dict.fromkeys((*places, "env/pyvenv.cfg"), "long-enough"))
    (root / "link").symlink_to("tools/key")
    (tmp_path / "workspace").symlink_to(root)
    return tmp_path / "workspace"


@pytest.mark.parametrize(
    "file",
    [
        "tools/key",
        "keys/../tools/key",
        "link",
        "../real/tools/key",
        "env/lib/python3.12/site-packages/key",
        "env/bin/key",
    ],
)
def test_a_file_that_jails_can_read_is_refused(root, file):
    assert ["every tool can read" in each for each in found(root, file)] == [True] * 3


@pytest.mark.parametrize("file", ["keys/key", "env/key"])
def test_any_other_file_will_do(root, file):
    assert found(root, file) == []


def test_a_server_is_not_shown_a_folder_with_a_channels_secret(root):
    channels = {"chat": {"slack": {"file": "keys/key"}, "shared": True, "use": "agents"}}
    server = Server.model_validate({"name": "s", "risk": "read", "command": ["s"], "packages": "keys"})
    with pytest.raises(SetupError, match="secrets"):
        Endpoint.of(server, root, Settings.model_validate({"channels": channels}), None, None)
