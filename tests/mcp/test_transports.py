"""Who gets in, sessions, bad messages, and calls that are given up."""

import json
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.mcp.support import FILES, LEGACY, MODERN, Raw, bridge, message, told
from tests.service.test_transport import certificate
from tests.support.issuer import issuing
from tests.support.service import cli, eventually

NAP = {"name": "nap", "arguments": {"seconds": 25}}
TOOLS = {"tools/things.py": FILES["tools/things.py"]}


def statuses(service, run):
    return {record["status"] for record in service.audit(run_id=run)}


def test_a_challenge_leads_to_the_issuer_whose_token_works(start):
    with issuing() as issuer:
        settings = {"oidc": [{"issuer": issuer.url, "audience": "callwarden"}]}
        service = start(TOOLS | {"callwarden.yaml": json.dumps(settings)})
        raw = Raw(service, issuer.token(aud="another"))
        assert 'error="invalid_token"' in raw.ask("tools/list").headers["www-authenticate"]
        del raw.headers["authorization"]
        refused, path = raw.ask("tools/list"), "/.well-known/oauth-protected-resource/mcp"
        assert refused.status_code == 401
        assert (
            refused.headers["www-authenticate"] == f'Bearer resource_metadata="http://{service.http}{path}"'
        )
        metadata = json.loads(service.get(path)[1])
        assert (metadata["resource"], metadata["authorization_servers"]) == (raw.url, [issuer.url])
        assert told(Raw(service, issuer.token()).call("whoami"))["tenant"] == "acme"

        service.edit({"callwarden.yaml": json.dumps(settings | {"public_url": "https://tools.example"})})
        proxied = raw.ask("tools/list", headers={"host": "tools.example"})
        assert f'"https://tools.example{path}"' in proxied.headers["www-authenticate"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1", "origin": "http://localhost:6274"}, 200),
        ({"origin": "https://chat.example"}, 200),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 403),
        ({"host": "127.0.0.1.example"}, 403),
        ({"host": 'localhost"'}, 403),
        ({"origin": "https://chat.example.net"}, 403),
        ({"origin": "http://localhost@pages.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "://"}, 403),
        ({"callwarden-end-user": "kim"}, 403),
        ({"callwarden-run": "r"}, 400),
        ({"callwarden-run-id": b"\xff"}, 400),
        ({"content-type": "text/plain"}, 415),
        ({"mcp-protocol-version": "2099-01-01"}, 400),
        ({"accept": "application/json"}, 200),
    ],
    ids=str,
)
def test_headers(raw, headers, status):
    reply = raw.ask("tools/list", headers=headers)
    assert (reply.status_code, "result" in reply.json()) == (status, status == 200)
    assert reply.headers.get("access-control-allow-origin") == (
        headers.get("origin") if status == 200 else None
    )


def test_a_listed_origin_passes_its_preflight(raw):
    asked = {"origin": "https://chat.example", "access-control-request-headers": "authorization"}
    reply = raw.send("OPTIONS", headers=asked)
    assert (reply.status_code, reply.headers["access-control-allow-headers"]) == (204, "authorization")


@pytest.mark.parametrize("version", [MODERN, LEGACY])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"\xff",
        b"[]",
        b"7",
        b"{}",
        b"[" * 100_000,
        b'{"jsonrpc": "2.0", "id": [], "method": "ping"}',
    ],
    ids=lambda body: repr(body[:10]),
)
def test_a_bad_message_is_a_json_rpc_error(service, key, version, body):
    reply = Raw(service, key, version).send("POST", content=body)
    assert (reply.status_code, reply.json()["error"]["code"] in (-32700, -32600)) == (400, True)


def test_a_large_body_is_refused_with_or_without_a_length(raw):
    assert raw.send("POST", content=b" " * 2_200_000).status_code == 413
    assert raw.send("POST", content=iter([b" " * 100_000] * 22)).status_code == 413


def test_a_session_belongs_to_its_caller(service, key):
    raw, other = Raw(service, key, LEGACY).initialize(), Raw(service, service.key(), LEGACY)
    session = {"mcp-session-id": raw.headers["mcp-session-id"]}
    assert raw.result("ping") == {}
    assert raw.ask("ping", headers={"mcp-session-id": "unknown"}).status_code == 404
    assert other.ask("ping", headers=session).status_code == 404
    assert other.send("DELETE", headers=other.headers | session).status_code == 404
    assert [raw.send(method).status_code for method in ("GET", "DELETE", "DELETE")] == [405, 200, 404]
    assert raw.ask("ping").status_code == 404


def test_a_cancellation_counts_only_in_its_own_session(service, key):
    raw, other = (Raw(service, key, LEGACY).initialize() for _ in range(2))
    sent = message("tools/call", NAP, LEGACY, {"callwarden/run_id": "session"})
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": sent["id"]}}
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(raw.post, sent)
        eventually(lambda: statuses(service, "session"))
        assert other.post(cancel).status_code == 202
        assert (told(other.call("nap", {"seconds": 0.2})), reply.done()) == ("awake", False)
        raw.post(cancel)
        assert "cancelled" in reply.result(10).json()["error"]["message"]
    eventually(lambda: "cancelled" in statuses(service, "session"))


