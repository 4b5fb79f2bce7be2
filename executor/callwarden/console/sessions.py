"""Who is signed in. A session is a sealed file in the state, so every node knows it, and signing out ends it."""

import contextlib
import re
import secrets
import time

from cryptography.exceptions import InvalidTag
from pydantic import BaseModel

from callwarden.identity.caller import Caller
from callwarden.store.shelf import Shelf
from callwarden.store.store import Store

MAX_PER_PERSON = 20
_OWNER_DIGITS = 16


class Session(BaseModel):
    """It names the credential, which is checked again for each request."""

    key_id: str = ""
    client_id: str = ""
    issuer: str = ""
    id_token: str = ""


def is_ticket(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", text))


def new_ticket(owner: str = "") -> str:
    """What the cookie holds. Before sign-in it names no session, and only ties forms to the browser."""
    return (owner + secrets.token_hex(32))[:64]


class Sessions:
    def __init__(self, store: Store) -> None:
        self._shelf, self._sealer = Shelf(store.state, "sessions", store.reading), store.sealer

    def open(self, caller: Caller, session: Session) -> str:
        ticket = new_ticket(self._sealer.digest("console", "", caller.scope.encode())[:_OWNER_DIGITS])
        name = self._name(ticket)
        self._shelf.put(name, self._sealer.seal(session.model_dump_json().encode(), f"session/{name}"))
        return ticket

    def find(self, ticket: str, hours: float) -> Session | None:
        if found := self._shelf.get(name := self._name(ticket)):
            sealed, opened = found
            with contextlib.suppress(InvalidTag):
                if time.time() - opened < hours * 3600:
                    return Session.model_validate_json(self._sealer.unseal(sealed, f"session/{name}"))
        return None

    def end(self, ticket: str) -> None:
        self._shelf.remove(self._name(ticket))

    def tidy(self, ticket: str, hours: float) -> None:
        """Removes the sessions that are over, and the oldest of this ticket's owner beyond their share."""
        own = []
        for name, opened in self._shelf.listing().items():
            if time.time() - opened >= hours * 3600:
                self._shelf.remove(name)
            elif name.startswith(ticket[:_OWNER_DIGITS]):
                own.append((opened, name))
        for _, name in sorted(own)[:-MAX_PER_PERSON]:
            self._shelf.remove(name)

    def _name(self, ticket: str) -> str:
        return f"{ticket[:_OWNER_DIGITS]}-{self._sealer.digest('session', '', ticket.encode())}"
