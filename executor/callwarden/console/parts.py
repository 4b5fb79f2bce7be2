"""What the pages share while the service runs."""

import asyncio
import base64
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from cryptography.exceptions import InvalidTag

from callwarden.audit.reader import AuditReader
from callwarden.console.oidc import Provider
from callwarden.console.sessions import Session, Sessions
from callwarden.console.settings import SignIn
from callwarden.core import Core
from callwarden.identity import keys
from callwarden.identity.caller import Caller, Unauthenticated
from callwarden.workspace.settings import Settings
from callwarden_policy.errors import SetupError


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Bench:
    """Runs blocking work in one thread of its own, and refuses what would have to wait long."""

    def __init__(self, name: str, places: int) -> None:
        self._name, self._places = name, places
        self._thread = ThreadPoolExecutor(1, name)
        self._taken: list[Future[Any]] = []

    async def run[T](self, work: Callable[[], T]) -> T:
        self._taken = [each for each in self._taken if not each.done()]
        if len(self._taken) >= self._places:
            raise Refusal(429, f"Another {self._name} is running. Try again in a moment.")
        self._taken.append(future := self._thread.submit(work))
        return await asyncio.wrap_future(future)


class Parts:
    def __init__(self, core: Core, started_with: Settings, on_loopback: bool) -> None:
        self.core, self.started_with, self.on_loopback = core, started_with, on_loopback
        self.sessions = Sessions(core.store)
        self.reader = AuditReader(core.store, core.committer)
        self.replays, self.explanations = Bench("replay", 1), Bench("explanation", 4)
        self._providers: dict[SignIn, Provider] = {}

    def provider(self, issuer: str, client_id: str) -> Provider:
        for each in self.core.settings.console.sign_in:
            if (each.issuer, each.client_id) == (issuer, client_id):
                trusted = next((known for known in self.started_with.oidc if known.issuer == issuer), None)
                if trusted is None:
                    raise SetupError(
                        f"console.sign_in names {issuer}. List it under `oidc` too, and restart."
                    )
                if each not in self._providers:
                    self._providers[each] = Provider(each, trusted, self.core.workspace.root)
                return self._providers[each]
        raise Unauthenticated("This service does not sign in through that issuer.", "unknown_issuer")

    async def caller(self, session: Session) -> Caller:
        if not session.key_id:
            return await self.provider(session.issuer, session.client_id).caller(session.id_token)
        if not self.core.settings.console.sign_in_by_key:
            raise Unauthenticated("Signing in by key is turned off.")
        return keys.holder_of(self.core.store.reading, session.key_id)

    def seal(self, text: str, purpose: str) -> str:
        """For what a browser holds for us, and must neither read nor change."""
        sealed = self.core.store.sealer.seal(text.encode(), f"console/{purpose}")
        return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

    def unseal(self, sealed: str, purpose: str) -> str | None:
        try:
            raw = base64.urlsafe_b64decode(sealed + "==")
            return self.core.store.sealer.unseal(raw, f"console/{purpose}").decode()
        except (ValueError, InvalidTag):
            return None
