"""The audit through a running service."""

import asyncio
import json

import pytest

from callwarden import AsyncClient
from callwarden.client import CallwardenError, NotFound, Unauthenticated
from tests.audit.support import audit, listed, said
from tests.support.issuer import issuing
from tests.support.service import cli, eventually, serving

TOOLS = """
    from callwarden_sandbox import Context, tool

    @tool(risk="read", tenants=["acme", "globex"])
    def echo(text: str) -> str:
        return text

    @tool(risk="high", sources=["shop"])
    def refund(ctx: Context, amount: int) -> int:
        return len(ctx.query("SELECT id FROM orders"))

    @tool(risk="read", tenants=["globex"], sensitive=["plan"])
    def merger(plan: str = "") -> int:
        return 1
"""


@pytest.fixture(scope="module")
def issuer():
    with issuing() as running:
        yield running


@pytest.fixture(scope="module")
def service(tmp_path_factory, issuer, place_state):
    place_state(root := tmp_path_factory.mktemp("reading"))
    settings = f"""
        sources: {{shop: {{path: orders.csv, tenants: [acme, globex]}}}}
        oidc: [{{issuer: '{issuer.url}', audience: callwarden, tenant: acme}}]
        audit:
          checkpoint_minutes: 0.005
          checkpoints_to: [{{folder: kept}}, {{file: acme.jsonl, tenant: acme}}]
    """
    files = {"tools/shop.py": TOOLS, "orders.csv": "id\n1\n2\n", "callwarden.yaml": settings}
    with serving(root, files) as running:
        running.client("globex").call("echo", {"text": "theirs"})
        yield running
    assert "Traceback" not in running.log
    assert "later than the checkpoints" not in said(
        "verify", "-w", running.root, "--checkpoint", running.root / "kept"
    )


@pytest.fixture(scope="module")
def auditor(service):
    return service.client("acme", "aud", ["auditor"])


@pytest.fixture(scope="module")
def operator(service):
    return service.client("ops", "op", ["operator"])


@pytest.fixture(scope="module")
def agent(service):
    return service.client(delegate=True)


def test_an_auditor_sees_nothing_of_another_tenant(service, auditor, operator, agent):
    agent.call("echo", {"text": "ours"})
    agent.call("refund", {"amount": 1})
    [theirs] = operator.search_audit(tenant="globex", kind="outcome")
    seen = [
        json.dumps([auditor.search_audit(1000), auditor.audit_checkpoint(), auditor.count_calls()]),
        *(b"".join(auditor.export_audit(form)).decode() for form in ("jsonl", "csv", "ocsf")),
        eventually(lambda: (service.root / "acme.jsonl").exists())
        and (service.root / "acme.jsonl").read_text(),
    ]
    assert "ours" in seen[0]
    for text in seen:
        assert not any(word in text for word in ("globex", "theirs", '"ops"', "merger", "withheld"))
    assert auditor.search_audit(call_id=theirs["call_id"]) == []
    with pytest.raises(NotFound):
        auditor.call_story(theirs["call_id"])


def test_an_attempt_on_another_tenants_tool_reads_like_an_unknown_name(auditor, operator, agent):
    real, absent = (agent.call(name, {"plan": "x"}).call_id for name in ("merger", "qqqqqq"))

    def shape(call_id, name):
        [record] = auditor.search_audit(call_id=call_id)
        placed = ("seq", "previous", "time", "call_id", "hash")
        return json.dumps({key: value for key, value in record.items() if key not in placed}).replace(
            name, "X"
        )

    assert shape(real, "merger") == shape(absent, "qqqqqq")
    assert operator.call_story(real)["hidden_because"][0]["code"] == "wrong_tenant"


def test_only_readers_read_and_each_attempt_is_recorded(service, issuer, auditor, agent):
    confined = service.connect(token=issuer.token(roles=["operator"]))
    refused = [
        (agent, ""),
        (service.client("acme", "maya", ["approver"]), ""),
        (auditor, "initech"),
        (confined, "initech"),
    ]
    for client, tenant in refused:
        for ask in (
            client.search_audit,
            client.count_calls,
            client.audit_checkpoint,
            lambda c=client, **f: list(c.export_audit(**f)),
        ):
            with pytest.raises(Unauthenticated, match="PERMISSION_DENIED"):
                ask(tenant=tenant)
    assert len(service.audit(tenant="acme", kind="audit_read", status="denied")) == 12
    assert len(service.audit(tenant="acme", kind="audit_export", status="denied")) == 4
    assert {each["tenant"] for each in confined.search_audit(1000)} == {"acme"}
    auditor.search_audit(tool="nothing")
    read = service.audit(kind="audit_read")[-1]
    assert (read["details"]["caller"]["subject"], read["details"]["filters"]["tool"], read["records"]) == (
        "aud",
        "nothing",
        0,
    )
    with pytest.raises(CallwardenError, match=r"INVALID_ARGUMENT.*not a time"):
        auditor.search_audit(since="yesterday")


