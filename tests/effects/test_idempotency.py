import contextlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwarden import Client
from tests.support.effects import counted_effects
from tests.support.service import cli, eventually, serving

FILES = {
    "tools/writes.py": """
        import os, time
        from callwarden_sandbox import Context, ToolError, tool
        from world import effect

        def act(name, then, ctx):
            effect(name)
            if then == "die":
                os._exit(1)
            if then == "fail":
                raise ToolError("Busy.", retryable=True)
            time.sleep({"nap": 0.5, "hang": 60}.get(then, 0))
            return ctx.idempotency_key

        @tool(risk="low")
        def write(name: str, ctx: Context, then: str = "", amount: float = 1) -> str:
            return act(name, then, ctx)

        @tool(risk="low", repeatable=True)
        def append(name: str, ctx: Context) -> str:
            return act(name, "", ctx)

        @tool(risk="low", idempotent=True)
        def put(name: str, ctx: Context, then: str = "") -> str:
            return act(name, then, ctx)

        @tool(risk="low")
        def long_text() -> str:
            return "x" * 5000

        @tool(risk="read")
        def read(name: str, ctx: Context, then: str = "") -> str:
            return act(name, then, ctx)
    """,
    "rego/rules.rego": "package callwarden.rules",
}


@pytest.fixture
def agent(service, tenant):
    return service.client(tenant, delegate=True)


def age(service, call_id):
    service.change(
        "UPDATE calls SET updated_at = :then WHERE id = :id", then="2020-01-01T00:00:00.000000Z", id=call_id
    )


def test_a_key_gives_one_effect(service, effects, tenant, agent):
    first = agent.call("write", {"name": tenant, "amount": 2}, idempotency_key="k")
    again = service.client(tenant).call("write", {"amount": 2.0, "name": tenant}, idempotency_key="k")
    assert (first.output, first.replayed, again.output, again.replayed, again.call_id) == (
        "k",
        False,
        "k",
        True,
        first.call_id,
    )
    for tool, arguments in [("write", {"name": tenant, "amount": 3}), ("append", {"name": tenant})]:
        assert agent.call(tool, arguments, idempotency_key="k").error.code == "idempotency_conflict"
    assert effects[tenant] == 1
    assert service.audit(tenant=tenant, kind="replay")[0]["repeats"] == first.call_id


def test_a_key_belongs_to_its_caller(service, effects, tenant, agent):
    callers = [agent, agent.for_user("ana"), service.client(tenant, "other"), service.client(f"{tenant}-2")]
    assert not any(caller.call("write", {"name": tenant}, idempotency_key="k").replayed for caller in callers)
    assert effects[tenant] == 4


@pytest.mark.parametrize("key", ["k", None])
def test_repeats_at_once_wait_for_the_first(effects, tenant, agent, key):
    with ThreadPoolExecutor(8) as threads:
        results = list(
            threads.map(
                lambda _: agent.call("write", {"name": tenant, "then": "nap"}, idempotency_key=key), range(8)
            )
        )
    assert len({(result.status, result.call_id, result.output) for result in results}) == 1
    assert (results[0].status, sum(result.replayed for result in results), effects[tenant]) == ("ok", 7, 1)


def test_without_a_key_an_identical_call_is_a_retry_for_ten_minutes(service, effects, tenant, agent):
    def call(**options):
        return agent.call("write", {"name": tenant}, **options)

    first = call(run_id="r", tool_call_id="call_0")
    assert (first.output, call(tool_call_id="call_1").call_id) == (first.call_id, first.call_id)
    age(service, first.call_id)
    assert call(run_id="r", tool_call_id="call_0").replayed
    assert not call(run_id="another", tool_call_id="call_0").replayed
    assert not call(idempotency_key="deliberate").replayed
    assert effects[tenant] == 3


def test_a_tool_call_id_alone_is_never_a_key(effects, tenant, agent):
    results = [
        agent.call("write", {"name": tenant + letter}, run_id="r", tool_call_id="query:0") for letter in "aba"
    ]
    assert [result.replayed for result in results] == [False, False, True]
    results = [agent.call(tool, {"name": tenant}) for tool in ("append", "append", "read", "read")]
    assert (len({result.call_id for result in results}), effects[tenant]) == (4, 4)


def test_a_repeat_is_authorised_but_not_charged(service, tenant, agent):
    rules = 'package callwarden.rules\nbudgets contains {"caller": {"calls": 1, "calls_per_minute": 1}}\n'
    service.edit({"rego/rules.rego": rules + 'deny contains "Once." if input.usage.caller.calls > 0'})
    first = agent.call("write", {"name": tenant}, idempotency_key="k")
    assert agent.call("write", {"name": tenant}, idempotency_key="k").status == "ok"
    assert agent.report_usage("").calls == 1
    service.edit({"rego/rules.rego": rules + 'deny contains "No more." if input.tool.name == "write"'})
    for result in (agent.call("write", {"name": tenant}, idempotency_key="k"), agent.wait(first.call_id)):
        assert (result.status, result.error.code, result.output) == ("denied", "rights_changed", None)


