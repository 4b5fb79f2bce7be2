"""From a bearer credential to a Caller."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Sequence
from urllib.parse import unquote

from callwarden.audit.committer import Committer, NotRecorded
from callwarden.audit.record import Record
from callwarden.identity import keys
from callwarden.identity.caller import Caller, Unauthenticated
from callwarden.identity.failures import FailedLogins
from callwarden.identity.oidc import Tokens
from callwarden.store.database import Connection
from callwarden.workspace.settings import Issuer


class MayNotDelegate(Exception):
    pass


class Authenticator:
    def __init__(self, connection: Connection, committer: Committer, issuers: Sequence[Issuer]) -> None:
        self.failures = FailedLogins()
        self._connection = connection
        self._committer = committer
        self._tokens, self._issuers = Tokens(issuers), {issuer.issuer for issuer in issuers}

    async def authenticate(self, authorization: str, end_user: str, peer: Callable[[], str] = str) -> Caller:
        """`peer` gives the sender's address, with or without a port. It is asked only after a failure."""
        scheme, _, credential = authorization.partition(" ")
        try:
            if scheme.lower() != "bearer" or not credential:
                raise Unauthenticated(
                    "Send an API key or a token as `authorization: Bearer ...`.", "no_credential"
                )
            if credential.startswith(keys.PREFIX):
                caller = keys.authenticate(self._connection, credential)
            else:
                caller = await self._tokens.authenticate(credential)
        except Unauthenticated as error:
            self.failures.count(error, _host(peer()))
            raise
        if not end_user or end_user == caller.end_user:
            return caller
        if not caller.may_delegate:
            details = {"caller": caller.facts, "credential": caller.reference, "end_user": end_user}
            with contextlib.suppress(NotRecorded):
                await self._committer.record(
                    Record(caller.tenant, "delegation", {"status": "denied"}, details)
                )
            raise MayNotDelegate("Only a key that was created with --delegate may name an end user.")
        return dataclasses.replace(caller, end_user=end_user)

    def resolve(self, earlier: Caller) -> Caller:
        """The caller of deferred work, as they are now. A token is not kept, so its claims stand as they were."""
        if earlier.key_id:
            return dataclasses.replace(
                keys.holder_of(self._connection, earlier.key_id), end_user=earlier.end_user
            )
        if earlier.issuer not in self._issuers:
            raise Unauthenticated("The token's issuer is no longer trusted.")
        return earlier


def _host(peer: str) -> str:
    """gRPC writes ipv4:10.0.0.1:4711, or ipv6:%5B::1%5D:4711."""
    found = re.fullmatch(r"(?:ipv[46]:)?(?:\[(.+)\]|([0-9.]+))(?::[0-9]+)?", unquote(peer))
    return (found[1] or found[2] if found else peer)[:64]
