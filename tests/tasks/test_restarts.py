"""Services of their own, which are killed, stopped and set to keep little."""

import contextlib
import select
import socket
import socketserver
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from callwarden import Client, NotFound
from tests.support.effects import counted_effects
from tests.support.service import cli, eventually, serving
from tests.tasks.workspace import FILES, SETTINGS, reaches, reports


@pytest.fixture
def effects(tmp_path):
    with counted_effects(tmp_path) as counted:
        yield counted


@contextlib.contextmanager
def one_address(target):
    """Stands for a fixed port: it leads to whatever `target` lists last."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(target[-1].split(":")) as service:
                while data := (ready := select.select([self.request, service], [], [])[0][0]).recv(1 << 16):
                    (self.request if ready is service else service).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def query(service, sql):
    with contextlib.closing(sqlite3.connect(service.state / "state.db")) as database:
        return database.execute(sql).fetchall()


def kill(service):
    children = psutil.Process(service.process.pid).children(recursive=True)
    service.process.kill()
    service.process.wait()
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_tasks_outlive_their_process_and_no_effect_happens_twice(tmp_path, effects, stop):
    settings = SETTINGS + "shutdown_seconds: 0.2\nconcurrency: {running_per_tenant: 6}\n"
    target = []
    with one_address(target) as address, ThreadPoolExecutor() as threads, contextlib.ExitStack() as stack:
        with serving(tmp_path, FILES | {"callwarden.yaml": settings}) as first:
            target.append(first.grpc)
            client = stack.enter_context(Client(address, api_key=first.key()))
            done = client.wait_task(client.submit("note", {"label": "done"}))
            held = reaches(client, client.submit("pay", {"label": "held"}), "pending_approval")
            acting = [
                reports(client, client.submit("note", {"label": f"acting {n}", "pause": 100})) for n in (0, 1)
            ]
            reading = reports(client, client.submit("count", {"label": "reading", "steps": 4, "pause": 1}))
            watched = threads.submit(lambda: list(client.watch_task(reading)))
            waited = threads.submit(client.wait_task, held)
            queued = [client.submit("note", {"label": f"queued {n}"}) for n in range(5)]
            if stop == "kill":
                kill(first)
        assert first.process.returncode == (-9 if stop == "kill" else 0)
        assert effects["queued 0"] == 0
        with serving(tmp_path) as second:
            target.append(second.grpc)
            assert [client.wait_task(task).status for task in (*acting, *queued)] == ["unknown"] * 2 + [
                "ok"
            ] * 5
            assert client.get_task(done) == done
            second.client("acme", "ann", ("approver",)).approve(held.call_id)
            assert waited.result(60).result.output == "held"
            events = watched.result(60)
            assert [each.event for each in events] == list(range(1, len(events) + 1))
            assert events[-1].status == "ok"
            assert client.submit("note", {"label": "acting 0", "pause": 100}).id == acting[0].id
            assert (effects.counts().pop("reading"), set(effects.counts().values())) == (2, {1})
            assert len(effects.counts()) == 9
            assert "Traceback" not in second.log
    assert cli("audit", "verify", "-w", tmp_path).returncode == 0


def test_a_living_process_takes_over_and_serves_the_others_tasks(tmp_path, effects):
    with serving(tmp_path, FILES) as first, serving(tmp_path) as second:
        key = first.key()
        here, there = first.connect(api_key=key), second.connect(api_key=key)
        stopped = reports(there, here.submit("count", {"pause": 100}))
        assert there.cancel_task(stopped).status == "cancelled"
        held = reaches(there, here.submit("pay", {"label": "taken over"}), "pending_approval")
        [(runner,)] = query(
            first, f"SELECT executor_id FROM workflow_status WHERE workflow_uuid = '{held.id}'"
        )
        dead, living = (first, second) if runner == "node-0" else (second, first)
        kill(dead)
        living.client("acme", "ann", ("approver",)).approve(held.call_id)
        assert living.connect(api_key=key).wait_task(held, 60).status == "ok"
        assert effects["taken over"] == 1


def test_the_engine_is_off_until_needed_and_tasks_outlive_the_loss_of_its_tables(tmp_path, effects):
    with serving(tmp_path, FILES, {"PYTHONPROFILEIMPORTTIME": "1"}) as service:
        key = service.key()
        client = service.connect(api_key=key)
        assert (client.call("count").status, client.list_tasks()) == ("ok", [])
        assert " dbos\n" not in service.log
        assert query(service, "SELECT name FROM sqlite_master WHERE name = 'workflow_status'") == []
        ports = {
            each.laddr for each in psutil.Process(service.process.pid).net_connections() if not each.raddr
        }
        held = reaches(client, client.submit("pay", {"label": "kept"}), "pending_approval")
        assert "dbos._dbos\n" in service.log
        assert {
            each.laddr for each in psutil.Process(service.process.pid).net_connections() if not each.raddr
        } == ports
    with contextlib.closing(sqlite3.connect(service.state / "state.db")) as database:
        database.executescript("PRAGMA foreign_keys = ON; DELETE FROM workflow_status")
    with serving(tmp_path) as service:
        service.client("acme", "ann", ("approver",)).approve(held.call_id)
        assert service.connect(api_key=key).wait_task(held, 60).status == "ok"
    assert effects["kept"] == 1


def test_bounds_revocation_erasure_and_retention(tmp_path, effects):
    settings = SETTINGS + "concurrency: {running_per_tenant: 2}\ntasks: {open_per_caller: 2}\n"
    with serving(tmp_path, FILES | {"callwarden.yaml": settings}) as service:
        client, leaving = service.client(), service.key(subject="leaving")
        ended = client.wait_task(client.submit("count", {"label": "ana@example.com"}))
        innocent = client.wait_task(client.submit("count"))
        running = reports(client, client.submit("count", {"label": "ana@example.com", "pause": 100}))
        queued = client.submit("note", {"label": "for ana@example.com"})
        refused = client.submit("count").result.error
        assert (refused.code, refused.retryable) == ("too_many_tasks", True)
        assert client.submit("note", {"label": "for ana@example.com"}).id == queued.id
        orphan = service.connect(api_key=leaving).submit("note", {"label": "orphan"})
        cli("keys", "revoke", "-w", tmp_path, leaving)

        # The audit has the arguments. Nothing else has them in clear.
        tables = query(service, "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'audit'")
        assert "example.com" not in repr([query(service, f"SELECT * FROM {name}") for (name,) in tables])
        assert query(service, "SELECT DISTINCT serialization FROM operation_outputs") == [("json",)]

        cli("audit", "erase", "-w", tmp_path, "--tenant", "acme", "--containing", "ana@example.com", "--yes")
        for task in (running, queued):
            assert client.wait_task(task, 20).status == "cancelled"
            assert "example.com" not in repr(list(client.watch_task(task)))
        with pytest.raises(NotFound):
            client.get_task(ended)
        assert client.get_task(innocent) == innocent
        assert service.client(subject="leaving").wait_task(orphan).result.error.code == "credential_revoked"
        assert (effects["for ana@example.com"], effects["orphan"]) == (0, 0)

        service.edit({"callwarden.yaml": settings + "result_hours: 0.0005\nartifact_hours: 0.0005\n"})
        brief = client.wait_task(client.submit("export"))
        noted = client.wait_task(client.submit("note", {"label": "once"}, idempotency_key="once"))
        eventually(lambda: not query(service, f"SELECT 1 FROM task_events WHERE task_id = '{noted.id}'"))
        with pytest.raises(NotFound):
            client.get_task(brief)
        with pytest.raises(NotFound):
            list(client.download(brief.result.artifacts[0].id))
        late = client.wait_task(client.submit("note", {"label": "once"}, idempotency_key="once"))
        assert (late.result.error.code, effects["once"]) == ("result_not_kept", 1)
