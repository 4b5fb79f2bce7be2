"""Carries a workspace's state from SQLite to PostgreSQL, in one transaction that is verified before it commits."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from sqlalchemy import MetaData, NullPool, Table, bindparam, column, insert, select, table, text

from callwarden.audit.verify import Report, verify
from callwarden.store import shelf
from callwarden.store.connection import Connection, Row
from callwarden.store.database import exclusively
from callwarden.store.joining import proof_of, store_proof, stored_proof
from callwarden.store.lease import locked
from callwarden.store.location import DATABASE_FILE, MARK_FILE, Cluster
from callwarden.store.postgres import Postgres
from callwarden.store.schema import engine_for, migrate_cluster, migrate_file
from callwarden.store.sealing import SECRET_FILE, Sealer
from callwarden.store.sqlite import Sqlite
from callwarden.store.tables import recorded
from callwarden_policy.errors import SetupError

MOVED_FILE = f"{DATABASE_FILE}.moved"
_MOVED = select(recorded.c.state).where(recorded.c.name == "moved")
_GO_ON = text("SELECT setval(pg_get_serial_sequence('audit', 'id'), max(id)) FROM audit")
_NAMES = text("SELECT name FROM sqlite_master WHERE type = 'table'")
_ANALYSE = text("ANALYZE")


def move(state: Path, cluster: Cluster, told: Callable[[str, int], None]) -> Report:
    """`told` gets each table's name and count. DBOS's tables stay: a node gives unfinished tasks new workflows."""
    if not (state / DATABASE_FILE).exists():
        raise SetupError(f"There is nothing to move: {state} has no {DATABASE_FILE}.")
    with contextlib.ExitStack() as stack:
        stack.enter_context(_alone(state))
        sealer = Sealer(state, create=False)
        if proof_of(Sealer(state, create=False, given=cluster.key)) != proof_of(sealer):
            raise SetupError(
                f"state.key must hold the content of {state / SECRET_FILE}, which sealed the state."
            )
        migrate_file(state)
        source = stack.enter_context(contextlib.closing(Sqlite(state)))
        target = stack.enter_context(contextlib.closing(Postgres(cluster, "move", 3600)))
        migrate_cluster(cluster, target)
        with source.transaction(keep=False), target.transaction():
            target.be_patient()
            if (report := verify(source)).faults:
                raise SetupError("The audit is broken, so nothing was moved. See: callwarden audit verify")
            tables = _tables(cluster, source)
            digests = {each.name: _digest(_rows(source, each)) for each in tables}
            receipt = f'"{_digest(digests.items())[0]}"'
            earlier = target.one(_MOVED)
            if not (earlier and earlier["state"] == receipt):  # Else only the steps below were cut short.
                if stored_proof(target) or any(target.one(select(each).limit(1)) for each in tables):
                    raise SetupError("The PostgreSQL database already holds state. Give an empty one.")
                for each in tables:
                    _copy(source, target, each)
                    if _digest(_rows(target, each)) != digests[each.name]:
                        raise SetupError(f"The table {each.name} did not arrive as it is. Nothing was moved.")
                    told(each.name, digests[each.name][1])
                _copy_files(state, target)
                store_proof(target, sealer)
                target.execute(insert(recorded).values(name="moved", state=receipt))
                target.execute(_GO_ON)
        target.execute(_ANALYSE)
        if (arrived := verify(target, [report.checkpoint])).faults:
            raise SetupError("\n  ".join(["The audit does not verify in PostgreSQL:", *arrived.faults]))
        (state / MARK_FILE).touch()
        source.execute(text("PRAGMA wal_checkpoint(TRUNCATE)")).fetchall()
        source.close()
        (state / DATABASE_FILE).rename(state / MOVED_FILE)
        return arrived


@contextlib.contextmanager
def _alone(state: Path) -> Iterator[None]:
    with exclusively(state):  # No process can take a name meanwhile.
        for path in state.glob("*-*.lock"):
            if (lock := locked(state, path.stem)) is None:
                raise SetupError(f"A service or command is using the state, as {path.stem}. Stop it first.")
            lock.close()
        yield


def _tables(cluster: Cluster, source: Connection) -> list[Table]:
    """Whichever the migrations make in both databases, so that a new one cannot be forgotten."""
    made, here = MetaData(), {row[0] for row in source.execute(_NAMES)} - {"alembic_version"}
    made.reflect(engine_for(cluster, "move", poolclass=NullPool), only=lambda name, _: name in here)
    return made.sorted_tables


def _rows(connection: Connection, each: Table) -> Iterator[Row]:
    return connection.stream(select(each).order_by(*each.primary_key))


def _copy(source: Connection, target: Connection, each: Table) -> None:
    names = [part.name for part in each.c]
    add = insert(table(each.name, *map(column, names))).values({name: bindparam(name) for name in names})
    for row in source.stream(select(each)):
        target.execute(add, **dict(row))


def _copy_files(state: Path, target: Connection) -> None:
    for folder in shelf.FOLDERS:
        here = shelf.Shelf(state, folder, None)
        for name in here.listing():
            if found := here.get(name):
                target.execute(shelf.PUT, folder=folder, name=name, content=found[0], written=found[1])


def _digest(rows: Iterable[Iterable[object]]) -> tuple[str, int]:
    digest, count = hashlib.sha256(), 0
    for row in rows:
        digest.update(repr(tuple(row)).encode())
        count += 1
    return digest.hexdigest(), count
