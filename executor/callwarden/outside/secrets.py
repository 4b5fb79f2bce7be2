"""Reads the workspace's secrets. A file is read for each call, so that it can be rotated."""

import logging
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from cachetools import TTLCache, cached

from callwarden.outside.settings import NamedSecret
from callwarden.workspace.settings import Settings
from callwarden.workspace.values import Secret
from callwarden_policy.errors import Denied, Failed, Fault, SetupError
from callwarden_sandbox.egress.credentials import MIN_LENGTH, Credential
from callwarden_sandbox.jail.image import Interpreter
from callwarden_sandbox.jail.profile import shared_mounts

log = logging.getLogger(__name__)

_PLACE_REMEMBERED_SECONDS = 60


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


def places(settings: Settings) -> Iterator[tuple[str, Secret]]:
    """Each secret for reaching other systems, with its key in callwarden.yaml."""
    for name, named in settings.secrets.items():
        owned = dict.fromkeys(named.place(tenant) for tenant in named.tenants or [""])
        yield from ((f"secrets.{name}", place) for place in owned if place)
    for name, channel in settings.channels.items():
        kept = (
            channel.webhook,
            channel.slack,
            channel.signing_secret,
            channel.smtp and channel.smtp.password,
        )
        yield from ((f"channels.{name}", place) for place in kept if isinstance(place, Secret))
    if (proxy := settings.network.proxy) and proxy.password:
        yield "network.proxy", proxy.password


def problems(root: Path, settings: Settings) -> Iterator[str]:
    for key, place in places(settings):
        try:
            (_value if key.startswith("secrets.") else revealed)(root, place)
        except SetupError as error:
            yield f"callwarden.yaml: {key}: {error}"


def revealed(root: Path, place: Secret) -> str:
    if place.file and (folder := _open_folder_of(root, place.file)):
        raise SetupError(
            f"every tool can read {place.file}, so move it out of {folder} and change the secret"
        )
    return place.reveal(root)


@cached(TTLCache(1024, _PLACE_REMEMBERED_SECONDS), lock=threading.Lock())
def _open_folder_of(root: Path, file: Path) -> str:
    """The folder, if any, that holds the file and that jails are shown."""
    spots = (Path(os.path.realpath(root / file)), Path(os.path.realpath((root / file).parent)))
    shown = {"tools/": root / "tools"} | {
        source: Path(source) for source, _ in shared_mounts(Interpreter.own())
    }
    for folder in spots[0].parents:
        if os.path.exists(folder / "pyvenv.cfg"):
            shown |= {f"the virtual environment's {part}/": folder / part for part in ("bin", "lib")}
    real = {name: os.path.realpath(folder) for name, folder in shown.items()}
    return next((name for name in real if any(place.is_relative_to(real[name]) for place in spots)), "")


def _value(root: Path, place: Secret) -> str:
    secret = revealed(root, place).strip()
    if len(secret) < MIN_LENGTH or not secret.isprintable():
        raise SetupError(
            f"the secret in {place.file or place.env} must be one line of {MIN_LENGTH} or more characters"
        )
    return secret
