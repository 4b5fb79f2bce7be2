"""An OIDC issuer on a loopback port."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec


@contextlib.contextmanager
def http_server(answer):
    """Serves `answer(path, body) -> (status, JSON value or bytes)`, and gives the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, value = answer(self.path, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            body = value if isinstance(value, bytes) else json.dumps(value).encode()
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class Issuer:
    def __init__(self):
        self.url, self.keys, self.fetches = "", {}, 0
        self.rotate("first")

    def rotate(self, key_id):
        self.key_id, self.keys[key_id] = key_id, ec.generate_private_key(ec.SECP256R1())

    def answer(self, path, _):
        if path == "/.well-known/openid-configuration":
            return 200, {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        self.fetches += 1
        to_jwk = jwt.algorithms.ECAlgorithm.to_jwk
        return 200, {
            "keys": [
                to_jwk(key.public_key(), as_dict=True) | {"kid": name} for name, key in self.keys.items()
            ]
        }

    def claims(self, **changes):
        usual = {"iss": self.url, "aud": "callwarden", "sub": "bot", "tenant": "acme", "roles": ["agent"]}
        return {
            name: value
            for name, value in (usual | {"exp": time.time() + 600} | changes).items()
            if value is not None
        }

    def token(self, **changes):
        return jwt.encode(self.claims(**changes), self.keys[self.key_id], "ES256", {"kid": self.key_id})


@contextlib.contextmanager
def issuing():
    issuer = Issuer()
    with http_server(issuer.answer) as issuer.url:
        yield issuer
