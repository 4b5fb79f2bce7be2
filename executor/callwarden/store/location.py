"""Which database holds a workspace's state. A process keeps to the one that it finds first."""

import functools
import os
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from callwarden.store.settings import State
from callwarden.workspace.layout import SETTINGS_FILE
from callwarden.workspace.values import Secret
from callwarden.workspace.yaml_file import YamlFile
from callwarden_policy.errors import SetupError

DATABASE_FILE = "state.db"
MARK_FILE = "in-postgres"
"""Says that this folder's state has been in PostgreSQL, so that a lost setting cannot start an empty one."""


@dataclass(frozen=True)
class Cluster:
    conninfo: str = field(repr=False)
    key: str | None = field(repr=False)
    lease_seconds: float


class _Part(BaseModel):
    state: State | None = None


_found: dict[Path, Cluster | None] = {}


def cluster_of(state: Path) -> Cluster | None:
    """None for SQLite. Raises if the setting and the folder disagree."""
    if state not in _found:
        cluster = configured(state)
        if cluster and (state / DATABASE_FILE).exists():
            raise SetupError(
                f"{SETTINGS_FILE} puts the state in PostgreSQL, but {state / DATABASE_FILE} has not been carried "
                "over. Run: callwarden state move"
            )
        _found[state] = cluster
    if _found[state] is None and (state / MARK_FILE).exists():
        raise SetupError(
            f"This workspace's state is in PostgreSQL, but {SETTINGS_FILE} has no `state` setting. Put it back; "
            f"or, to use SQLite without that state, delete {state / MARK_FILE}."
        )
    return _found[state]


def configured(state: Path) -> Cluster | None:
    root = state.parent
    try:
        given = YamlFile(SETTINGS_FILE, (root / SETTINGS_FILE).read_bytes()).parse(_Part).state
    except FileNotFoundError:
        return None
    except SetupError:
        if (state / DATABASE_FILE).exists() and not _names_state(root):
            return None  # A slip elsewhere in the file must not keep an operator from revoking a key.
        raise
    if given is None:
        return None
    key = _revealed(root, "key", given.key) if given.key else None
    return Cluster(_revealed(root, "postgres", given.postgres), key, given.lease_seconds)


@functools.lru_cache(1024)
def check_not_own(state: Path, conninfo: str) -> None:
    """For a source: a tool that could query the state would see every tenant's audit."""
    if cluster := cluster_of(state):
        from callwarden.store.wire import is_same_database

        if is_same_database(cluster.conninfo, conninfo):
            raise SetupError("it is the database of the service's own state, which no tool may read")


def _names_state(root: Path) -> bool:
    return any(line.startswith(b"state:") for line in (root / SETTINGS_FILE).read_bytes().splitlines())


def _revealed(root: Path, name: str, secret: Secret) -> str:
    if secret.file and Path(os.path.normpath(root / secret.file)).is_relative_to(root / "tools"):
        raise SetupError(f"state.{name}: every tool can read {secret.file}, so move it out and change it")
    if not (value := secret.reveal(root).strip()):
        raise SetupError(f"state.{name}: the secret in {secret.file or secret.env} is empty")
    return value
