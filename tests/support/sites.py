"""Loopback web servers, with or without TLS, that remember what they were asked."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from callwarden_sandbox.egress.certificates import Certificates

COMPANY = Certificates()
"""Stands for a company's own authority. It has nothing to do with the one that a service makes."""
HANG_UP = object()


class Asked(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return self.target.partition("?")[0]


def echo(asked):
    return 200, {**asked._asdict(), "body": asked.body.decode(errors="replace")}


class Site:
    """`answers[path](asked)` gives HANG_UP, or (status, JSON value or bytes or an iterator of bytes[, headers])."""

    def __init__(self, port):
        self.port, self.asked, self.answers = port, [], {}
        self.url = f"http://127.0.0.1:{port}"

    def on(self, path, *answer):
        self.answers[path] = (
            answer[0] if callable(answer[0]) else lambda _: answer if answer[1:] else answer[0]
        )

    def reset(self):
        self.asked.clear()
        self.answers.clear()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def answer(self):
        site, headers = self.server.site, {name.lower(): value for name, value in self.headers.items()}
        site.asked.append(asked := Asked(self.command, self.path, headers, self.body()))
        answer = site.answers.get(asked.path, echo)(asked)
        if answer is HANG_UP:
            self.close_connection = True
            return
        status, value, *more = answer
        streamed = hasattr(value, "__next__")
        body = value if streamed or isinstance(value, bytes) else json.dumps(value).encode()
        length = {"Transfer-Encoding": "chunked"} if streamed else {"Content-Length": len(body)}
        self.send_response(status)
        for name, text in {"Content-Type": "application/json", **length, **dict(*more)}.items():
            self.send_header(name, text)
        self.end_headers()
        if streamed:
            for part in body:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        if self.command != "HEAD":
            self.wfile.write(b"0\r\n\r\n" if streamed else body)

    def body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while (part := self.rfile.read(int(self.rfile.readline() or b"0", 16) + 2)[:-2]) != b"":
            body += part
        return body

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_TRACE = answer

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass  # Clients hang up on purpose.


@contextlib.contextmanager
def site(certified_as=None, by=COMPANY):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        if certified_as:
            server.socket = by.context(certified_as).wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        server.site = Site(server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.site
        server.shutdown()
