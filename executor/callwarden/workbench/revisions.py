"""Every revision that has been served, each as a bundle named after its content."""

import contextlib
import re
from pathlib import Path

from callwarden_policy.errors import SetupError
from callwarden_policy.opa.bundle import Bundle

_FOLDER = "policy"


def keep(state: Path, bundle: Bundle) -> None:
    """A copy that has been damaged is written anew."""
    with contextlib.suppress(SetupError):
        load(state, bundle.revision)
        return
    (state / _FOLDER).mkdir(exist_ok=True)
    bundle.archive(path_of(state, bundle.revision))


def load(state: Path, revision: str) -> Bundle:
    if not (re.fullmatch("[0-9a-f]{16}", revision) and (path := path_of(state, revision)).is_file()):
        raise SetupError(f"revision {revision[:40]!r} is not kept")
    bundle, _ = Bundle.from_archive(path)
    if bundle.revision != revision:
        raise SetupError(f"{path} holds another revision than its name says")
    return bundle


def path_of(state: Path, revision: str) -> Path:
    return state / _FOLDER / f"{revision}.tar.gz"


def kept(state: Path) -> list[Path]:
    """Oldest first."""
    return sorted((state / _FOLDER).glob("*.tar.gz"), key=lambda path: path.stat().st_mtime)
