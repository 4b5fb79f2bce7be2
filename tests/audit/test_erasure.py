"""Erasure and retention reach everything that was stored, and repeat no effect."""

import contextlib
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwarden.client import NotFound
from callwarden.store import calls, tables
from callwarden.store.store import Store
from tests.audit.support import append, audit, call, listed, said
from tests.support.effects import counted_effects
from tests.support.service import cli, eventually, serving

FILES = {
    "callwarden.yaml": "venv: venv\n",
    "tools/people.py": """
        import secrets, time
        from callwarden_sandbox import Context, tool
        from world import effect

        @tool(risk="low")
        def book(name: str, seconds: float = 0) -> str:
            effect(name)
            time.sleep(seconds)
            return name

        @tool(risk="high")
        def pay(name: str) -> str:
            effect(name)
            return name

        @tool(risk="read", cache_seconds=600)
        def profile() -> str:
            return secrets.token_hex()

        @tool(risk="read")
        def report(ctx: Context) -> str:
            ctx.save_file("all.txt", b"." * (256 * 1024 - 5) + b"zed@example.com")
            return "saved"
    """,
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("erasure")
    with counted_effects(root) as effects, serving(root, FILES) as service:
        assert service.health()["problems"] == []
        yield service, effects
    assert "Traceback" not in service.log
    assert "OK" in said("verify", "-w", root)


def erase(service, tenant, *words):
    return audit("erase", "-w", service.root, "--tenant", tenant, "--yes", *words)


def files_with(root, text):
    return [path.name for path in (root / ".callwarden").glob("*.db*") if text.encode() in path.read_bytes()]


def test_a_person_is_erased_everywhere_and_nothing_runs_twice(world):
    service, effects = world
    client = service.client(delegate=True)
    ana, bo = client.for_user("ana-canary"), client.for_user("bo")
    booked = ana.call("book", {"name": "street-canary"}, idempotency_key="k")
    others = bo.call("book", {"name": "bo"}, idempotency_key="k")
    held, artifact = ana.call("pay", {"name": "held-canary"}), ana.call("report").artifacts[0].id
    cached = ana.call("profile").output
    assert ana.call("profile").output == cached
    assert service.client("acme", "aud", ["auditor"]).search_audit(end_user="ana-canary")
    assert listed("-w", service.root, "--end-user", "ana-canary")

    before = service.audit()
    assert "3 stored calls" in erase(service, "acme", "--end-user", "ana-canary", "--dry-run").output
    assert (
        audit(
            "erase", "-w", service.root, "--tenant", "acme", "--end-user", "ana-canary", input="n\n"
        ).exit_code
        == 1
    )
    assert (service.audit(), bool(files_with(service.root, "canary"))) == (before, True)

    done = erase(service, "acme", "--end-user", "ana-canary", "--note", "ticket 7")
    assert listed("-w", service.root, "--end-user", "ana-canary") == []
    assert (done.exit_code, files_with(service.root, "canary")) == (0, []), done.output
    with contextlib.closing(sqlite3.connect(service.state / "state.db")) as database:
        assert database.execute(
            "SELECT id FROM calls WHERE request NOT NULL OR result NOT NULL"
        ).fetchall() == [(others.call_id,)]
        assert (
            database.execute("SELECT 1 FROM approvals UNION SELECT 1 FROM artifact_chunks").fetchall() == []
        )
    assert service.audit(call_id=booked.call_id)[-1]["status"] == "ok"

    again = ana.call("book", {"name": "street-canary"}, idempotency_key="k")
    assert (again.call_id, again.error.code, effects["street-canary"]) == (
        booked.call_id,
        "result_not_kept",
        1,
    )
    assert service.client("acme", "maya", ["approver"]).approve(held.call_id).status == "invalid"
    assert ana.call("profile").output != cached
    with pytest.raises(NotFound):
        ana.read_artifact(artifact)
    assert bo.wait(others.call_id, 0).output == "bo"
    assert service.audit(call_id=others.call_id)[0]["details"]["arguments"]["name"] == "bo"


def test_a_value_is_erased_from_other_peoples_calls_and_only_in_its_tenant(world):
    service, _ = world
    ours, theirs = service.client("one"), service.client("two")
    booked, kept = (each.call("book", {"name": "zed@example.com"}).call_id for each in (ours, theirs))
    artifact = ours.call("report").artifacts[0].id
    assert "2 stored calls, 1 artifacts" in erase(service, "one", "--containing", "zed@example.com").output
    decision = service.audit(call_id=booked)[0]
    assert ("zed@" in str(decision), decision["details"]["caller"]["subject"]) == (False, "bot")
    with pytest.raises(NotFound):
        ours.read_artifact(artifact)
    assert (ours.wait(booked, 0).output, theirs.wait(kept, 0).output) == (None, "zed@example.com")


def test_an_approver_is_erased_from_the_calls_that_they_approved(world):
    service, _ = world
    client, key = service.client("three"), service.key("three", "maya-gone", ["approver"])
    held = client.call("pay", {"name": "rent"})
    service.connect(api_key=key).approve(held.call_id)
    assert client.wait(held.call_id, 20).status == "ok"
    assert (
        "1 keys of this subject are not revoked" in erase(service, "three", "--subject", "maya-gone").output
    )
    cli("keys", "revoke", "-w", service.root, key)
    assert erase(service, "three", "--subject", "maya-gone").exit_code == 0
    assert files_with(service.root, "maya-gone") == []
    assert client.wait(held.call_id, 0).output == "rent"
    assert '"name": "rent"' in said("story", "-w", service.root, held.call_id)


def test_what_others_wrote_about_a_persons_calls_goes_with_them(world):
    service, _ = world
    client, approver = service.client("five", delegate=True), service.client("five", "lee", ["approver"])
    hers, his = (client.for_user(name).call("pay", {"name": "x"}).call_id for name in ("maria", "tom"))
    approver.reject(hers, comment="comment-canary")
    approver.reject(his, comment="kept")
    assert approver.approve(hers).error.code == "already_decided"
    counted = erase(service, "five", "--end-user", "maria", "--dry-run").output
    assert f"{len(service.audit(call_id=hers))} records" in counted
    assert erase(service, "five", "--end-user", "maria").exit_code == 0
    assert {each["kind"] for each in service.audit(call_id=hers)} >= {"review", "review_refused"}
    assert not any(each["details"] for each in service.audit(call_id=hers))
    assert files_with(service.root, "comment-canary") == []
    assert service.audit(call_id=his, kind="review")[0]["details"]["comment"] == "kept"


def test_a_running_call_is_reported_and_left_to_end(world):
    service, effects = world
    client = service.client("four", delegate=True).for_user("cy")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(client.call, "book", {"name": "slow", "seconds": 3})
        eventually(lambda: effects["slow"])
        done = erase(service, "four", "--end-user", "cy")
        assert (done.exit_code, "1 calls are still running" in done.output) == (1, True)
        assert running.result().status == "ok"


def test_retention_erases_what_is_old_and_keeps_the_chain(world):
    service, effects = world
    client = service.client("five")
    booked = client.call("book", {"name": "old-street"}, idempotency_key="k")
    held = client.call("pay", {"name": "waits"})
    append(service.root, [call("five", 1, time="2999-01-01T00:00:00.000000Z")], "cli")
    service.edit({"callwarden.yaml": "venv: venv\naudit: {retention_days: 0.000001}"})
    eventually(lambda: service.audit(call_id=booked.call_id)[-1].get("erased"))
    eventually(lambda: not files_with(service.root, "old-street"))
    assert service.audit(call_id="c1")[0]["details"]["arguments"] == {"n": 1}
    again = client.call("book", {"name": "old-street"}, idempotency_key="k")
    assert (again.error.code, effects["old-street"]) == ("result_not_kept", 1)
    assert client.wait(held.call_id, 0).status == "pending_approval"


def test_no_copy_stays_in_a_database_that_is_too_large_to_rewrite(tmp_path, monkeypatch):
    monkeypatch.setattr("callwarden.audit.scrubbing.can_rewrite_unnoticed", lambda state: False)
    root = append(tmp_path, [call("acme", n, f"canary{n % 3}") for n in range(3000)])
    pick, running = random.Random(0), []
    with contextlib.closing(Store(root / ".callwarden", "node")) as store, store.writing.transaction():
        for n in range(1000):  # Rows that grow out of order make SQLite shift them between pages.
            row = dict.fromkeys(tables.calls.c.keys(), f"{n:09}") | {
                "tenant": "acme",
                "status": "running",
                "result": None,
            }
            row |= {"caller": f'{{"end_user":"canary{n % 3}"}}', "request": bytes(pick.randint(300, 600))}
            store.writing.execute(calls.CREATE, **row)
            running.append(row)
            while len(running) > (3 if n < 999 else 0):
                ending = running.pop(pick.randrange(len(running)))
                calls.change(store.writing, ending, status="ok", result=bytes(pick.randint(80, 900)))
    for number in range(3):
        said("erase", "-w", root, "--tenant", "acme", "--end-user", f"canary{number}", "--yes")
        assert files_with(root, f"canary{number}") == []
    assert "3000 records lack details" in said("verify", "-w", root)
