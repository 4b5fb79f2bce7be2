"""Tool code in a real jail, with ordinary clients, against loopback sites."""

import gzip
import json
import threading
import time

import psutil
import pytest

from tests.support.service import eventually
from tests.support.sites import HANG_UP

FILES = {
    "tools/code.py": """
        import aiohttp, httpx, requests
        from callwarden_sandbox import tool

        SITES = ["127.0.0.1:$plain", {"host": "*.shop.test:$api", "private": True},
                 {"host": "*.shop.test:$other", "private": True}, {"host": "api.shop.test:$untrusted", "private": True},
                 "inside.test:$plain"]

        def run(code):
            names = {}
            exec("import aiohttp, asyncio, httpx, requests, socket, ssl, subprocess, urllib.request\\n" + code, names)
            return names.get("out")

        @tool(risk="read", egress=SITES)
        def read(code: str): return run(code)

        @tool(risk="low", egress=SITES, repeatable=True)
        def write(code: str): return run(code)

        @tool(risk="low", egress=SITES, secrets=["shop", "maps"], repeatable=True)
        def trusted(code: str): return run(code)

        @tool(risk="low", egress=["127.0.0.1:$plain"], secrets=["basic"], repeatable=True)
        def basic(code: str): return run(code)

        @tool(risk="low", repeatable=True,
              egress=[{"host": "127.0.0.1:$plain", "methods": ["get", "post"], "paths": ["/v1/*"]}])
        def narrow(code: str): return run(code)

        @tool(risk="low", egress=SITES, limits={"requests": 5, "egress_mb": 1, "wall_seconds": 3}, repeatable=True)
        def small(code: str): return run(code)

        @tool(risk="read")
        def neighbour(code: str): return run(code)

        @tool(risk="read", egress=SITES)
        def early(code: str): return 1

        @early.rule
        def runs_it(code: str): run(code)
    """,
    "tools/alone.py": """
        import urllib.request
        from callwarden_sandbox import tool

        @tool(risk="read")
        def alone(url: str):
            return urllib.request.urlopen(url).read().decode()
    """,
    "tools/commands.yaml": """
        tools:
          - name: curl
            risk: read
            egress: [{host: "api.shop.test:$api", private: true}]
            secrets: [shop]
            command: [curl, -sS, "https://api.shop.test:$api/curl"]
          - {name: curl_ungranted, risk: read, command: [curl, -fsS, "http://127.0.0.1:$stranger/"]}
    """,
    "rego/egress.rego": """
        package callwarden.rules

        read_egress contains {"host": "127.0.0.1:$plain", "methods": ["POST"], "paths": ["/search"]}

        egress_only contains ["127.0.0.1:$plain/intern/*"] if "intern" in input.caller.roles

        egress_only contains ["not a host"] if "confused" in input.caller.roles
    """,
}
PLAIN, API = "http://127.0.0.1:$plain", "https://api.shop.test:$api"
CLIENTS = {
    "requests": "out = requests.post(URL, data=b'hello').json()",
    "httpx": "out = httpx.post(URL, content=b'hello').json()",
    "urllib": "import json; out = json.load(urllib.request.urlopen(URL, b'hello'))",
    "curl": "import json; out = json.loads(subprocess.check_output(['curl', '-sS', '-d', 'hello', URL]))",
    "aiohttp": """
async def main():
    async with aiohttp.ClientSession(trust_env=True) as session, session.post(URL, data=b'hello') as reply:
        return await reply.json()
out = asyncio.run(main())""",
}
RAW = """
import os
def connect():
    return socket.create_connection(("127.0.0.1", int(os.environ["HTTP_PROXY"].rpartition(":")[2])))
def tunnel(authority):
    raw = connect()
    raw.sendall(f"CONNECT {authority} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n".encode())
    assert b" 200 " in raw.recv(1000)
    return raw
def first_line(connection, request):
    connection.sendall(request.encode())
    return connection.makefile("rb").readline().decode()
"""


def run(w, tool, code, client=None):
    return (client or w.client).call(tool, {"code": w.filled(code)})


