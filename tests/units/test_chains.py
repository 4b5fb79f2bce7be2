import contextlib
import subprocess
import sys

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

import callwarden.alerts.rows
import callwarden.tasks.tables  # noqa: F401
from callwarden.audit.journal import Journal
from callwarden.audit.record import Record, details_of
from callwarden.audit.verify import verify
from callwarden.store.database import reading
from callwarden.store.location import cluster_of
from callwarden.store.schema import engine_for
from callwarden.store.store import Store
from callwarden.store.tables import audit, metadata
from callwarden_policy.errors import SetupError
from tests.support.service import change

APPEND = """
import pathlib, sys
from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.store.store import Store
journal = Journal(Store(pathlib.Path(sys.argv[1]), "node"))
for number in range(200):
    with journal.transaction():
        journal.append(Record("acme", "test", {}, {"number": number}))
"""
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@pytest.fixture
def state(tmp_path, place_state):
    place_state(tmp_path)
    with contextlib.closing(Store(tmp_path / ".callwarden", "node")) as store:
        journal = Journal(store)
        with journal.transaction():
            for number in range(5):
                facts = {"call_id": f"c{number}", "tool": "t", "status": "ok", "run_id": "r"}
                journal.append(
                    Record(
                        "acme", "test", facts, {"caller": {"subject": "bot", "end_user": "ana"}, "n": number}
                    )
                )
    return tmp_path / ".callwarden"


def faults_after(state, sql):
    change(state, sql)
    with reading(state) as connection:
        return verify(connection).faults


def test_processes_that_append_at_once_and_after_a_restart_keep_the_chains_whole(tmp_path, place_state):
    place_state(tmp_path)
    for _ in range(2):
        writers = [
            subprocess.Popen([sys.executable, "-c", APPEND, tmp_path / ".callwarden"]) for _ in range(2)
        ]
        assert [writer.wait() for writer in writers] == [0, 0]
    with reading(tmp_path / ".callwarden") as connection:
        report = verify(connection)
    assert (report.records, report.faults) == (800, [])


@pytest.mark.parametrize("column", [column.name for column in audit.c if column.name != "id"])
def test_a_change_to_any_column_is_found(state, column):
    assert faults_after(state, "SELECT 1") == []
    changed = "30" if column == "seq" else f"{column} || '0'"
    assert faults_after(state, f"UPDATE audit SET {column} = {changed} WHERE seq = 3")


@pytest.mark.parametrize(
    ("sql", "says"),
    [
        ("DELETE FROM audit WHERE seq = 1", "record 2: records 1 to 1 are missing"),
        ("DELETE FROM audit WHERE seq IN (2, 3)", "record 4: records 2 to 3 are missing"),
        (
            "UPDATE audit SET seq = 9 WHERE seq = 2; UPDATE audit SET seq = 2 WHERE seq = 3;"
            "UPDATE audit SET seq = 3 WHERE seq = 9",
            "record 2",
        ),
        ("UPDATE audit SET details = '' WHERE seq = 5", "record 5: its details were changed or removed"),
    ],
)
def test_a_break_is_located(state, sql, says):
    assert says in faults_after(state, sql)[0]


@pytest.mark.parametrize("place_state", ["sqlite"], indirect=True)
def test_a_value_of_the_wrong_type_is_located(state):
    sql = "UPDATE audit SET envelope = x'ff', seq = 'x' WHERE seq = 5"
    assert "cannot be read" in faults_after(state, sql)[0]


@given(JSON.filter(lambda value: value is not None))
def test_a_detail_reads_back_and_is_not_in_the_envelope(value):
    first, second = (Record("acme", "test", {}, {"value": value}).row("w", 1, "") for _ in range(2))
    assert [(detail.name, detail.value) for detail in details_of(first["details"])] == [("value", value)]
    assert first["envelope"].partition('"details"')[2] != second["envelope"].partition('"details"')[2]


def test_the_migrations_give_the_declared_schema(state):
    if cluster := cluster_of(state):
        engine = engine_for(cluster, "test", poolclass=sqlalchemy.NullPool)
    else:
        engine = sqlalchemy.create_engine(f"sqlite:///{state}/state.db", poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_state_that_cannot_be_used_whole_is_refused(state):
    (state / "secret.key").rename(state / "elsewhere")
    with pytest.raises(SetupError, match=r"secret\.key is missing|does not have the key"):
        Store(state, "node")
    (state / "elsewhere").rename(state / "secret.key")
    change(state, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match="newer Callwarden"):
        Store(state, "node")
