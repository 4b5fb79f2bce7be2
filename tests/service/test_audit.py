import contextlib
import json
import sqlite3

import pytest

from tests.support.service import cli, eventually, serving

SECRET = "canary-4242-4242"
FILES = {
    "tools/cards.py": """
        import time
        from pydantic import BaseModel, SecretStr
        from callwarden_sandbox import ToolError, tool

        class Login(BaseModel):
            password: SecretStr

        @tool(risk="low", sensitive=["card"])
        def charge(card: str, then: str = "return", login: Login | None = None) -> str:
            print(card)
            if then == "refuse":
                raise ToolError(f"{card} was declined")
            return card if then == "return" else int(card)

        @tool(risk="read")
        def echo(text: str) -> str:
            print("ran")
            return text
    """,
    "rego/cards.rego": """
        package callwarden.rules
        deny contains input.arguments.card if input.arguments.then == "deny"
        require_approval contains input.arguments.card if input.arguments.then == "hold"
    """,
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("audit"), FILES) as running:
        yield running


def test_a_call_leaves_its_decision_and_outcome(service):
    result = service.client(delegate=True).for_user("ana").call("echo", {"text": "hello"}, run_id="run-1")
    decision, outcome = json.loads(cli("audit", "show", "-w", service.root, result.call_id).stdout)
    assert (decision["kind"], decision["status"], decision["revision"]) == (
        "decision",
        "allowed",
        result.policy_revision,
    )
    assert (decision["tenant"], decision["run_id"], decision["details"]["caller"]["end_user"]) == (
        "acme",
        "run-1",
        "ana",
    )
    assert decision["details"]["arguments"] == {"text": "hello"}
    assert decision["tool_version"] == decision["details"]["input"]["tool"]["version"]
    assert (outcome["status"], outcome["previous"]) == ("ok", decision["hash"])
    assert (outcome["details"]["output"]["type"], outcome["details"]["output"]["bytes"]) == ("string", 7)
    assert outcome["details"]["usage"]["peak_memory_mb"] > 1
    listed = cli(
        "audit", "list", "-w", service.root, "--end-user", "ana", "--status", "ok"
    ).stdout.splitlines()
    assert len(listed) == 2
    assert result.call_id in listed[1]


def test_sensitive_values_are_nowhere_in_clear(service):
    client = service.client()
    results = [
        *(
            client.call("charge", {"card": SECRET, "then": then})
            for then in ("return", "refuse", "crash", "deny", "hold")
        ),
        client.call("charge", {"card": "1", "login": {"password": SECRET}}, idempotency_key=SECRET),
        client.call("charge", {"crad": SECRET}),
        client.call("charge", {"card": [SECRET]}),
        client.call("charge", f'{{"card": "{SECRET}"'),
        client.call("chrage", {"card": SECRET}),
        client.check("charge", {"card": SECRET}),
    ]
    assert (
        " ".join(each.status for each in results)
        == "ok failed failed denied pending_approval ok invalid invalid invalid invalid ok"
    )
    assert results[0].output == SECRET
    for path in service.state.rglob("*"):
        assert not path.is_file() or SECRET.encode() not in path.read_bytes(), path
    assert SECRET not in service.log + service.get("/metrics")[1]
    first, second = (
        service.audit(call_id=each.call_id, kind="decision")[0]["details"]["arguments"]
        for each in results[:2]
    )
    assert (first["card"] == second["card"], second["then"]) == (True, "refuse")


def test_what_a_model_wrote_cannot_steer_the_terminal(service):
    result = service.client().call("echo", {"text": "\x1b[2J\u202e\x9b"})
    printed = cli("audit", "show", "-w", service.root, result.call_id).stdout
    assert printed.isascii()
    assert json.loads(printed)[0]["details"]["arguments"]["text"] == "\x1b[2J\u202e\x9b"


def test_if_the_audit_cannot_be_written_the_tool_does_not_run(service):
    client = service.client()
    with contextlib.closing(sqlite3.connect(service.state / "state.db")) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT raise(FAIL, 'disk full'); END"
        )
        refused = client.call("echo", {"text": "a"})
        assert (refused.status, refused.error.code, refused.stdout) == ("failed", "audit_unavailable", "")
        assert service.get("/readyz")[0] == 503
        database.execute("DROP TRIGGER full")
    eventually(lambda: service.get("/readyz")[0] == 200)
    assert client.call("echo", {"text": "a"}).stdout == "ran\n"
    assert cli("audit", "verify", "-w", service.root).returncode == 0


def test_an_outcome_that_cannot_be_written_is_not_released(service):
    client = service.client()
    with contextlib.closing(sqlite3.connect(service.state / "state.db")) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON audit WHEN new.kind = 'outcome' BEGIN SELECT raise(FAIL, 'full'); END"
        )
        read, written = client.call("echo", {"text": "a"}), client.call("charge", {"card": "unrecorded"})
        database.execute("DROP TRIGGER full")
    assert (read.status, read.output, written.status, written.output) == ("failed", None, "unknown", None)
    assert client.wait(written.call_id, 20).status == "unknown"


def test_verify_locates_an_edit_and_needs_a_checkpoint_for_a_cut(start, tmp_path):
    service = start(FILES)
    client = service.client()
    for number in range(5):
        client.call("echo", {"text": str(number)})
    service.process.terminate()
    service.process.wait()
    (tmp_path / "checkpoint.json").write_text(cli("audit", "checkpoint", "-w", service.root).stdout)

    def verify_after(sql, *options):
        with contextlib.closing(sqlite3.connect(service.state / "state.db")) as database, database:
            database.execute(sql)
        done = cli("audit", "verify", "--workspace", service.root, *options)
        return done.returncode, done.stdout + done.stderr

    code, printed = verify_after("DELETE FROM audit WHERE seq > 8")
    assert (code, "Not checked" in printed) == (0, True)
    code, printed = verify_after("SELECT 1", "--checkpoint", tmp_path / "checkpoint.json")
    assert (code, "cut off" in printed) == (1, True)
    code, printed = verify_after(
        """UPDATE audit SET details = replace(details, '"text":"1"', '"text":"9"')"""
    )
    assert (code, "tenant 'acme', writer 'node-0', record 3: its details were changed" in printed) == (
        1,
        True,
    )
