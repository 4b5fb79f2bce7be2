"""An OIDC issuer on a loopback port."""

import base64
import contextlib
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import ec


@contextlib.contextmanager
def http_server(answer, with_headers=False):
    """Serves `answer(path, body) -> (status, JSON value or bytes)`, and gives the URL. A 303 leads to the value."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, value = answer(self.path, sent, *[self.headers] * with_headers)
            body = value if isinstance(value, bytes) else json.dumps(value).encode()
            with contextlib.suppress(OSError):
                self.send_response(status)
                if status == 303:
                    self.send_header("Location", value)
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
        self.person, self.second_factor, self.client_secret = {}, {"amr": ["pwd", "mfa"]}, None
        """The claims of whoever signs in next, and those that are added when a new login is asked for."""
        self.sign_ins, self._codes = [], {}

    def rotate(self, key_id):
        self.key_id, self.keys[key_id] = key_id, ec.generate_private_key(ec.SECP256R1())

    def answer(self, path, body, headers):
        if path == "/.well-known/openid-configuration":
            endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token")}
            return 200, {"issuer": self.url, "jwks_uri": f"{self.url}/keys"} | endpoints
        if path.startswith("/authorization?"):
            return self._authorize(dict(parse_qsl(path.partition("?")[2])))
        if path == "/token":
            return self._redeem(dict(parse_qsl(body.decode())), headers.get("Authorization", ""))
        self.fetches += 1
        to_jwk = jwt.algorithms.ECAlgorithm.to_jwk
        return 200, {
            "keys": [
                to_jwk(key.public_key(), as_dict=True) | {"kid": name} for name, key in self.keys.items()
            ]
        }

    def _authorize(self, asked):
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        assert "openid" in asked["scope"].split()
        self.sign_ins.append(asked)
        claims = {
            "aud": asked["client_id"],
            "nonce": asked["nonce"],
            "auth_time": int(time.time()),
            "amr": ["pwd"],
        }
        claims |= self.second_factor if asked.get("prompt") == "login" else {}
        self._codes[code := secrets.token_hex()] = (asked, claims | self.person)
        return (
            303,
            f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state'], 'iss': self.url})}",
        )

    def _redeem(self, form, authorization):
        """A code is good once, for the client that asked and knows the verifier."""
        client, _, secret = base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")
        if (unquote_plus(secret) or None) != self.client_secret:
            return 401, {"error": "invalid_client"}
        asked, claims = self._codes.pop(form["code"], ({}, {}))
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        shown = {
            "client_id": unquote_plus(client) or form["client_id"],
            "redirect_uri": form["redirect_uri"],
            "code_challenge": challenge.decode().rstrip("="),
        }
        if not shown.items() <= asked.items():
            return 400, {"error": "invalid_grant"}
        return 200, {"token_type": "Bearer", "access_token": "opaque", "id_token": self.token(**claims)}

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
    with http_server(issuer.answer, with_headers=True) as issuer.url:
        yield issuer