@pytest.mark.parametrize("version", [MODERN, LEGACY])
@pytest.mark.parametrize("meta", [{}, {"progressToken": 1}], ids=["waiting", "streaming"])
def test_a_client_that_goes_away_stops_the_tool(service, key, version, meta):
    raw, run = Raw(service, key, version), f"gone-{version}-{len(meta)}"
    raw.call("nap", {"seconds": 0})
    headers = raw.headers | {"mcp-method": "tools/call", "mcp-name": "nap", "callwarden-run-id": run}
    sent = message("tools/call", NAP, version, meta)
    try:
        with httpx.stream("POST", raw.url, json=sent, headers=headers, timeout=5 if meta else 0.5) as reply:
            assert b"notifications/progress" in next(reply.iter_bytes())
    except httpx.ReadTimeout:
        assert not meta
    eventually(lambda: "cancelled" in statuses(service, run), 10)


def test_overload_and_shutdown(start):
    settings = "shutdown_seconds: 3\nconcurrency: {running: 2, queued_per_tenant: 0}"
    service = start(TOOLS | {"callwarden.yaml": settings})
    raw = Raw(service, service.key())
    raw.call("nap", {"seconds": 0})
    with ThreadPoolExecutor() as threads:
        short, long = (
            threads.submit(
                raw.ask, "tools/call", NAP | {"arguments": {"seconds": s}}, {"callwarden/run_id": run}
            )
            for s, run in ((2, "short"), (25, "long"))
        )
        eventually(lambda: statuses(service, "short") and statuses(service, "long"))
        error = told(raw.call("add", {"a": 1}))["error"]
        assert (error["code"], error["retryable"]) == ("overloaded", True)
        service.process.send_signal(signal.SIGTERM)
        eventually(lambda: raw.ask("tools/list").status_code == 503)
        assert told(short.result().json()["result"]) == "awake"
        assert "cancelled" in long.result().json()["error"]["message"]
    assert service.process.wait(15) == 0
    assert "cancelled" in statuses(service, "long")


def test_mutual_tls_holds_for_mcp_too(start, tmp_path):
    server, ours = (certificate(tmp_path, name) for name in ("server", "client"))
    tls = {"certificate": str(server[0]), "key": str(server[1]), "client_ca": str(ours[0])}
    service = start({"callwarden.yaml": json.dumps({"tls": tls})})
    headers, url = Raw(service, service.key(), LEGACY).headers, f"https://{service.http}/mcp"
    context, ping = ssl.create_default_context(cafile=server[0]), message("ping", version=LEGACY)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    assert httpx.post(url, json=ping, headers=headers, verify=context).status_code == 403
    context.load_cert_chain(*ours)
    assert httpx.post(url, json=ping, headers=headers, verify=context).status_code == 200


def through_bridge(service, key, lines, *options):
    """The replies to `lines`. The input stays open until there is one for each."""
    given = bridge(service, key, *options)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([given["command"], *given["args"]], env=given["env"], **pipes) as process:
        for line in lines:
            process.stdin.write((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\r\n")
            process.stdin.flush()
            yield json.loads(process.stdout.readline())
    assert process.returncode == 0


def test_the_bridge_outlives_bad_lines_and_stops_tools_when_its_input_ends(service):
    key = service.key(delegate=True)
    large = message("tools/call", {"name": "add", "arguments": {"a": "x" * 5_000_000}})
    lines = [b"{", b"[]", large, b"\xef\xbb\xbf" + json.dumps(message("tools/list")).encode()]
    lines += [
        message("tools/call", {"name": "whoami"}),
        message("tools/call", NAP, meta={"progressToken": "p"}),
    ]
    options = ("--tools", "search", "--end-user", "kim", "--run-id", "bridged")
    broken, batch, refused, listed, called, progress = through_bridge(service, key, lines, *options)
    assert (broken["error"]["code"], batch["error"]["code"]) == (-32700, -32600)
    assert (refused["id"], "Send less" in refused["error"]["message"]) == (large["id"], True)
    assert listed["result"]["tools"][0]["name"] == "find_tools"
    assert told(called["result"])["end_user"] == "kim"
    assert progress["params"]["progressToken"] == "p"
    eventually(lambda: "cancelled" in statuses(service, "bridged"), 10)


def test_the_bridge_carries_a_large_resource(service, raw, key):
    _, link = raw.call("save", {"media_type": "application/pdf", "size": 6_000_000})["content"]
    [reply] = through_bridge(service, key, [message("resources/read", {"uri": link["uri"]})])
    assert reply["result"]["contents"][0]["blob"] == "/" * 8_000_000


def test_the_bridge_says_what_is_wrong_with_its_key(service):
    [reply] = through_bridge(service, "wrong", [message("tools/list")])
    assert "CALLWARDEN_API_KEY" in reply["error"]["message"]
    assert "CALLWARDEN_API_KEY" in cli("mcp", env={"CALLWARDEN_API_KEY": ""}).stderr