def reply_to(w, tool, method, url, client=None, headers=None):
    code = f"r = requests.request({method!r}, {url!r}, headers={headers!r}); out = [r.status_code, r.text]"
    result = run(w, tool, code, client)
    assert result.status == "ok", result.error
    return result.output


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("url", [PLAIN, API])
def test_ordinary_clients_work_unchanged(w, client, url):
    result = run(w, "write", f"URL = '{url}/a%2Fb?q=1+2'\n{CLIENTS[client]}")
    assert result.status == "ok", result.error
    assert (result.output["method"], result.output["target"], result.output["body"]) == (
        "POST",
        "/a%2Fb?q=1+2",
        "hello",
    )
    assert result.output["headers"]["host"] == w.filled(url).partition("//")[2]
    assert not any(name.startswith("proxy-") for name in result.output["headers"])
    [attempt] = w.attempts(result)
    assert (
        attempt.items() >= {"method": "POST", "path": "/a%2Fb", "verdict": "allowed", "status": 200}.items()
    )
    assert attempt["address"] == "127.0.0.1"


def test_one_connection_serves_many_requests_and_streams_both_ways(w):
    w.api.on("/big", lambda _: (200, iter([b"x" * 100_000] * 50)))
    code = f"""
s = requests.Session()
out = [len(s.get('{API}/big').content), s.head('{API}/').status_code,
       len(s.put('{API}/', data=(b'y' * 1000 for _ in range(3000))).json()['body']),
       len(subprocess.check_output(['curl', '-sS', '-T-', '{API}/up'], input=b'z' * 2_000_000)) > 2e6]
"""
    assert run(w, "write", code).output == [5_000_000, 200, 3_000_000, True]


def test_an_event_stream_is_not_held_back(w):
    first_was_read = threading.Event()

    def events(_):
        yield b"data: 1\n\n"
        first_was_read.wait(10)
        yield b"data: %d\n\n" % (1 + first_was_read.is_set())

    w.api.on("/events", lambda asked: (200, events(asked)))
    w.plain.on("/read", lambda _: (first_was_read.set(), (200, None))[1])
    code = f"""
with httpx.stream('GET', '{API}/events') as reply:
    out = [(line, httpx.get('{PLAIN}/read'))[0] for line in reply.iter_lines() if line]
"""
    assert run(w, "trusted", code).output == ["data: 1", "data: 2"]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_denial_names_the_missing_grant(w, scheme):
    result = run(w, "read", f"requests.get('{scheme}://127.0.0.1:$stranger/').raise_for_status()")
    assert (result.status, result.error.code) == ("failed", "egress_denied")
    assert w.filled("add '127.0.0.1:$stranger' to its egress") in result.error.faults[0].message
    assert [each["verdict"] for each in w.attempts(result)] == ["denied"]
    assert w.stranger.asked == []


def test_the_author_hears_of_a_denial_that_the_code_swallowed(w):
    result = run(w, "read", "out = requests.get('http://127.0.0.1:$stranger/').status_code")
    assert result.output == 403
    assert "to its egress" in result.stderr


def test_a_tool_without_grants_reaches_nothing_and_is_told_why(w):
    for result in (
        w.client.call("alone", {"url": w.stranger.url}),
        w.client.call("curl_ungranted"),
        run(w, "neighbour", "requests.get('http://127.0.0.1:$stranger/').raise_for_status()"),
    ):
        assert result.error.code == "egress_denied"
        assert w.filled("add '127.0.0.1:$stranger'") in result.error.message
        assert [(each["port"], each["verdict"]) for each in w.attempts(result)] == [
            (w.stranger.port, "denied")
        ]
    assert w.stranger.asked == []


@pytest.mark.parametrize(
    "code",
    [
        "socket.socket().connect(('127.0.0.1', $plain))",
        "socket.create_connection(('api.shop.test', $api))",
        f"URL = '{API}'\n" + CLIENTS["aiohttp"].replace("trust_env=True", ""),
        f"URL = '{PLAIN}'\n" + CLIENTS["aiohttp"].replace("trust_env=True", ""),
    ],
)
def test_going_around_the_proxy_fails_with_a_hint(w, code):
    result = run(w, "write", code)
    assert result.status == "failed"
    assert "HTTPS_PROXY" in result.error.message
    assert w.plain.asked == w.api.asked == []


