"""Servers and clients that break off, or that bend HTTP."""

import gzip
import socket
import socketserver
import struct
import threading
import time
import zlib

import pytest

from tests.egress.conftest import SETTINGS

FILES = {}
TOOLS = """
    import aiohttp, requests
    from callwarden_sandbox import tool

    SITES = ["127.0.0.1:$raw", "127.0.0.1:$plain"]

    def run(code):
        names = {"RAW": "http://127.0.0.1:$raw/", "PLAIN": "http://127.0.0.1:$plain/"}
        exec("import aiohttp, asyncio, os, requests, socket, subprocess, time\\n" + code, names)
        return names.get("out")

    @tool(risk="low", egress=SITES, repeatable=True, limits={"wall_seconds": 20})
    def write(code: str): return run(code)

    @tool(risk="low", egress=SITES, secrets=["maps"], repeatable=True)
    def trusted(code: str): return run(code)

    @tool(risk="low", egress=SITES, repeatable=True, limits={"requests": 1})
    def once(code: str): return run(code)

    @tool(risk="read", egress=SITES, secrets=["basic"], cache_seconds=600)
    def cached(code: str): return run(code)

    @tool(risk="high", egress=SITES)
    def ruled(code: str): return 1

    @ruled.rule
    def runs_it(code: str): run(code)
"""
CONNECT = "def connect(): return socket.create_connection(('127.0.0.1', int(os.environ['HTTP_PROXY'].split(':')[2])))\n"
OK, RESET = b"HTTP/1.1 200 OK\r\nConnection: close\r\n", None
TEXT = b"".join(b"%d,row\n" % n for n in range(100_000))
ZIPPED = gzip.compress(TEXT)
PAUSE = object()


class Script(socketserver.StreamRequestHandler):
    """Reads a request's head, and sends the server's `parts`."""

    def handle(self):
        while self.rfile.readline().strip():
            pass
        for part in self.server.parts:
            if part is RESET:
                time.sleep(0.2)
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.rfile.close()
                self.connection.close()
            elif part is PAUSE:
                time.sleep(0.2)
            else:
                self.wfile.write(part)


@pytest.fixture(scope="module")
def raw(world):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Script) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        tools = world.filled(TOOLS).replace("$raw", str(server.server_address[1]))
        assert world.service.edit({"tools/code.py": tools})["problems"] == []
        yield server
        server.shutdown()


@pytest.fixture
def run(w, raw):
    def run(tool, code, *parts):
        raw.parts = parts
        return w.client.call(tool, {"code": code})

    return run


def sized(body, head=b""):
    return OK + head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


