"""Real published servers, in Python and on Node."""

import contextlib
import hashlib
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.node import NODE, node_modules
from tests.support.service import eventually, serving
from tests.support.sites import COMPANY, site
from tests.upstream.support import ending, reviewed

HERE = Path(__file__).parent
SETTINGS = "network: {ca_bundle: company.pem, addresses: {shop.test: 127.0.0.1, other.test: 127.0.0.1}}"
SERVERS = """
servers:
  - {{name: time, command: [mcp-server-time], venv: {venv}, risk: read}}
  - name: web
    command: [python, -m, mcp_server_fetch, --ignore-robots-txt]
    venv: {venv}
    risk: read
    egress: [{{host: "shop.test:{port}", private: true}}]
  - {{name: memory, command: [mcp-server-memory], packages: {packages}, risk: low, env: {{MEMORY_FILE_PATH: /tmp/m}}}}
  - name: local
    command: [mcp-server-everything]
    packages: {packages}
    risk: low
    egress: [{{host: "shop.test:{port}", private: true}}]
  - {{name: remote, url: "http://127.0.0.1:{node_port}/mcp", risk: low}}
  - {{name: sdk, url: "http://127.0.0.1:{sdk_port}/mcp", risk: read}}
"""
# The server takes only a port, and would listen on every interface.
ON_LOOPBACK = """
import net from "node:net";
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ready) { return listen.call(this, port, "127.0.0.1", ready); };
await import("@modelcontextprotocol/server-everything/dist/transports/streamableHttp.js");
"""


def python_servers():
    lock, venv = HERE / "servers.lock", HERE.parents[1] / ".tools/upstream-servers"
    stamp, wanted = venv / ".installed", hashlib.sha256(lock.read_bytes()).hexdigest()
    if not (stamp.exists() and stamp.read_text() == wanted):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--no-project", "--python", sys.executable, venv], check=True)
        sync = ["pip", "sync", "--python", venv, "--compile-bytecode", "--require-hashes", lock]
        subprocess.run([*uv, *sync], check=True)
        stamp.write_text(wanted)
    return venv


class Listening:
    def __init__(self, *command):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._command = [*command, str(self.port)]
        self.start()

    def start(self):
        env = os.environ | {"PORT": str(self.port)}
        self._process = subprocess.Popen(self._command, cwd=NODE, env=env, stdout=subprocess.DEVNULL)
        eventually(self._accepts, 60)

    def _accepts(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def close(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture(scope="module")
def w(tmp_path_factory):
    packages, venv = node_modules().parent, python_servers()
    with contextlib.ExitStack() as stack:
        shop = stack.enter_context(site("shop.test"))
        node = stack.enter_context(
            contextlib.closing(Listening("node", "--input-type=module", "-e", ON_LOOPBACK))
        )
        sdk = stack.enter_context(contextlib.closing(Listening(sys.executable, HERE / "sdk_server.py")))
        files = {
            "tools/servers.yaml": SERVERS.format(
                venv=venv, packages=packages, port=shop.port, node_port=node.port, sdk_port=sdk.port
            ),
            "callwarden.yaml": SETTINGS,
            "company.pem": COMPANY.authority.decode(),
        }
        service = stack.enter_context(serving(reviewed(tmp_path_factory.mktemp("published"), files)))
        assert service.health()["problems"] == []
        yield SimpleNamespace(
            service=service,
            client=service.client(),
            shop=shop,
            url=f"https://shop.test:{shop.port}",
            node=node,
        )


def test_time(w):
    asked = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "T21:00" in w.client.call("time__convert_time", asked).output["target"]["datetime"]
    refused = w.client.call("time__get_current_time", {"timezone": "Mars/Olympus"})
    assert refused.status in ("failed", "invalid") and "Mars/Olympus" in refused.error.message


def test_fetch_reaches_only_its_grant(w):
    w.shop.on("/page", 200, b"Opening hours", {"Content-Type": "text/plain"})
    for _ in range(2):
        result = w.client.call("web__fetch", {"url": f"{w.url}/page", "raw": True})
        assert "Opening hours" in result.output, result
    refused = w.client.call("web__fetch", {"url": w.url.replace("shop.test", "other.test") + "/other"})
    assert "egress_denied" in [fault.code for fault in refused.error.faults]
    assert "/other" not in [asked.path for asked in w.shop.asked]


def test_memory_is_each_callers_own(w):
    entity = {"name": "Ann", "entityType": "person", "observations": ["likes tea"]}
    assert w.client.call("memory__create_entities", {"entities": [entity]}).status == "ok"
    assert w.client.call("memory__read_graph", {}).output["entities"] == [entity]
    assert w.service.client("acme", "other").call("memory__read_graph", {}).output["entities"] == []


@pytest.mark.parametrize("server", ["local", "remote"])
def test_everything(w, server):
    def call(tool, **arguments):
        return w.client.call(f"{server}__{tool}", arguments)

    assert call("echo", message="héllo\n").output == "Echo: héllo\n"
    assert call("get_sum", a=1).status == "invalid"
    assert "temperature" in call("get_structured_content", location="Chicago").output
    [image] = call("get_tiny_image").artifacts
    assert b"".join(w.client.download(image.id)).startswith(b"\x89PNG")
    assert len(call("get_resource_reference", resourceType="Blob", resourceId=2).artifacts) == 1
    assert call("get_resource_links", count=2).output["content"][-1]["type"] == "resource_link"
    assert "completed" in call("trigger_long_running_operation", duration=0.2, steps=2).output


def test_node_fetches_through_the_proxy_call_after_call(w):
    """Its kept connections end with each call, while it is stopped."""
    for number in range(5):
        arguments = {"data": f"{w.url}/{number}", "outputType": "resource"}
        result = w.client.call("local__gzip_file_as_resource", arguments)
        assert ending(result) == ("ok", None), result


def test_a_restart_between_calls_goes_unnoticed(w):
    assert w.client.call("remote__echo", {"message": "before"}).status == "ok"
    w.node.close()
    down = w.client.call("remote__echo", {"message": "after"})
    assert (*ending(down), down.error.retryable) == ("failed", "host_unreachable", True)
    w.node.start()
    assert w.client.call("remote__echo", {"message": "after"}).output == "Echo: after"


def test_the_stateless_revision_with_an_argument_in_a_header(w):
    assert w.client.call("sdk__place", {"region": " Köln"}).output == {"result": [" Köln", "2026-07-28"]}
