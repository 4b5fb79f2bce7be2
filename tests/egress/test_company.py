"""A company's own proxy, as a loopback server that tunnels only to the test's site."""

import base64
import contextlib
import json
import socket
import socketserver
import threading

import pytest

from tests.support.service import cli, write
from tests.support.sites import COMPANY, site

LOGIN = "Basic " + base64.b64encode(b"svc:proxy-password").decode()


@contextlib.contextmanager
def company_proxy(secure, plain):
    seen = []

    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            head = self.request.recv(65536)
            seen.append((" ".join(head.decode().split()[:2]), LOGIN in head.decode()))
            if b"blocked.test" in head:
                return self.request.sendall(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
            tunnel = head.startswith(b"CONNECT")
            with socket.create_connection(("127.0.0.1", (secure if tunnel else plain).port)) as server:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n") if tunnel else server.sendall(head)
                threading.Thread(target=copy, args=(server, self.request), daemon=True).start()
                return copy(self.request, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", seen
        server.shutdown()


def test_requests_leave_through_the_company_proxy_and_trust_its_authority(start):
    with site("api.test") as secure, site() as plain, company_proxy(secure, plain) as (url, seen):
        proxy = {"url": url, "user": "svc", "password": {"env": "PROXY_PASSWORD"}, "resolves": True}
        urls = {
            "secure": "https://api.test/a",
            "plain": "http://api.test/b",
            "blocked": "https://blocked.test/",
        }
        tools = [{"name": name, "risk": "read", "http": {"url": each}} for name, each in urls.items()]
        files = {
            "callwarden.yaml": json.dumps({"network": {"proxy": proxy, "ca_bundle": "company.pem"}}),
            "company.pem": COMPANY.authority.decode(),
            "tools/web.yaml": json.dumps({"tools": tools}),
        }
        service = start(files, {"PROXY_PASSWORD": "proxy-password"})
        results = [service.client().call(name) for name in urls]
    assert results[0].output["target"] == "/a"
    assert "proxy-authorization" not in results[0].output["headers"]
    assert results[1].status == "ok"
    assert "proxy answered HTTP 403" in results[2].error.message
    assert seen == [
        ("CONNECT api.test:443", True),
        ("GET http://api.test/b", True),
        ("CONNECT blocked.test:443", True),
    ]
    assert LOGIN not in repr([results, service.audit()])


@pytest.mark.parametrize(
    ("settings", "tool", "message"),
    [
        ("secrets: {k: {env: K, hosts: a.test}}", "", "tenants or shared"),
        ("secrets: {k: {env: K, hosts: '*.com', shared: true}}", "", "anybody's host"),
        ("secrets: {k: {env: UNSET_KEY, hosts: a.test, shared: true}}", "", "UNSET_KEY cannot be read"),
        ("secrets: {k: {file: tools/key.txt, hosts: a.test, shared: true}}", "", "every tool can read"),
        ("secrets: {key: {env: K, hosts: a.test, shared: true}}", "secrets: [kee]", "Did you mean 'key'"),
        ("secrets: {key: {env: K, hosts: a.test, shared: true}}", "secrets: [key]", "give the tool egress"),
        ("", "egress: ['a b']", "t.yaml:1: tools.egress: 'a b' is not a host"),
        ("channels: {c: {webhook: 'https://a.test', shared: true, use: agents}}", "", "signing_secret"),
        ("channels: {c: {slack: 'https://a.test', use: agents}}", "", "tenants or shared"),
        (
            "channels: {c: {slack: {env: UNSET_URL}, shared: true, use: agents}}",
            "",
            "UNSET_URL cannot be read",
        ),
    ],
)
def test_mistakes_are_named_at_load(tmp_path, settings, tool, message):
    files = {
        "callwarden.yaml": settings,
        "tools/t.yaml": f"tools: [{{name: t, risk: read, command: [wc], {tool}}}]",
    }
    write(tmp_path, files | {"tools/key.txt": "0123456789"})
    done = cli("doctor", "-w", tmp_path, env={"K": "0123456789"})
    assert done.returncode == 1
    assert message in done.stdout + done.stderr
