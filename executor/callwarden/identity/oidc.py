"""JWTs, checked against the signing keys that a configured issuer publishes."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import aiohttp
import jwt

from callwarden.identity.caller import Caller, Unauthenticated
from callwarden.workspace.settings import Issuer, safe_url

log = logging.getLogger(__name__)

_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_LEEWAY_SECONDS = 10
_FRESH_SECONDS = 300
_USABLE_SECONDS = 3600
"""How long the last keys are trusted while the issuer cannot be reached."""
REFETCH_SECONDS = 2
"""Tokens that name unknown keys cannot make us ask the issuer more often than this."""


class IssuerUnavailable(Exception):
    pass


class _SigningKeys:
    def __init__(self, issuer: Issuer) -> None:
        self.issuer = issuer
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def get(self, key_id: str | None) -> jwt.PyJWK:
        now = time.monotonic()
        due = key_id not in self._keys or now - self._fetched_at > _FRESH_SECONDS
        if due and now - self._tried_at > REFETCH_SECONDS and (not self._fetching or self._fetching.done()):
            self._tried_at, self._fetching = now, asyncio.create_task(self._fetch())
        if self._fetching and (key_id not in self._keys or now - self._fetched_at > _USABLE_SECONDS):
            await asyncio.shield(self._fetching)
        if time.monotonic() - self._fetched_at > _USABLE_SECONDS:
            raise IssuerUnavailable("The token's issuer cannot be reached. Try again shortly.")
        if key_id not in self._keys:
            raise Unauthenticated("The token is signed with a key that its issuer does not publish.")
        return self._keys[key_id]

    async def _fetch(self) -> None:
        timeout = aiohttp.ClientTimeout(total=5)
        try:
            async with aiohttp.ClientSession(
                timeout=timeout, raise_for_status=True, trust_env=True
            ) as session:

                async def get(url: str) -> Any:
                    async with session.get(safe_url(url), allow_redirects=False) as response:
                        return await response.json(content_type=None)

                discovery = f"{self.issuer.issuer.rstrip('/')}/.well-known/openid-configuration"
                published = jwt.PyJWKSet.from_dict(
                    await get(self.issuer.jwks_url or (await get(discovery))["jwks_uri"])
                )
        except (
            aiohttp.ClientError,
            TimeoutError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            jwt.PyJWTError,
        ) as error:
            log.error("The keys of %s cannot be fetched: %r", self.issuer.issuer, error)
            return
        keys = [key for key in published.keys if key.public_key_use != "enc" and key.key_type != "oct"]
        self._keys = {key.key_id: key for key in keys} | ({None: keys[0]} if len(keys) == 1 else {})
        self._fetched_at = time.monotonic()


class Tokens:
    def __init__(self, issuers: Sequence[Issuer]) -> None:
        self._issuers = {issuer.issuer: _SigningKeys(issuer) for issuer in issuers}

    async def authenticate(self, token: str) -> Caller:
        try:
            unchecked = jwt.decode_complete(token, options={"verify_signature": False})
            keys = self._issuers.get(str(unchecked["payload"].get("iss")))
            if keys is None:
                raise Unauthenticated("The token's issuer is not one that this service trusts.")
            claims = jwt.decode(
                token,
                (await keys.get(unchecked["header"].get("kid"))).key,
                _ALGORITHMS,
                audience=keys.issuer.audience,
                issuer=keys.issuer.issuer,
                leeway=_LEEWAY_SECONDS,
                options={"require": ["exp", "sub"]},
            )
        except (jwt.PyJWTError, TypeError) as error:  # TypeError: the algorithm does not fit the key.
            raise Unauthenticated(f"The credential is not an API key or a valid token: {error}") from None
        return _caller(keys.issuer, claims)


def _caller(issuer: Issuer, claims: Mapping[str, Any]) -> Caller:
    tenant = issuer.tenant or _claim(claims, issuer.tenant_claim)
    subject, end_user = claims["sub"], issuer.end_user_claim and _claim(claims, issuer.end_user_claim)
    if isinstance(
        claims.get("act"), dict
    ):  # RFC 8693: `act` names the agent, and `sub` the person it acts for.
        subject, end_user = claims["act"].get("sub"), end_user or subject
    roles = _claim(claims, issuer.roles_claim) or []
    roles = roles.split() if isinstance(roles, str) else roles
    names = [tenant, subject, end_user or subject, *roles] if isinstance(roles, list) else [None]
    if not all(isinstance(name, str) and name and name.isprintable() for name in names):
        raise Unauthenticated(
            f"The token needs a subject, a tenant in {issuer.tenant_claim!r} "
            f"and roles in {issuer.roles_claim!r}, as text."
        )
    attributes = {
        name: value for name in issuer.attribute_claims if (value := _claim(claims, name)) is not None
    }
    return Caller(
        tenant,
        subject,
        tuple(sorted(set(roles))),
        attributes,
        end_user or None,
        issuer=issuer.issuer,
        has_mfa=_has_mfa(issuer, claims),
        confined=issuer.tenant is not None,
    )


def _has_mfa(issuer: Issuer, claims: Mapping[str, Any]) -> bool:
    """`auth_time` is when the person logged in; `iat` is renewed by every refresh, so it does not count."""
    methods, logged_in = claims.get("amr"), claims.get("auth_time")
    strong = claims.get("acr") in issuer.mfa_acr or (
        isinstance(methods, list) and any(each in methods for each in issuer.mfa_amr)
    )
    return (
        strong
        and isinstance(logged_in, int | float)
        and -_LEEWAY_SECONDS <= time.time() - logged_in <= issuer.mfa_max_age_seconds
    )


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """A claim by its whole name, which may be a URL, or else by a dotted path such as realm_access.roles."""
    if name in claims:
        return claims[name]
    first, _, rest = name.partition(".")
    return _claim(claims[first], rest) if rest and isinstance(claims.get(first), dict) else None