def test_every_redirect_is_judged(w):
    w.plain.on("/away", 302, b"", {"Location": w.stranger.url})
    result = run(w, "read", f"out = requests.get('{PLAIN}/away').status_code")
    assert result.output == 403
    assert [each["verdict"] for each in w.attempts(result)] == ["allowed", "denied"]
    assert w.stranger.asked == []


def test_a_name_with_a_private_address_needs_its_own_word(w):
    status, text = reply_to(w, "read", "GET", "http://inside.test:$plain/")
    assert status == 403
    assert "private: true" in text
    assert "127.0.0.1" not in text
    assert w.plain.asked == []


@pytest.mark.parametrize(
    ("tool", "method", "url", "headers", "status"),
    [
        ("read", "GET", f"{API}/x", {}, 200),
        ("read", "HEAD", f"{API}/x", {}, 200),
        ("read", "POST", f"{API}/x", {}, 403),
        ("read", "DELETE", f"{PLAIN}/search", {}, 403),
        ("read", "POST", f"{PLAIN}/search", {}, 200),
        ("read", "GET", f"{API}/x", {"X-HTTP-Method-Override": "delete"}, 403),
        ("read", "GET", f"{API}/x", {"X_HTTP_Method_Override": "DELETE"}, 403),
        ("read", "GET", f"{API}/x?_method=DELETE", {}, 403),
        ("narrow", "POST", f"{PLAIN}/v1/a/b?next=/../admin", {}, 200),
        ("narrow", "PUT", f"{PLAIN}/v1/a", {}, 403),
        ("narrow", "GET", f"{PLAIN}/v2/a", {}, 403),
        ("narrow", "GET", f"{PLAIN}/v1/..%2fadmin", {}, 403),
        ("narrow", "GET", f"{PLAIN}/v1/a", {"X-Original-URL": "/admin"}, 403),
        ("write", "GET", f"{API}/x", {"Host": "other.shop.test:$api"}, 403),
        ("write", "GET", f"{API}/x", {"Connection": "Upgrade", "Upgrade": "websocket"}, 403),
    ],
)
def test_methods_and_paths(w, tool, method, url, headers, status):
    assert reply_to(w, tool, method, url, headers=headers)[0] == status
    assert len(w.plain.asked + w.api.asked) == (status == 200)


def test_policy_and_the_tenant_narrow_a_grant(w):
    for client, path, owner in (
        (w.service.client(roles=["agent", "intern"]), "intern", "Policy"),
        (w.service.client("narrow"), "public", "tenant"),
    ):
        assert reply_to(w, "read", "GET", f"{PLAIN}/{path}/a", client)[0] == 200
        status, text = reply_to(w, "read", "GET", f"{PLAIN}/secret", client)
        assert (status, owner in text) == (403, True)
        assert run(w, "read", f"requests.get('{API}')", client).error.code == "egress_denied"
    assert [each.path for each in w.plain.asked + w.api.asked] == ["/intern/a", "/public/a"]


def test_a_bound_that_cannot_be_read_refuses_the_call(w):
    result = run(w, "read", f"requests.get('{PLAIN}')", w.service.client(roles=["agent", "confused"]))
    assert result.error.code == "policy_error"
    assert w.plain.asked == []


def test_business_rules_have_no_network(w):
    result = run(w, "early", f"requests.get('{PLAIN}').raise_for_status()")
    assert result.error.code == "egress_denied"
    assert "before policy" in result.error.message
    assert w.plain.asked == []


def test_the_service_itself_is_never_reachable(w):
    grants = [
        f"{host}:{own.rpartition(':')[2]}"
        for own in (w.service.http, w.service.grpc)
        for host in ("127.0.0.1", "localhost")
    ]
    tools = [
        {
            "name": f"own{n}",
            "risk": "read",
            "egress": [grant],
            "command": ["curl", "-f", f"http://{grant}/healthz"],
        }
        for n, grant in enumerate(grants)
    ]
    w.service.edit({"tools/own.yaml": json.dumps({"tools": tools})})
    for each in tools:
        assert "Callwarden itself" in w.client.call(each["name"]).error.message


