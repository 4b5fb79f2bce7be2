"""From SQLite to PostgreSQL, and the refusals that keep a node from the wrong state."""

import contextlib
import importlib
import pkgutil

import pytest
import sqlalchemy

import callwarden
from callwarden.store import location
from callwarden.store.database import Unreachable, reading
from callwarden.store.postgres import Postgres, compiled
from callwarden.store.schema import migrate_cluster
from callwarden.store.store import Store
from callwarden.store.tables import api_keys
from callwarden_policy.errors import SetupError
from tests.audit.support import append, call, said
from tests.cluster.support import KEY, TOOLS
from tests.support.effects import counted_effects
from tests.support.service import ADDRESS_FILE, change, cli, eventually, serving, write


@pytest.fixture(autouse=True)
def _as_new_processes(monkeypatch):
    """These tests change the setting, which a process reads once."""

    class Forgetful(dict):
        def __contains__(self, state):
            return False

    monkeypatch.setattr(location, "_found", Forgetful())


def refusal(root):
    with pytest.raises(SetupError) as raised:
        Store(root / ".callwarden", "node")
    return str(raised.value)


def move(root):
    return cli("state", "move", "-w", root)


def test_everything_is_carried_over(tmp_path, state_server):
    with counted_effects(tmp_path) as effects:
        with serving(tmp_path, {"callwarden.yaml": "venv: venv", "tools/work.py": TOOLS}) as service:
            key, approver_key = service.key(), service.key(subject="bo", roles=["approver"])
            client = service.connect(api_key=key)
            written = client.call("write", {"name": "once"}, idempotency_key="k")
            held, artifact = client.call("pay", {"name": "held"}), client.call("large").artifacts[0]
            task = client.submit("pay", {"name": "task"})
            eventually(lambda: client.get_task(task).status == "pending_approval")
            before = service.audit()
            (tmp_path / "checkpoint.json").write_text(said("checkpoint", "-w", tmp_path))
            state_server.hold_state_of(tmp_path)
            assert "Stop it first" in move(tmp_path).stderr
        assert "callwarden state move" in refusal(tmp_path)
        assert "verify in PostgreSQL" in (moved := move(tmp_path)).stdout, moved.stderr
        assert "nothing to move" in move(tmp_path).stderr

        with serving(tmp_path) as service:
            client, approver = service.connect(api_key=key), service.connect(api_key=approver_key)
            assert service.audit()[: len(before)] == before
            assert client.call("write", {"name": "once"}, idempotency_key="k").call_id == written.call_id
            assert len(b"".join(client.download(artifact.id))) == artifact.size
            assert [approver.approve(each.call_id).status for each in approver.list_approvals()] == ["ok"] * 2
            assert client.wait(held.call_id, 20).output == "held"
            assert client.wait_task(task, 30).result.output == "task"
            assert effects.counts() == {"once": 1, "held": 1, "task": 1}
    assert "They agree" in said("verify", "-w", tmp_path, "--checkpoint", tmp_path / "checkpoint.json")
    assert not (tmp_path / ".callwarden/state.db").exists()


def test_a_move_happens_whole_or_not_at_all(tmp_path, state_server):
    root, other = append(tmp_path / "a", [call("a\0\x01", n) for n in range(300)]), tmp_path / "b"
    append(other, [call("b", 1)])
    database = state_server.hold_state_of(root)
    cluster = location.configured(root / ".callwarden")
    with contextlib.closing(Postgres(cluster)) as connection:
        migrate_cluster(cluster, connection)
    state_server.execute(database, "ALTER TABLE writers ADD CONSTRAINT never CHECK (false)")
    assert "did not finish" in move(root).stderr
    state_server.execute(database, "ALTER TABLE writers DROP CONSTRAINT never")
    assert "300 audit records" in move(root).stdout

    (root / ".callwarden/state.db.moved").rename(root / ".callwarden/state.db")  # As if cut short at the end.
    assert "300 audit records" in move(root).stdout

    write(other, {ADDRESS_FILE: (root / ADDRESS_FILE).read_text()})
    assert "already holds state" in move(other).stderr
    assert "OK: 300 records" in said("verify", "-w", root)


def test_a_broken_audit_is_not_moved(tmp_path, state_server):
    change(
        append(tmp_path, [call("a", n) for n in range(3)]) / ".callwarden", "DELETE FROM audit WHERE seq = 2"
    )
    state_server.hold_state_of(tmp_path)
    assert "The audit is broken" in move(tmp_path).stderr


def test_a_node_refuses_the_wrong_key_and_the_wrong_database(tmp_path, state_server):
    first, second = tmp_path / "a", tmp_path / "b"
    state_server.hold_state_of(first)
    append(first, [call("a", 1)])
    write(second, {ADDRESS_FILE: (first / ADDRESS_FILE).read_text()})
    assert "does not have the key" in refusal(second)
    write(second, {"callwarden.yaml": f"state: {{postgres: {{file: {ADDRESS_FILE}}}, key: {{file: key}}}}"})
    assert "64 hexadecimal digits" in refusal(write(second, {"key": "short"}))
    assert "does not have the key" in refusal(write(second, {"key": KEY}))
    append(
        write(second, {"key": f"\ufeff{(first / '.callwarden/secret.key').read_text()}\r\n"}), [call("a", 2)]
    )

    state_server.hold_state_of(first)
    assert "is empty" in refusal(first)
    assert "hunter2" not in refusal(write(first, {ADDRESS_FILE: "hunter2"}))
    write(first, {ADDRESS_FILE: state_server.conninfo("absent").replace("canary-password", "hunter2")})
    assert "authentication failed" in (said_of_it := refusal(first))
    assert "hunter2" not in said_of_it
    assert "has no `state` setting" in refusal(write(first, {ADDRESS_FILE: None, "callwarden.yaml": ""}))


def test_a_process_whose_lease_ran_out_cannot_write(tmp_path, state_server):
    database = state_server.hold_state_of(tmp_path)
    with contextlib.closing(Store(tmp_path / ".callwarden", "node")) as old:
        state_server.execute(database, "UPDATE writers SET holder = 'another'")
        with pytest.raises(Unreachable), old.writing.transaction():
            old.writing.execute(sqlalchemy.delete(api_keys))
        assert "another has taken its name" in eventually(lambda: old.outage)
        assert not old.has_held_since(old.epoch)


def test_postgresql_reads_every_statement(tmp_path, state_server):
    """But for those that move SQLite's rows between its pages."""
    state_server.hold_state_of(tmp_path)
    append(tmp_path, [])
    names = [each.name for each in pkgutil.walk_packages(callwarden.__path__, "callwarden.")]
    texts = {
        compiled(value)[0]
        for name in names
        if "sqlalchemy" in importlib.util.find_spec(name).loader.get_source(name) and "migrations" not in name
        for value in vars(importlib.import_module(name)).values()
        if isinstance(value, sqlalchemy.Select | sqlalchemy.UpdateBase)
    }
    assert len(texts) > 70
    with reading(tmp_path / ".callwarden") as connection:
        for number, text in enumerate(each for each in texts if "rowid" not in each):
            connection.execute(sqlalchemy.text(f"PREPARE p{number} AS {text}"))