def test_keys_outlive_results(service, effects, tenant, agent):
    service.edit({"callwarden.yaml": (service.root / "callwarden.yaml").read_text() + "result_hours: 0.0001"})
    first = agent.call("write", {"name": tenant}, idempotency_key="k")
    eventually(lambda: agent.wait(first.call_id).status == "expired")
    again = agent.call("write", {"name": tenant}, idempotency_key="k")
    assert (again.replayed, again.error.code, "ended as ok" in again.error.message) == (
        True,
        "result_not_kept",
        True,
    )
    assert effects[tenant] == 1


@pytest.mark.parametrize(("finding", "total"), [("happened", 1), ("did-not-happen", 2)])
def test_an_unknown_outcome_is_never_run_again_until_settled(service, effects, tenant, agent, finding, total):
    arguments = {"name": tenant, "then": "die"}
    first = agent.call("write", arguments, idempotency_key="k")
    age(service, first.call_id)
    assert {
        first.status,
        agent.call("write", arguments, idempotency_key="k").status,
        agent.call("write", arguments).status,
    } == {"unknown"}
    assert (effects[tenant], first.error.retryable) == (1, False)
    assert first.call_id in cli("calls", "unknown", "-w", service.root).stdout
    settled = [
        cli("calls", "settle", "-w", service.root, first.call_id, finding, "--note", "Looked.")
        for _ in range(2)
    ]
    assert [each.returncode for each in settled] == [0, 1]
    assert agent.call("write", arguments, idempotency_key="k").status == ("ok" if total == 1 else "unknown")
    assert (
        effects[tenant],
        service.audit(call_id=first.call_id, kind="settlement")[0]["details"]["note"],
    ) == (total, "Looked.")


@pytest.mark.parametrize(
    ("tool", "runs", "retryable"), [("read", 3, True), ("put", 3, True), ("write", 1, False)]
)
def test_only_what_is_safe_is_retried(effects, tenant, agent, tool, runs, retryable):
    result = agent.call(tool, {"name": tenant, "then": "fail"}, idempotency_key="k")
    assert (result.status, result.error.retryable, effects[tenant]) == ("failed", retryable, runs)
    assert agent.call(tool, {"name": tenant, "then": "fail"}, idempotency_key="k").replayed is not retryable


def test_the_client_resends_safely_when_a_reply_is_lost(service, effects, tenant):
    """A relay drops the first connection once the tool has acted, instead of passing its reply on."""
    host, port = service.grpc.split(":")

    def pump(source, target, lossy):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and not (lossy and effects[tenant]):
                target.sendall(data)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def relay():
        for lossy in (True, False):
            near, far = listener.accept()[0], socket.create_connection((host, port))
            threading.Thread(target=pump, args=(near, far, False), daemon=True).start()
            threading.Thread(target=pump, args=(far, near, lossy), daemon=True).start()

    with socket.create_server((host, 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        with Client(f"{host}:{listener.getsockname()[1]}", api_key=service.key(tenant)) as client:
            result = client.call("append", {"name": tenant})
    assert (result.replayed, effects[tenant]) == (True, 1)


def test_a_crash_in_mid_call_gives_unknown(tmp_path):
    arguments = {"name": "once", "then": "hang"}
    with counted_effects(tmp_path) as effects:
        with (
            serving(tmp_path, FILES | {"callwarden.yaml": "venv: venv"}) as service,
            ThreadPoolExecutor(1) as threads,
        ):
            threads.submit(service.client().call, "write", arguments, idempotency_key="k")
            eventually(lambda: effects["once"])
            service.process.kill()
        with serving(tmp_path) as service:
            result = service.client().call("write", arguments, idempotency_key="k")
            assert (result.status, result.replayed, effects["once"]) == ("unknown", True, 1)
            assert [each["status"] for each in service.audit(call_id=result.call_id)] == [
                "allowed",
                "unknown",
            ]


def test_a_replay_keeps_to_its_own_size_budget(tenant, agent):
    first = agent.call("long_text", idempotency_key="k")
    again = agent.call("long_text", idempotency_key="k", max_output_bytes=1000)
    assert (again.replayed, len(json.dumps(again.output)) < 1100) == (True, True)
    assert json.loads(b"".join(agent.download(again.artifacts[0].id))) == first.output