@pytest.mark.parametrize("url", ["https://api.shop.test:$untrusted", "https://api.shop.test:$other"])
def test_the_real_server_is_verified_whatever_the_tool_says(w, url):
    result = run(w, "trusted", f"requests.get('{url}', verify=False).raise_for_status()")
    assert result.error.code == "tls_failed"
    assert w.untrusted.asked == w.other.asked == []


def test_a_tunnel_must_be_what_it_says(w):
    fronted = (
        "ssl._create_unverified_context()"
        ".wrap_socket(tunnel('api.shop.test:$api'), server_hostname='other.shop.test')"
    )
    result = run(w, "write", RAW + fronted)
    assert "TLS handshake names 'other.shop.test'" in result.error.message
    for request in (
        "SSH-2.0-x\r\n\r\n",
        "CONNECT 127.0.0.1:$stranger HTTP/1.1\r\nHost: x\r\n\r\n",
        "GET http://127.0.0.1:$stranger/ HTTP/1.1\r\nHost: 127.0.0.1:$plain\r\n\r\n",
    ):
        assert (
            " 403 "
            in run(w, "write", f"{RAW}out = first_line(tunnel('127.0.0.1:$plain'), {request!r})").output
        )
    assert w.plain.asked == w.api.asked == w.stranger.asked == []
    plain_inside = (
        "out = first_line(tunnel('127.0.0.1:$plain'), "
        "'GET /in HTTP/1.1\\r\\nHost: 127.0.0.1:$plain\\r\\n\\r\\n')"
    )
    assert " 200 " in run(w, "write", RAW + plain_inside).output


@pytest.mark.parametrize(
    "head",
    [
        "GET http://127.0.0.1:$plain@127.0.0.1:$stranger/ HTTP/1.1\r\nHost: x\r\n",
        "GET /relative HTTP/1.1\r\nHost: 127.0.0.1:$plain\r\n",
        "GET ftp://127.0.0.1:$plain/ HTTP/1.1\r\nHost: x\r\n",
        "GET http://0x7f.1:$plain/ HTTP/1.1\r\nHost: x\r\n",
        "POST http://127.0.0.1:$plain/ HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n",
        "GET http://127.0.0.1:$plain/ HTTP/1.1\r\nHost: x\r\nBig: " + "x" * 200_000,
    ],
    ids=range(6),
)
def test_malformed_requests_are_refused_and_recorded(w, head):
    result = run(w, "write", f"{RAW}c = connect(); out = first_line(c, {head + '\r\n'!r})")
    assert " 403 " in result.output
    assert [each["verdict"] for each in w.attempts(result)] == ["denied"]
    assert w.plain.asked == w.stranger.asked == []


def test_a_credential_goes_only_to_its_host_and_its_tools_and_tenant(w):
    code = f"[requests.get(url, headers={{'authorization': 'own'}}) for url in ('{API}', 'https://other.shop.test:$other')]"
    result = run(w, "trusted", code)
    run(w, "trusted", code, w.service.client("globex"))
    run(w, "write", code)
    sent = [each.headers["authorization"] for each in w.api.asked]
    assert sent == [f"Bearer {w.secrets['ACME_KEY']}", f"Bearer {w.secrets['GLOBEX_KEY']}", "own"]
    assert {each.headers["authorization"] for each in w.other.asked} == {"own"}
    assert [each.get("secrets") for each in w.attempts(result)] == [["shop"], None]
    outsider = w.service.client("initech")
    assert "trusted" not in [each.name for each in outsider.list_tools()]
    assert run(w, "trusted", code, outsider).error.code == "unknown_tool"


def test_credentials_in_the_query_and_by_basic_authentication(w):
    run(w, "trusted", f"requests.get('{PLAIN}/a?key=mine&q=1')")
    run(w, "basic", f"requests.get('{PLAIN}/a')")
    (w.service.root / "basic.txt").write_text("rotated-password")
    run(w, "basic", f"requests.get('{PLAIN}/a')")
    assert w.plain.asked[0].target == "/a?q=1&key=map%20key%265555555"
    assert [each.headers["authorization"] for each in w.plain.asked[1:]] == [
        "Basic c3ZjOmJhc2ljLXBhc3N3b3Jk",
        "Basic c3ZjOnJvdGF0ZWQtcGFzc3dvcmQ=",
    ]


