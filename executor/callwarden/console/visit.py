"""One request: who it is from, what they may see, and how it is answered."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from callwarden.console.parts import Parts
from callwarden.console.rendering import TEMPLATES, url
from callwarden.console.routes import ROOT
from callwarden.console.sessions import Session, is_ticket, new_ticket
from callwarden.identity.caller import Caller


class Visit:
    def __init__(self, parts: Parts, request: Request) -> None:
        self.parts, self.core, self.request = parts, parts.core, request
        self.settings = parts.core.settings
        self.query, self.path = request.query_params, request.path_params
        self.form: dict[str, str] = {}
        self.session: Session | None = None
        self.signed_in: Caller | None = None
        given = self.cookie("session")
        self.ticket = given if is_ticket(given) else new_ticket()

    @property
    def caller(self) -> Caller:
        assert self.signed_in
        return self.signed_in

    @property
    def tenant(self) -> str | None:
        """The one tenant that may be shown; None for all."""
        return None if self.caller.is_operator else self.caller.tenant

    @cached_property
    def oversees(self) -> bool:
        """Whoever reads the audit also sees the overview, the policy and the tools' grants."""
        return self.parts.reader.may_read(self.caller)

    @property
    def sections(self) -> list[str]:
        shown = {
            "overview": self.oversees,
            "approvals": "approver" in self.caller.roles,
            "audit": self.oversees,
            "tools": True,
            "policy": self.oversees,
        }
        return [name for name, is_shown in shown.items() if is_shown]

    @property
    def own_origin(self) -> str:
        return f"{self.request.scope['scheme']}://{self.request.headers.get('host', '')}"

    @property
    def origin(self) -> str:
        return self.settings.public_url or self.own_origin

    @property
    def here(self) -> str:
        scope = self.request.scope
        return str((scope["raw_path"] + b"?" + scope["query_string"]).decode("latin-1").rstrip("?"))

    @property
    def peer(self) -> str:
        return self.request.client.host if self.request.client else ""

    @property
    def csrf(self) -> str:
        return self.core.store.sealer.digest("csrf", "", self.ticket.encode())

    def cookie(self, name: str) -> str:
        return self.request.cookies.get(self._cookie_name(name), "")

    def set_cookie(self, response: Response, name: str, value: str, seconds: int | None = None) -> None:
        # Lax, because a link in a notification and the way back from the issuer both start at another site.
        response.set_cookie(
            self._cookie_name(name),
            value,
            seconds,
            path="/" if self._is_secure else ROOT,
            secure=self._is_secure,
            httponly=True,
            samesite="lax",
        )

    async def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        """Rendered in a thread, since arguments and outputs can be large."""
        if self.signed_in:
            values |= {"me": self.caller, "sections": self.sections, "oversees": self.oversees}
        section = self.request.scope["path"].removeprefix(ROOT).partition("/")[0]
        values |= {"csrf": self.csrf, "section": section}
        html = await asyncio.to_thread(lambda: TEMPLATES.get_template(f"{template}.html").render(values))
        return HTMLResponse(html, status)

    @property
    def _is_secure(self) -> bool:
        return self.origin.startswith("https:")

    def _cookie_name(self, name: str) -> str:
        """Cookies ignore ports, so each workspace has names of its own. No other host can set a __Host- one."""
        workspace = self.core.store.sealer.digest("cookie", "", b"")[:8]
        return f"{'__Host-' * self._is_secure}callwarden-{name}-{workspace}"


class Page(NamedTuple):
    path: str
    handle: Callable[[Visit], Awaitable[Response]]
    method: str = "GET"
    public: bool = False


def see_other(*steps: str, **query: object) -> Response:
    return RedirectResponse(url(*steps, **query), 303)
