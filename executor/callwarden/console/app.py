"""Takes each request through the guards to its page, and turns refusals into pages."""

import functools
import logging
import traceback
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from callwarden.audit.query import BadQuery
from callwarden.audit.reader import MayNotRead
from callwarden.budgets.switches import disabled_tools
from callwarden.console import guards
from callwarden.console.pages import approvals, audit, downloads, overview, policy, signing_in, tools
from callwarden.console.parts import Parts, Refusal
from callwarden.console.rendering import STATIC
from callwarden.console.routes import ROOT
from callwarden.console.visit import Page, Visit, see_other
from callwarden.core import Core
from callwarden.fronts.grpc_door import REFUSALS
from callwarden.fronts.messages import Malformed
from callwarden.identity.caller import Unauthenticated
from callwarden.pipeline.admission import Overloaded
from callwarden.pipeline.artifacts import NoSuchArtifact
from callwarden.workspace.settings import Settings
from callwarden_policy.errors import Denied, SetupError

log = logging.getLogger(__name__)

_STATUSES: dict[type[Exception], int] = {
    BadQuery: 400,
    Malformed: 400,
    ClientDisconnect: 400,
    MayNotRead: 403,
    Denied: 403,
    NoSuchArtifact: 404,
    Overloaded: 429,
}


def application(core: Core, started_with: Settings, on_loopback: bool) -> ASGIApp:
    parts = Parts(core, started_with, on_loopback)
    pages = [
        Page("", _home),
        Page("static/{name}", _static, public=True),
        *(
            page
            for each in (signing_in, overview, approvals, audit, tools, policy, downloads)
            for page in each.PAGES
        ),
        Page("{rest:path}", _missing, public=True),
    ]
    return Router(
        [
            Route(ROOT + page.path, functools.partial(_answer, parts, page), methods=[page.method])
            for page in pages
        ]
    )


async def _answer(parts: Parts, page: Page, request: Request) -> Response:
    visit = Visit(parts, request)
    try:
        response = await _admit(visit, page)
    except Exception as error:
        status, message = _explained(error)
        response = await visit.page("error", status, status=status, message=message)
    for name, value in guards.HEADERS.items():
        response.headers.setdefault(name, value)
    return response


async def _admit(visit: Visit, page: Page) -> Response:
    guards.check_connection(visit)
    if page.method == "POST":
        guards.check_sender(visit)
    if not page.public:
        sessions = visit.parts.sessions
        visit.session = sessions.find(visit.ticket, visit.settings.console.session_hours)
        try:
            visit.signed_in = await visit.parts.caller(visit.session) if visit.session else None
        except Unauthenticated:
            sessions.end(visit.ticket)
        if not visit.signed_in:
            # A form cannot be sent again after signing in, so that leads back to the form's page.
            came_from = urlsplit(visit.request.headers.get("referer", "")).path
            onward = came_from if page.method == "POST" else visit.here
            ended = bool(visit.session) or page.method == "POST"
            return see_other("sign-in", next=onward != ROOT and onward, ended=int(ended))
    if page.method == "POST":
        most = guards.MAX_PUBLIC_FORM_BYTES if page.public else guards.MAX_FORM_BYTES
        visit.form = await guards.read_form(visit, most)
    if visit.signed_in and page.handle is not signing_in.sign_out:
        try:
            disabled_tools(visit.core.store.reading, visit.caller)
        except Denied:
            raise Refusal(403, "An operator has disabled your key, your name or your tenant.") from None
    return await page.handle(visit)


def _explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, Refusal):
        return error.status, str(error)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    if isinstance(error, (SetupError, *REFUSALS)):
        return 503, str(error)
    # Its message could quote an argument, so only the place is logged.
    log.error(
        "A page failed with %s:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    )
    return 500, "The page failed. The operator will find the cause in the service's log."


async def _home(visit: Visit) -> Response:
    return see_other(visit.sections[0])


async def _static(visit: Visit) -> Response:
    if visit.path["name"] not in STATIC:
        return await _missing(visit)
    content, media_type = STATIC[visit.path["name"]]
    return Response(content, media_type=media_type, headers={"cache-control": "max-age=86400"})


async def _missing(_: Visit) -> Response:
    raise Refusal(404, "There is no such page.")