def test_a_secret_that_cannot_be_read_stops_the_call(w):
    (w.service.root / "basic.txt").rename(w.service.root / "moved.txt")
    result = run(w, "basic", f"requests.get('{PLAIN}/a')")
    (w.service.root / "moved.txt").rename(w.service.root / "basic.txt")
    assert (result.status, result.error.code, w.plain.asked) == ("failed", "secret_unavailable", [])


def test_a_secret_never_comes_back(w):
    secret = w.secrets["ACME_KEY"].encode()
    w.api.on("/zipped", lambda _: (200, gzip.compress(b"<%s>" % secret), {"Content-Encoding": "gzip"}))
    w.api.on("/split", lambda _: (200, (time.sleep(0.005) or bytes([byte]) for byte in b"<%s>" % secret)))
    w.api.on("/header", 401, b"", {"WWW-Authenticate": f"<{secret.decode()}>"})
    w.api.on("/odd", 200, secret[::-1], {"Content-Encoding": "reversed"})
    code = f"""
import os
out = [requests.get('{API}/zipped').text, requests.get('{API}/split').text,
       requests.get('{API}/header').headers['www-authenticate'], requests.get('{API}/odd').status_code,
       requests.request('TRACE', '{API}').status_code, requests.get('{API}').text, requests.get('{PLAIN}').text,
       dict(os.environ)]
print(out)
"""
    result = run(w, "trusted", code)
    assert result.output[:5] == [f"<{'*' * len(secret)}>"] * 3 + [502, 403]
    by_curl = w.client.call("curl")
    assert by_curl.output["headers"]["authorization"] == f"Bearer {'*' * len(secret)}"
    assert (
        "c3Zj"
        not in run(w, "basic", f"out = requests.get('{PLAIN}').json()['headers']").output["authorization"][
            10:
        ]
    )
    seen = repr([result, by_curl, w.service.audit()]) + w.service.log
    assert not any(part in seen for part in ("0123456789", "5555555", "basic-password"))


@pytest.mark.parametrize(
    "code",
    [
        f"for _ in range(50): requests.get('{PLAIN}')",
        "for _ in range(50): requests.get('http://127.0.0.1:$stranger')",
        f"requests.get('{PLAIN}/endless')",
        f"requests.post('{PLAIN}', data=bytes(2_000_000))",
        f"{RAW}kept = [connect() for _ in range(50)]; import time; time.sleep(2)",
        "for _ in range(50):\n try: socket.getaddrinfo('a.test', 1)\n except OSError: pass",
    ],
    ids=["requests", "denials", "download", "upload", "connections", "lookups"],
)
def test_requests_bytes_and_connections_are_bounded(w, code):
    w.plain.on("/endless", lambda _: (200, iter([bytes(100_000)] * 200)))
    result = run(w, "small", code)
    assert (result.status, result.error.code) == ("unknown", "egress_limit")
    assert len(w.plain.asked) <= 5
    assert len(w.attempts(result)) <= 5


def test_a_grant_dies_with_its_call(w):
    answer = threading.Event()
    w.plain.on("/slow", lambda _: (answer.wait(20), (200, None))[1])

    def open_to_site():
        found = psutil.Process(w.service.process.pid).net_connections()
        return [each for each in found if each.raddr and each.raddr.port == w.plain.port]

    result = run(w, "small", f"requests.post('{PLAIN}/slow')")
    assert (result.status, result.error.code) == ("unknown", "time_limit")
    assert [each["verdict"] for each in w.attempts(result)] == ["interrupted"]
    eventually(lambda: not open_to_site(), 10)
    answer.set()


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_a_write_that_gets_no_answer_is_unknown_and_is_not_sent_again(w, method):
    w.plain.on("/drop", HANG_UP)
    result = run(
        w,
        "write",
        f"requests.get('{PLAIN}'); requests.request('{method}', '{PLAIN}/drop').raise_for_status()",
    )
    assert (result.status, result.error.code) == ("unknown", "connection_lost")
    assert [each.method for each in w.plain.asked] == ["GET", method]
