"""Every revision that has been served, each as a bundle named after its content."""

import contextlib
import os
import re
from pathlib import Path

from callwarden.store.database import Connection, exclusively, reading
from callwarden.store.location import cluster_of
from callwarden.store.shelf import Shelf
from callwarden_policy.errors import SetupError
from callwarden_policy.opa.bundle import Bundle

_FOLDER = "policy"


def keep(state: Path, bundle: Bundle) -> None:
    """A copy that has been damaged is written anew. In a cluster, the folder is a cache of the database."""
    path = path_of(state, bundle.revision)
    try:
        _read(path, bundle.revision)
    except SetupError:
        path.parent.mkdir(exist_ok=True)
        bundle.archive(path)
    if cluster_of(state):
        # An outage must not hold a new policy back. Upkeep shares it before it records that it was loaded.
        with contextlib.suppress(SetupError), reading(state) as connection:
            share(state, connection, bundle.revision)


def share(state: Path, connection: Connection, revision: str) -> None:
    if connection.is_shared and _is_here(path := path_of(state, revision), revision):
        Shelf(state, _FOLDER, connection).put(path.name, path.read_bytes())


def load(state: Path, revision: str) -> Bundle:
    if not _is_here(path_of(state, revision), revision):
        _fetch(state)
    return _read(path_of(state, revision), revision)


def _fetch(state: Path) -> None:
    """The revisions that only other nodes have served."""
    if not cluster_of(state):
        return
    with exclusively(state), reading(state) as connection:
        shelf, folder = Shelf(state, _FOLDER, connection), state / _FOLDER
        folder.mkdir(exist_ok=True)
        for name in shelf.listing():
            if (
                re.fullmatch(r"[0-9a-f]{16}\.tar\.gz", name)
                and not (folder / name).exists()
                and (found := shelf.get(name))
            ):
                (draft := folder / "fetched").write_bytes(found[0])
                os.utime(draft, (found[1], found[1]))
                draft.replace(folder / name)


def _is_here(path: Path, revision: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{16}", revision)) and path.is_file()


def _read(path: Path, revision: str) -> Bundle:
    if not _is_here(path, revision):
        raise SetupError(f"revision {revision[:40]!r} is not kept")
    bundle, _ = Bundle.from_archive(path)
    if bundle.revision != revision:
        raise SetupError(f"{path} holds another revision than its name says")
    return bundle


def path_of(state: Path, revision: str) -> Path:
    return state / _FOLDER / f"{revision}.tar.gz"


def kept(state: Path) -> list[Path]:
    """Oldest first."""
    _fetch(state)
    return sorted((state / _FOLDER).glob("*.tar.gz"), key=lambda path: path.stat().st_mtime)
