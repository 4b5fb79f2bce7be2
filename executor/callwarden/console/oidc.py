"""Signing in at an issuer: the authorization code flow, with PKCE, state and nonce."""

import base64
import hashlib
import hmac
import logging
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlencode, urlsplit

import aiohttp
import jwt
from cachetools import TTLCache
from pydantic import BaseModel, Field

from callwarden.console.settings import SignIn
from callwarden.identity.caller import Caller, Unauthenticated
from callwarden.identity.oidc import IssuerUnavailable, Tokens
from callwarden.workspace.settings import Issuer, safe_url

log = logging.getLogger(__name__)

_ENDPOINTS = ("authorization_endpoint", "token_endpoint")
_UNAVAILABLE = "The sign-in service cannot be reached, or its answer cannot be used. Try again shortly."


class Attempt(BaseModel):
    """What the browser keeps, sealed, while it is away at the issuer."""

    issuer: str
    client_id: str
    redirect_uri: str
    next: str
    state: str = Field(default_factory=secrets.token_urlsafe)
    nonce: str = Field(default_factory=secrets.token_urlsafe)
    verifier: str = Field(default_factory=secrets.token_urlsafe)


class Provider:
    def __init__(self, settings: SignIn, issuer: Issuer, root: Path) -> None:
        self.settings, self._issuer, self._root = settings, issuer, root
        self._tokens = Tokens([issuer.model_copy(update={"audience": settings.client_id})])
        self._discovered: TTLCache[str, str] = TTLCache(len(_ENDPOINTS), 300)

    async def address(self, attempt: Attempt, session_hours: float, *, for_mfa: bool) -> str:
        challenge = base64.urlsafe_b64encode(hashlib.sha256(attempt.verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "scope": " ".join(dict.fromkeys(("openid", *self.settings.scopes))),
            **attempt.model_dump(include={"client_id", "redirect_uri", "state", "nonce"}),
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
            # With max_age the issuer must state auth_time, without which MFA does not count.
            "max_age": 0 if for_mfa else round(session_hours * 3600),
        }
        if for_mfa:
            query["prompt"] = "login"
            if self._issuer.mfa_acr:
                query["acr_values"] = " ".join(self._issuer.mfa_acr)
        endpoint = await self._endpoint("authorization_endpoint")
        return endpoint + ("&" if urlsplit(endpoint).query else "?") + urlencode(query)

    async def id_token(self, attempt: Attempt, answer: Mapping[str, str]) -> str:
        """`answer` is the query that the browser came back with."""
        if not hmac.compare_digest(answer.get("state", "").encode(), attempt.state.encode()):
            raise Unauthenticated("This answer belongs to another sign-in. Start again.", "wrong_state")
        if answer.get("iss", attempt.issuer) != attempt.issuer:  # RFC 9207
            raise Unauthenticated("The answer came from another issuer than was asked.", "wrong_issuer")
        if not answer.get("code"):
            raise Unauthenticated("The sign-in service did not sign you in.", "sign_in_refused")
        form = {
            "grant_type": "authorization_code",
            "code": answer["code"],
            "redirect_uri": attempt.redirect_uri,
            "code_verifier": attempt.verifier,
        }
        headers = {}
        if secret := self.settings.client_secret:  # RFC 6749, 2.3.1
            pair = f"{quote_plus(attempt.client_id)}:{quote_plus(secret.reveal(self._root))}"
            headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        else:
            form["client_id"] = attempt.client_id
        reply = await _fetch("POST", await self._endpoint("token_endpoint"), data=form, headers=headers)
        if not isinstance(token := reply.get("id_token"), str):
            log.warning("%s gave no ID token: %.100r", attempt.issuer, reply.get("error"))
            raise Unauthenticated("The sign-in service did not accept the sign-in. Start again.", "bad_code")
        await self.caller(token)
        claims = jwt.decode(token, options={"verify_signature": False})
        if claims.get("nonce") != attempt.nonce or claims.get("azp", attempt.client_id) != attempt.client_id:
            raise Unauthenticated("The token was made for another sign-in. Start again.", "wrong_nonce")
        return token

    async def caller(self, id_token: str) -> Caller:
        return await self._tokens.authenticate(id_token)

    async def _endpoint(self, name: str) -> str:
        if known := self._discovered.get(name):
            return known
        issuer = self._issuer.issuer
        document = await _fetch("GET", f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        try:
            if document.get("issuer") != issuer:
                raise ValueError("it names another issuer")
            found = {each: safe_url(str(document[each])) for each in _ENDPOINTS}
        except (KeyError, ValueError) as error:
            log.error("The configuration of %s cannot be used: %r", issuer, error)
            raise IssuerUnavailable(_UNAVAILABLE) from None
        self._discovered.update(found)
        return found[name]


async def _fetch(method: str, url: str, **options: Any) -> dict[str, Any]:
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10), trust_env=True) as session,
            session.request(method, url, allow_redirects=False, **options) as response,
        ):
            return dict(await response.json(content_type=None))
    except (aiohttp.ClientError, TimeoutError, ValueError, TypeError) as error:
        log.error("%s gave no usable answer: %s", url, type(error).__name__)
        raise IssuerUnavailable(_UNAVAILABLE) from None
