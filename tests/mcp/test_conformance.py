"""The official conformance suite, on a workspace with the tools that its scenarios call."""

import contextlib
import json
import re
import select
import socket
import socketserver
import subprocess
import threading

import pytest

from tests.mcp.support import LEGACY, MODERN
from tests.support.node import node_modules
from tests.support.service import serving

SCHEMA_2020_12 = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}
    },
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "if": {"required": ["name"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
MIRRORED = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
COMMANDS = [
    {"name": name, "description": "Echo.", "risk": "read", "command": ["cat"], "parameters": parameters}
    for name, parameters in (("json_schema_2020_12_tool", SCHEMA_2020_12), ("test_custom_headers", MIRRORED))
]
FILES = {
    "tools/schemas.yaml": json.dumps({"tools": COMMANDS}),
    "tools/fixtures.py": """
        import time
        from callwarden_sandbox import Context, ToolError, tool

        @tool(risk="read", description="Text.")
        def test_simple_text() -> str:
            return "Some text."

        @tool(risk="read", description="A picture.")
        def test_image_content(ctx: Context) -> dict:
            return ctx.save_file("dot.png", b"\\x89PNG", "image/png")

        @tool(risk="read", description="A sound.")
        def test_audio_content(ctx: Context) -> dict:
            return ctx.save_file("beep.wav", b"RIFF", "audio/wav")

        @tool(risk="read", description="A note.")
        def test_embedded_resource(ctx: Context) -> dict:
            return ctx.save_file("note.txt", b"A note.", "text/plain")

        @tool(risk="read", description="A picture and a note.")
        def test_multiple_content_types(ctx: Context) -> list:
            return [test_image_content(ctx), test_embedded_resource(ctx)]

        @tool(risk="read", description="Takes a while.")
        def test_tool_with_progress() -> None:
            time.sleep(3.5)

        @tool(risk="read", description="Fails.")
        def test_error_handling() -> str:
            raise ToolError("It failed, as it should.")
    """,
}

_CALLS = ("simple-text", "image", "audio", "embedded-resource", "mixed-content", "error", "with-progress")
_OF_BOTH = {"tools-list", "json-schema-2020-12", "resources-list", "dns-rebinding-protection"}
_OF_BOTH |= {"server-sse-multiple-streams", *(f"tools-call-{name}" for name in _CALLS)}
PASSING = {
    LEGACY: _OF_BOTH | {"server-initialize", "server-session-lifecycle", "ping"},
    MODERN: _OF_BOTH
    | {"server-stateless", "caching", "sep-2164-resource-not-found"}
    | {"http-header-validation", "http-custom-header-server-validation"},
}
# These need what the server does not offer; docs/mcp.md says why.
OTHER_SCENARIOS = re.compile(
    r"(prompts|completion|logging|elicitation|input-required-result|tasks)-.*|server-sse-polling"
    r"|tools-call-(with-logging|sampling|elicitation)|resources-(read-.*|templates-read|(un)?subscribe)"
)
OTHER_CHECKS = {
    "sep-2549-prompts-list-caching-hints",
    "sep-2575-server-rejects-undeclared-capability",  # Both need a tool that samples.
    "sep-2575-missing-capability-http-400",
    "sep-2106-composition-keywords-preserved",  # At the root, these are flattened for providers.
}


@contextlib.contextmanager
def adding_key(address, key):
    """The suite cannot send a credential, so this adds the header and changes no other byte."""
    host, port = address.split(":")
    header = f"authorization: Bearer {key}\r\n".encode()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((host, port)) as service, contextlib.suppress(OSError):
                while data := (ready := select.select([self.request, service], [], [])[0][0]).recv(1 << 16):
                    if ready is service:
                        self.request.sendall(data)
                    else:
                        service.sendall(re.sub(rb"\A[A-Z]+ \S+ HTTP/1.1\r\n", lambda m: m[0] + header, data))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}/mcp"
        server.shutdown()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with (
        serving(tmp_path_factory.mktemp("conformance") / "workspace", FILES) as service,
        adding_key(service.http, service.key()) as url,
    ):
        yield url


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_conformance(url, tmp_path, revision):
    command = [node_modules() / ".bin/conformance", "server", "--url", url, "--requirements", revision]
    subprocess.run([*command, "-o", tmp_path], capture_output=True, timeout=150)
    checks = {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", path.parent.name): json.loads(path.read_text())
        for path in tmp_path.rglob("checks.json")
    }
    assert {name for name in checks if not OTHER_SCENARIOS.fullmatch(name)} == PASSING[revision]
    for name in PASSING[revision]:
        faults = [each for each in checks[name] if each["status"] in ("FAILURE", "WARNING")]
        assert [each for each in faults if each["id"] not in OTHER_CHECKS] == []
        assert any(each["status"] == "SUCCESS" for each in checks[name]), name
