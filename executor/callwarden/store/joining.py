"""What a process checks before it uses a PostgreSQL database: that it is the right one, and the key too."""

import contextlib
from pathlib import Path

from pydantic_core import to_json
from sqlalchemy import insert, select

from callwarden.store.connection import Connection
from callwarden.store.location import MARK_FILE, Cluster
from callwarden.store.postgres import Postgres
from callwarden.store.schema import migrate_cluster
from callwarden.store.sealing import SECRET_FILE, Sealer
from callwarden.store.tables import recorded
from callwarden_policy.errors import SetupError

_PROOF = select(recorded.c.state).where(recorded.c.name == "key")


def join(state: Path, cluster: Cluster) -> Sealer:
    with contextlib.closing(Postgres(cluster, "writer")) as connection:
        migrate_cluster(cluster, connection)
        if not (proof := stored_proof(connection)):
            if (state / MARK_FILE).exists():
                raise SetupError(
                    "This workspace has had state in PostgreSQL, but the database that state.postgres names is "
                    f"empty. Correct the address or restore it; or, to start anew, delete {state / MARK_FILE}."
                )
            first = Sealer(state, create=True, given=cluster.key)
            with connection.transaction():
                proof = stored_proof(connection) or store_proof(connection, first)
    has_key = cluster.key or (state / SECRET_FILE).exists()
    if not has_key or proof_of(sealer := Sealer(state, create=False, given=cluster.key)) != proof:
        raise SetupError(
            "This node does not have the key that the state in PostgreSQL is sealed with. Give every node the "
            f"same `state.key`; the first node has it there, or in {state.name}/{SECRET_FILE}."
        )
    (state / MARK_FILE).touch()
    return sealer


def proof_of(sealer: Sealer) -> str:
    return to_json(sealer.digest("cluster", "", b"")).decode()


def stored_proof(connection: Connection) -> str | None:
    row = connection.one(_PROOF)
    return row["state"] if row else None


def store_proof(connection: Connection, sealer: Sealer) -> str:
    connection.execute(insert(recorded).values(name="key", state=proof_of(sealer)))
    return proof_of(sealer)