def test_a_story_tells_the_whole_call(service, agent):
    held = agent.for_user("ana").call("refund", "{'amount': '20',}", run_id="run-7")
    service.client("acme", "maya", ["approver"]).approve(held.call_id, "fine \x1b[2J")
    assert agent.for_user("ana").wait(held.call_id, 30).output == 2
    remote = {
        "CALLWARDEN_API_KEY": service.key("acme", "aud", ["auditor"]),
        "CALLWARDEN_ADDRESS": service.grpc,
    }
    story = json.loads(said("story", held.call_id, "--json", env=remote))
    assert story == json.loads(said("story", held.call_id, "--json", "-w", service.root))
    assert (story["sent"], story["arguments"], story["outcome"]["status"]) == (
        {"amount": "20"},
        {"amount": 20},
        "ok",
    )
    assert [(each["status"], each["revision"]) for each in story["decisions"]] == [
        (status, held.policy_revision) for status in ("pending_approval", "allowed")
    ]
    text = said("story", held.call_id, env=remote)
    print(text)
    for part in (
        "end_user=ana",
        "{'amount': '20',}",
        "Repaired",
        "by=maya",
        "SELECT id FROM orders",
        "cpu_seconds=",
        "run=run-7",
    ):
        assert part in text
    assert "\x1b" not in text
    assert len(listed("--run", "run-7", env=remote)) == 4
    assert "own tenant" in audit("list", "--tenant", "initech", env=remote).output


def test_large_records_come_in_several_pages(auditor, agent):
    made = [agent.call("echo", {"text": str(n) * 900_000}, run_id="large").call_id for n in range(6)]
    assert [each["call_id"] for each in auditor.search_audit(run_id="large", kind="decision")] == made
    assert b"".join(auditor.export_audit(run_id="large")).count(b"\n") == 12


def test_following_misses_nothing_and_ends_with_the_key(service, agent):
    key = service.key("acme", "aud", ["auditor"])
    made = [agent.call("echo", {"text": "a"}, run_id="followed").call_id]
    stream = service.connect(api_key=key).follow_audit(5, run_id="followed", kind="outcome")
    seen = [next(stream)["call_id"]]
    for _ in range(2):
        service.client("globex").call("echo", {"text": "a"}, run_id="followed")
        made.append(agent.call("echo", {"text": "a"}, run_id="followed").call_id)
        seen.append(next(stream)["call_id"])
    assert seen == made
    cli("keys", "revoke", "-w", service.root, key)
    with pytest.raises(Unauthenticated):
        next(stream)


def test_the_async_client_reads_the_same(service, auditor, agent):
    call_id = agent.call("echo", {"text": "a"}).call_id

    async def read():
        async with AsyncClient(service.grpc, api_key=service.key("acme", "aud", ["auditor"])) as client:
            stream = client.follow_audit(1, call_id=call_id)
            followed = await anext(stream)
            await stream.aclose()
            export = b"".join([piece async for piece in client.export_audit("csv", call_id=call_id)])
            return await client.call_story(call_id), followed, export

    story, followed, export = asyncio.run(read())
    assert (story, [followed]) == (auditor.call_story(call_id), auditor.search_audit(1, call_id=call_id))
    assert export == b"".join(auditor.export_audit("csv", call_id=call_id))


def test_failed_logins_are_counted_without_what_was_sent(service):
    key = service.key("initech")
    for credential in [key[:-8] + "canary00", *(f"cw_canary{n}" for n in range(60)), "canary.jwt"]:
        with pytest.raises(Unauthenticated):
            service.connect(api_key=credential).list_tools()
    eventually(lambda: sum(each["attempts"] for each in service.audit(tenant="", kind="login_failed")) == 61)
    [aimed] = service.audit(tenant="initech", kind="login_failed")
    assert (aimed["reasons"], aimed["keys"]) == ({"wrong_secret": 1}, {key.split("_")[1]: 1})
    assert aimed["details"]["peers"] == {"127.0.0.1": 1}
    assert "canary" not in json.dumps(service.audit(kind="login_failed"))


def test_changes_of_tools_and_settings_are_recorded(service):
    settings = (service.root / "callwarden.yaml").read_text()
    new = "tools: [{name: count, description: Count., risk: read, tenants: [initech], command: [wc]}]"
    for files, change in (
        ({"tools/new.yaml": new}, "added"),
        ({"tools/new.yaml": new.replace("read", "low")}, "changed"),
        ({"tools/new.yaml": None, "callwarden.yaml": settings + "result_hours: 2\n"}, "removed"),
    ):
        assert service.edit(files)["problems"] == []
        for tenant in ("", "initech"):
            eventually(
                lambda t=tenant, c=change: [
                    r
                    for r in service.audit(tenant=t, kind="tools_changed")
                    if list(r.get(c, ())) == ["count"]
                ]
            )
    assert len(service.audit(tenant="acme", kind="tools_changed")) == 1
    assert list(service.audit(kind="settings_changed")[-1]["added"]) == ["result_hours"]
