"""Signing in and out."""

import asyncio
import re
import time
from urllib.parse import urlsplit

from starlette.responses import RedirectResponse, Response

from callwarden.audit.record import Record
from callwarden.console.oidc import Attempt
from callwarden.console.rendering import url
from callwarden.console.routes import ROOT
from callwarden.console.sessions import Session
from callwarden.console.visit import Page, Visit, see_other
from callwarden.identity import keys
from callwarden.identity.caller import Caller, Unauthenticated

_ATTEMPT_SECONDS = 900


def issuer_link(visit: Visit, issuer: str, client_id: str, onward: str, *, for_mfa: bool = False) -> str:
    """At the public address, since the cookie that it sets must be there when the browser comes back."""
    return visit.origin + url("oidc", "start", issuer=issuer, client=client_id, next=onward, mfa=int(for_mfa))


async def _form(visit: Visit, status: int = 200, onward: str = "", problem: str = "") -> Response:
    settings, onward = visit.settings.console, _within_the_console(onward or visit.query.get("next", ""))
    providers = [
        (
            each.label or urlsplit(each.issuer).hostname,
            issuer_link(visit, each.issuer, each.client_id, onward),
        )
        for each in settings.sign_in
    ]
    response = await visit.page(
        "sign_in",
        status,
        providers=providers,
        by_key=settings.sign_in_by_key,
        next=onward,
        problem=problem,
        ended="ended" in visit.query,
    )
    visit.set_cookie(response, "session", visit.ticket)
    return response


async def _by_key(visit: Visit) -> Response:
    key, onward = visit.form.get("key", "").strip(), visit.form.get("next", "")
    if not visit.settings.console.sign_in_by_key:
        return await _form(visit, 403, onward, "Signing in by key is turned off.")
    if not key.startswith(keys.PREFIX):
        error = Unauthenticated(f"That is not an API key. A key begins with {keys.PREFIX}.", "no_credential")
        return await _failed(visit, error, onward)
    try:
        caller = await visit.core.authenticator.authenticate(f"Bearer {key}", "", lambda: visit.peer)
    except Unauthenticated as error:
        return await _form(visit, 403, onward, str(error))
    return await _enter(visit, caller, Session(key_id=keys.id_of(key)), onward)


async def _to_issuer(visit: Visit) -> Response:
    attempt = Attempt(
        issuer=visit.query.get("issuer", ""),
        client_id=visit.query.get("client", ""),
        redirect_uri=visit.origin + url("oidc", "callback"),
        next=_within_the_console(visit.query.get("next", "")),
    )
    try:
        provider = visit.parts.provider(attempt.issuer, attempt.client_id)
    except Unauthenticated as error:
        return await _form(visit, 400, attempt.next, str(error))
    hours = visit.settings.console.session_hours
    response = RedirectResponse(await provider.address(attempt, hours, for_mfa="mfa" in visit.query), 303)
    sealed = visit.parts.seal(f"{time.time()} {attempt.model_dump_json()}", "attempt")
    visit.set_cookie(response, "attempt", sealed, _ATTEMPT_SECONDS)
    return response


async def _from_issuer(visit: Visit) -> Response:
    began, _, kept = (visit.parts.unseal(visit.cookie("attempt"), "attempt") or "0").partition(" ")
    if time.time() - float(began) > _ATTEMPT_SECONDS:
        message = "This sign-in was not started in this browser, or took too long. Start again."
        return await _failed(visit, Unauthenticated(message, "wrong_state"), ROOT)
    attempt = Attempt.model_validate_json(kept)
    try:
        provider = visit.parts.provider(attempt.issuer, attempt.client_id)
        token = await provider.id_token(attempt, visit.query)
        session = Session(issuer=attempt.issuer, client_id=attempt.client_id, id_token=token)
        response = await _enter(visit, await provider.caller(token), session, attempt.next)
    except Unauthenticated as error:
        response = await _failed(visit, error, attempt.next)
    visit.set_cookie(response, "attempt", "", 0)
    return response


async def _failed(visit: Visit, error: Unauthenticated, onward: str) -> Response:
    visit.core.authenticator.failures.count(error, visit.peer)
    return await _form(visit, 403, onward, str(error))


async def _enter(visit: Visit, caller: Caller, session: Session, onward: str) -> Response:
    """The ticket is new, so one that somebody planted or saw earlier is worth nothing."""
    await _record(visit, caller, "signed_in")
    sessions = visit.parts.sessions
    sessions.end(visit.ticket)
    ticket = sessions.open(caller, session)
    await asyncio.to_thread(sessions.tidy, ticket, visit.settings.console.session_hours)
    response = RedirectResponse(_within_the_console(onward), 303)
    visit.set_cookie(response, "session", ticket)
    return response


async def sign_out(visit: Visit) -> Response:
    visit.parts.sessions.end(visit.ticket)
    await _record(visit, visit.caller, "signed_out")
    response = see_other("sign-in")
    visit.set_cookie(response, "session", "", 0)
    return response


async def _record(visit: Visit, caller: Caller, kind: str) -> None:
    who = {"caller": caller.facts, "credential": caller.reference, "mfa": caller.has_mfa, "peer": visit.peer}
    await visit.core.committer.record(Record(caller.tenant, kind, {"status": "ok"}, who))


def _within_the_console(address: str) -> str:
    """Without dot segments, which could lead out of it."""
    found = re.fullmatch(
        rf"{ROOT}(?:[\w-][\w.-]*/?)?(?:/[\w-][\w.-]*)*(?:\?[!-~]*)?", address[:1500], re.ASCII
    )
    return address if found and len(address) <= 1500 else ROOT


PAGES = [
    Page("sign-in", _form, public=True),
    Page("sign-in", _by_key, "POST", public=True),
    Page("oidc/start", _to_issuer, public=True),
    Page("oidc/callback", _from_issuer, public=True),
    Page("sign-out", sign_out, "POST"),
]