CUT = {
    "length": [OK + b"Content-Length: 100\r\n\r\nhalf"],
    "chunks": [OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"],
    "bad chunk": [OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\nzz\r\n"],
    "bad chunk later": [OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", PAUSE, b"zz\r\n"],
    "two lengths": [OK + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n0\r\n\r\n"],
    "reset": [OK + b"\r\nhalf", RESET],
    "gzip until the close": [OK + b"Content-Encoding: gzip\r\n\r\n" + ZIPPED[:50_000]],
    "gzip with a length": [sized(ZIPPED[:50_000], b"Content-Encoding: gzip\r\n")],
    "not gzip": [sized(b"plain text", b"Content-Encoding: gzip\r\n")],
}


@pytest.mark.parametrize("how", CUT)
def test_an_answer_that_was_cut_off_never_looks_whole(w, run, how):
    result = run("trusted", "r = requests.get(RAW); r.raise_for_status(); out = len(r.content)", *CUT[how])
    assert result.status == "failed", result.output
    assert result.error.code in ("connection_lost", "unreadable_response")
    assert [each["verdict"] for each in w.attempts(result)] == [result.error.code]


def test_nor_to_a_client_that_reads_until_the_close(run):
    code = "out = subprocess.run(['curl', '-s', '--http1.0', RAW]).returncode"
    assert run("write", code, *CUT["chunks"]).output != 0


def test_a_write_whose_answer_was_cut_off_is_unknown(run):
    result = run("write", "requests.post(RAW)", *CUT["length"])
    assert (result.status, result.error.code) == ("unknown", "connection_lost")


@pytest.mark.parametrize(
    ("method", "answer", "expected"),
    [
        ("GET", b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + sized(b"abc"), [200, 3]),
        ("GET", b"HTTP/1.1 204 No Content\r\nConnection: close\r\nContent-Encoding: gzip\r\n\r\n", [204, 0]),
        ("GET", b"HTTP/1.0 304 Same\r\nContent-Encoding: gzip\r\nContent-Length: 9\r\n\r\n", [304, 0]),
        ("HEAD", OK + b"Content-Encoding: gzip\r\nContent-Length: 9\r\n\r\n", [200, 0]),
        ("GET", b"HTTP/1.0 200\r\n\r\n" + TEXT, [200, len(TEXT)]),
        ("GET", sized(ZIPPED * 2, b"Content-Encoding: GZIP\r\n"), [200, 2 * len(TEXT)]),
        ("GET", sized(ZIPPED + b"\0\0", b"Content-Encoding: gzip\r\n"), [200, len(TEXT)]),
        ("GET", sized(zlib.compress(TEXT), b"Content-Encoding: deflate\r\n"), [200, len(TEXT)]),
        ("GET", sized(zlib.compress(TEXT, wbits=-15), b"Content-Encoding: deflate\r\n"), [200, len(TEXT)]),
        ("GET", sized(b"abc", b"X-A: padded \t\r\nX-B:\r\nX-C: one\r\n two\r\n"), [200, 3]),
        ("GET", b"HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\nConnection: upgrade\r\n\r\n", [502, None]),
        ("GET", sized(b"abc", b"X-A: a\x0bb\r\n"), [502, None]),
        ("GET", b"SSH-2.0-x\r\n", [502, None]),
    ],
    ids=range(13),
)
def test_unusual_answers(run, method, answer, expected):
    code = f"r = requests.request({method!r}, RAW); out = [r.status_code, len(r.content) if r.ok else None]"
    result = run("trusted", code, answer)
    assert result.output == expected, result.error


def test_a_small_answer_that_unpacks_to_a_huge_one_is_stopped(run):
    answer = sized(gzip.compress(bytes(10_000_000)) * 100, b"Content-Encoding: gzip\r\n")
    code = "for _ in requests.get(RAW, stream=True).iter_content(1 << 20): pass"
    assert run("trusted", code, answer).error.code == "egress_limit"


def test_header_bytes_are_never_changed(w, run):
    answer = sized(b"", b"X-Name: caf\xe9\r\n")
    assert run("trusted", "out = [requests.get(RAW).headers['x-name']]", answer).output == ["café"]
    code = "out = [requests.get(PLAIN, headers={'x-name': 'café'.encode(e)}).status_code for e in ('utf8', 'latin1')]"
    result = run("write", code)
    assert (result.output, "UTF-8" in result.stderr) == ([200, 403], True)
    assert [each.headers["x-name"].encode("latin1") for each in w.plain.asked] == ["café".encode()]


def test_a_server_that_hangs_up_during_an_upload(run):
    code = f"""{CONNECT}c = connect()
c.sendall(f'POST {{RAW}} HTTP/1.1\\r\\nHost: x\\r\\nContent-Length: 100\\r\\n\\r\\nhalf'.encode())
out = c.recv(12).decode()"""
    for parts in ([], [RESET]):
        result = run("write", code, *parts)
        assert result.output == "HTTP/1.1 502", result.error


def test_a_client_that_hangs_up_during_an_upload(w, run):
    code = f"""{CONNECT}c = connect()
c.sendall(f'POST {{PLAIN}} HTTP/1.1\\r\\nHost: x\\r\\nContent-Length: 100\\r\\n\\r\\nhalf'.encode())
time.sleep(0.2); c.close(); time.sleep(0.2)
out = requests.get(PLAIN).status_code"""
    result = run("write", code)
    assert result.output == 200, result.error
    assert [each["verdict"] for each in w.attempts(result)] == ["connection_lost", "allowed"]


def test_an_answer_that_comes_before_the_upload_ends_is_passed_on(run):
    code = "out = requests.post(RAW, data=bytes(20_000_000)).status_code"
    answer = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    assert run("write", code, answer, RESET).output == 413


def test_idle_connections_make_way_for_those_that_wait(run):
    code = """
async def main():
    kept = aiohttp.TCPConnector(keepalive_timeout=60)
    async with aiohttp.ClientSession(trust_env=True, connector=kept) as session:
        async def get():
            async with session.post(PLAIN) as reply:
                return (await reply.json())['method']
        return await asyncio.gather(*(get() for _ in range(100)))
out = asyncio.run(main())"""
    assert run("write", code).output == ["POST"] * 100
    code = "kept = [requests.Session() for _ in range(70)]; out = [each.get(PLAIN).ok for each in kept]"
    assert run("write", code).output == [True] * 70


def test_the_last_connection_that_the_limit_allows_is_served(run):
    assert run("once", f"{CONNECT}connect().close(); out = requests.get(PLAIN).status_code").output == 200


def test_a_malformed_request_is_not_quoted_in_the_audit(w, run):
    code = f"{CONNECT}c = connect(); c.sendall(b'GET /?token=' + b'abc' * 2 + b' x HTTP/1.1\\r\\n\\r\\n'); c.recv(1)"
    [attempt] = w.attempts(run("write", code))
    assert "abcabc" not in attempt["reason"]


def test_what_a_business_rule_tried_is_audited_however_the_call_ends(w, run):
    for result, status in (
        (run("ruled", "requests.get(PLAIN).raise_for_status()"), "failed"),
        (run("ruled", "requests.get(PLAIN)"), "pending_approval"),
        (w.client.check("ruled", {"code": "requests.get(PLAIN + 'a')"}), "pending_approval"),
    ):
        assert result.status == status
        assert [each["verdict"] for each in w.attempts(result)] == ["denied"]


def test_the_cache_keeps_nothing_that_was_made_during_an_outage(run):
    code = "out = requests.get(RAW).status_code"
    assert [run("cached", code, *parts).output for parts in ([], [sized(b"")], [])] == [502, 200, 200]


def test_the_cache_follows_the_tenants_bounds_and_secrets(w, run):
    code = "out = requests.get(PLAIN).status_code"
    assert [run("cached", code).output for _ in range(2)] == [200, 200]
    assert len(w.plain.asked) == 1
    try:
        w.service.edit({"callwarden.yaml": w.filled(SETTINGS).replace("user: svc", "user: another")})
        assert (run("cached", code).output, len(w.plain.asked)) == (200, 2)
        w.service.edit({"callwarden.yaml": w.filled(SETTINGS) + "  acme: [elsewhere.test]\n"})
        assert run("cached", code).output == 403
    finally:
        w.service.edit({"callwarden.yaml": w.filled(SETTINGS)})
