"""Reads the workspace's secrets. A file is read for each call, so that it can be rotated."""

import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from callwarden.outside.settings import NamedSecret
from callwarden.workspace.settings import Settings
from callwarden.workspace.values import Secret
from callwarden_policy.errors import Denied, Failed, Fault, SetupError
from callwarden_sandbox.egress.credentials import MIN_LENGTH, Credential

log = logging.getLogger(__name__)


def credential(root: Path, name: str, named: NamedSecret, tenant: str) -> Credential:
    if (place := named.place(tenant)) is None:
        raise Denied(
            Fault("secret_unavailable", "The tool has no credentials for your tenant. Tell the user.")
        )
    try:
        secret = _value(root, place)
    except SetupError as error:
        log.error("secrets.%s: %s", name, error)
        message = f"The secret {name} cannot be read, so nothing ran. Tell the operator."
        raise Failed(Fault("secret_unavailable", message)) from None
    header = named.header or "Authorization"
    prefix = ("Bearer " if named.header is None else "") if named.prefix is None else named.prefix
    prefix += " " * prefix[-1:].isalnum()
    return Credential(name, named.hosts, secret, header, prefix, named.basic_user, named.query)


def problems(root: Path, settings: Settings) -> Iterator[str]:
    for name, named in settings.secrets.items():
        for place in dict.fromkeys(named.place(tenant) for tenant in named.tenants or [""]):
            try:
                assert place
                _value(root, place)
            except SetupError as error:
                yield f"callwarden.yaml: secrets.{name}: {error}"
    for name, channel in settings.channels.items():
        for kept in (
            channel.webhook,
            channel.slack,
            channel.signing_secret,
            channel.smtp and channel.smtp.password,
        ):
            try:
                if isinstance(kept, Secret):
                    kept.reveal(root)
            except SetupError as error:
                yield f"callwarden.yaml: channels.{name}: {error}"


@functools.cache
def _is_among_tools(root: Path, file: Path) -> bool:
    return Path(os.path.normpath(root / file)).is_relative_to(root / "tools")


def _value(root: Path, place: Secret) -> str:
    if place.file and _is_among_tools(root, place.file):
        raise SetupError(f"every tool can read {place.file}, so move it out of tools/ and change the secret")
    secret = place.reveal(root).strip()
    if len(secret) < MIN_LENGTH or not secret.isprintable():
        raise SetupError(
            f"the secret in {place.file or place.env} must be one line of {MIN_LENGTH} or more characters"
        )
    return secret
