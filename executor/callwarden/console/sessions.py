"""Who is signed in. A session is a sealed file in the state, so every node knows it, and signing out ends it."""

import contextlib
import os
import re
import secrets
import time
from pathlib import Path

from cryptography.exceptions import InvalidTag
from pydantic import BaseModel

from callwarden.identity.caller import Caller
from callwarden.store.sealing import Sealer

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
    def __init__(self, state: Path, sealer: Sealer) -> None:
        self._folder, self._sealer = state / "sessions", sealer

    def open(self, caller: Caller, session: Session) -> str:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        ticket = new_ticket(self._sealer.digest("console", "", caller.scope.encode())[:_OWNER_DIGITS])
        path = self._path(ticket)
        path.write_bytes(self._sealer.seal(session.model_dump_json().encode(), f"session/{path.name}"))
        return ticket

    def find(self, ticket: str, hours: float) -> Session | None:
        path = self._path(ticket)
        with contextlib.suppress(FileNotFoundError, InvalidTag):
            if time.time() - path.stat().st_mtime < hours * 3600:
                plain = self._sealer.unseal(path.read_bytes(), f"session/{path.name}")
                return Session.model_validate_json(plain)
        return None

    def end(self, ticket: str) -> None:
        self._path(ticket).unlink(missing_ok=True)

    def tidy(self, ticket: str, hours: float) -> None:
        """Removes the sessions that are over, and the oldest of this ticket's owner beyond their share."""
        own = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - (opened := entry.stat().st_mtime) >= hours * 3600:
                    os.unlink(entry)
                elif entry.name.startswith(ticket[:_OWNER_DIGITS]):
                    own.append((opened, entry.name))
        for _, name in sorted(own)[:-MAX_PER_PERSON]:
            (self._folder / name).unlink(missing_ok=True)

    def _path(self, ticket: str) -> Path:
        return (
            self._folder / f"{ticket[:_OWNER_DIGITS]}-{self._sealer.digest('session', '', ticket.encode())}"
        )
