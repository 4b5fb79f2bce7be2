import asyncio
import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP

from callwarden import AsyncClient, Unavailable
from tests.support.effects import counted_effects
from tests.support.service import cli, eventually, serving

TOOLS = """
    from callwarden_sandbox import Context, ToolError, tool
    from world import effect

    @tool(risk="high", sources=["stock"], sensitive=["card"])
    def refund(name: str, ctx: Context, amount: int = 5, card: str = "") -> list:
        effect(name)
        return [amount, ctx.end_user, ctx.idempotency_key]

    @refund.rule
    def in_stock(name, ctx: Context):
        if name.endswith("stock") and not ctx.query("SELECT * FROM stock WHERE units > 0"):
            raise ToolError("None left.")

    @tool(risk="critical")
    def deploy(name: str) -> None:
        effect(name)

    @tool(risk="high")
    def notify(name: str) -> None:
        effect(name)
"""
RULES = """package callwarden.rules

require_approval contains {"code": "large", "message": "It is large."} if input.arguments.amount > 100

approvers contains 2 if input.arguments.amount > 100

deny_approver contains "Finance approves large refunds." if {
	input.arguments.amount > 1000
	not "finance" in input.approver.roles
}
"""
FILES = {
    "callwarden.yaml": "sources: {stock: {path: stock.csv, shared: true}}\n",
    "stock.csv": "units\n1\n",
    "tools/money.py": TOOLS,
    "rego/money.rego": RULES,
}


@pytest.fixture
def agent(service, tenant):
    return service.client(tenant, delegate=True).for_user("ana")


@pytest.fixture
def approver(service, tenant):
    return service.client(tenant, "bo", ["approver"])


def test_an_approved_call_runs_by_itself_once(service, effects, tenant, agent, approver):
    held = agent.call("refund", {"name": tenant, "card": "canary-card"}, idempotency_key="k1", run_id="r1")
    [shown] = approver.list_approvals()
    assert (shown.call_id, shown.tool, shown.subject, shown.end_user, shown.run_id) == (
        held.call_id,
        "refund",
        "bot",
        "ana",
        "r1",
    )
    assert shown.arguments == {"name": tenant, "amount": 5, "card": "canary-card"}
    assert ([reason.code for reason in shown.reasons], effects[tenant]) == (["risk_tier"], 0)

    assert approver.approve(held.call_id, "canary-card is fine").output == {
        "state": "approved",
        "approvals_missing": 0,
    }
    eventually(lambda: effects[tenant])
    assert agent.wait(held.call_id).output == [5, "ana", "k1"]
    assert (approver.approve(held.call_id).error.code, approver.list_approvals()) == ("already_decided", [])
    assert agent.call("refund", shown.arguments, idempotency_key="k1").replayed
    assert agent.call("refund", shown.arguments, idempotency_key="k2").status == "pending_approval"
    assert effects[tenant] == 1
    story = [
        (each["kind"], each["status"])
        for each in service.audit(call_id=held.call_id)
        if each["kind"] != "access"
    ]
    assert story[:4] == [
        ("decision", "pending_approval"),
        ("review", "approved"),
        ("decision", "allowed"),
        ("outcome", "ok"),
    ]
    assert "canary-card" not in json.dumps(service.audit())


def test_a_rejection_carries_the_comment_and_other_calls_go_on(effects, tenant, agent, approver):
    first, second = (agent.call("notify", {"name": f"{tenant}-{letter}"}) for letter in "ab")
    approver.approve(second.call_id)
    assert approver.reject(first.call_id, "Wrong team.").output["state"] == "rejected"
    for result in (agent.wait(first.call_id), agent.call("notify", {"name": f"{tenant}-a"})):
        assert (result.status, result.error.code, "Wrong team." in result.error.message) == (
            "denied",
            "approval_rejected",
            True,
        )
    assert "rejected by bo" in approver.approve(first.call_id).error.message
    assert (agent.wait(second.call_id).status, effects[f"{tenant}-a"], effects[f"{tenant}-b"]) == ("ok", 0, 1)


def test_who_may_not_review(service, tenant, agent):
    held = agent.call("refund", {"name": tenant, "amount": 2000})
    for client, code in [
        (service.client(tenant, "bot", ["agent", "approver", "finance"]), "own_call"),
        (service.client(tenant, "Ana", ["approver", "finance"]), "own_call"),
        (service.client(tenant, "cy", ["agent", "admin", "finance"]), "not_an_approver"),
        (service.client(tenant, "cy", ["approver"]), "policy_denied"),
        (service.client("elsewhere", "cy", ["approver", "finance"]), "unknown_call"),
    ]:
        assert (client.approve(held.call_id).error.code, client.reject(held.call_id).error.code) == (
            code,
            code,
        )
        assert client.list_approvals() == []
    assert agent.wait(held.call_id, 0).status == "pending_approval"
    assert len(service.audit(call_id=held.call_id, kind="review_refused")) == 8


def test_policy_asks_for_two_people(service, tenant, agent, approver):
    held = agent.call("refund", {"name": tenant, "amount": 200})
    assert approver.approve(held.call_id).output == {"state": "pending", "approvals_missing": 1}
    assert service.client(tenant, "bo", ["approver"]).approve(held.call_id).error.code == "already_approved"
    [shown] = approver.list_approvals(held.call_id)
    assert (shown.approvers_needed, shown.approved_by, "rego/money.rego:3" in shown.rules) == (
        2,
        ["bo"],
        True,
    )
    service.client(tenant, "cy", ["approver"]).approve(held.call_id)
    assert agent.wait(held.call_id).output[0] == 200


def test_reviews_that_race_have_one_winner(service, effects, tenant, agent):
    people = [service.client(tenant, f"person{number}", ["approver"]) for number in range(4)]
    for round_number in range(10):
        held = agent.call("notify", {"name": f"{tenant}-{round_number}"})
        reviews = [
            person.approve if (index + round_number) % 2 else person.reject
            for index, person in enumerate(people)
        ]
        with ThreadPoolExecutor(4) as threads:
            results = [threads.submit(review, held.call_id) for review in reviews]
        [winner] = [each.result().output["state"] for each in results if each.result().status == "ok"]
        ended = (agent.wait(held.call_id).status, effects[f"{tenant}-{round_number}"])
        assert ended == {"approved": ("ok", 1), "rejected": ("denied", 0)}[winner]


def test_a_critical_call_needs_a_fresh_totp_code(service, tenant, agent):
    key = service.key(tenant, "bo", ["approver"])
    approver, first, second = (
        service.connect(api_key=key),
        *(agent.call("deploy", {"name": name}) for name in "ab"),
    )
    assert (
        approver.approve(first.call_id).error.code
        == approver.approve(first.call_id, totp="123456").error.code
        == "mfa_required"
    )
    uri = cli("keys", "totp", "-w", service.root, key).stdout.strip()
    codes = TOTP(base64.b32decode(parse_qs(urlsplit(uri).query)["secret"][0]), 6, SHA1(), 30)
    code = codes.generate(time.time()).decode()
    assert approver.approve(first.call_id, totp=code).status == agent.wait(first.call_id).status == "ok"
    for _ in range(5):
        assert "already used" in approver.approve(second.call_id, totp=code).error.message
    assert (
        "Too many"
        in approver.approve(second.call_id, totp=codes.generate(time.time() + 30).decode()).error.message
    )


@pytest.mark.parametrize(
    ("claims", "age", "status"),
    [
        ({"amr": ["pwd", "mfa"]}, 30, "ok"),
        ({"acr": "gold"}, 30, "ok"),
        ({"amr": ["pwd"]}, 30, "denied"),
        ({"amr": "mfa"}, 30, "denied"),
        ({"amr": ["mfa"]}, 3600, "denied"),
        ({"amr": ["mfa"]}, None, "denied"),
        ({"amr": ["mfa"], "act": {"sub": "some-agent"}}, 30, "denied"),
    ],
)
def test_a_token_shows_mfa_only_with_a_recent_login(service, issuer, tenant, claims, age, status):
    agent = service.connect(token=issuer.token(tenant=tenant))
    held = agent.call("deploy", {"name": tenant})
    token = issuer.token(
        tenant=tenant, sub="bo", roles=["approver"], auth_time=age and time.time() - age, **claims
    )
    assert service.connect(token=token).approve(held.call_id).status == status
    assert agent.wait(held.call_id, 20 if status == "ok" else 0).status == status.replace(
        "denied", "pending_approval"
    )


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda service, key: cli("keys", "revoke", "-w", service.root, key), "credential_revoked"),
        (lambda service, key: cli("disable", "-w", service.root, "key", key), "disabled"),
        (
            lambda service, key: service.edit({"tools/money.py": TOOLS.replace("[amount,", "[amount * 2,")}),
            "approval_void",
        ),
        (
            lambda service, key: service.edit({"rego/money.rego": RULES + 'hide contains "No." if true'}),
            "unknown_tool",
        ),
        (
            lambda service, key: service.edit(
                {"rego/money.rego": RULES + 'deny contains "No." if input.query.tables == []'}
            ),
            "policy_denied",
        ),
        (
            lambda service, key: service.edit(
                {"rego/money.rego": RULES + 'budgets contains {"caller": {"calls": 0}}'}
            ),
            "budget_exceeded",
        ),
        (
            lambda service, key: service.edit({"stock.csv": "units\n0\n", "rego/money.rego": RULES + "\n"}),
            "business_rule",
        ),
    ],
)
def test_everything_is_checked_again_before_it_runs(service, effects, tenant, approver, change, code):
    key = service.key(tenant)
    held = service.connect(api_key=key).call("refund", {"name": f"{tenant}-stock"})
    change(service, key)
    assert approver.approve(held.call_id).status == "ok"
    assert (service.client(tenant).wait(held.call_id, 30).error.code, effects[f"{tenant}-stock"]) == (code, 0)


def test_a_revoked_approver_no_longer_counts(service, effects, tenant, agent, approver):
    held, key = agent.call("refund", {"name": tenant, "amount": 200}), service.key(tenant, "cy", ["approver"])
    service.connect(api_key=key).approve(held.call_id)
    cli("keys", "revoke", "-w", service.root, key)
    approver.approve(held.call_id)
    assert (eventually(approver.list_approvals)[0].approved_by, effects[tenant]) == (["bo"], 0)
    service.client(tenant, "di", ["approver"]).approve(held.call_id)
    assert agent.wait(held.call_id).status == "ok"


def test_the_runtime_can_stream(service, tenant, agent):
    approver_key, held = service.key(tenant, "bo", ["approver"]), agent.call("notify", {"name": tenant})
    agent_key, stream = service.key(tenant, delegate=True), agent.watch(held.call_id)
    assert next(stream).status == "pending_approval"

    async def main():
        async with (
            AsyncClient(service.grpc, api_key=approver_key) as person,
            AsyncClient(service.grpc, api_key=agent_key) as bot,
        ):
            async for result in bot.for_user("ana").watch(held.call_id):
                if result.status == "pending_approval":
                    await person.approve((await person.list_approvals())[0].call_id)
            return result.status

    assert asyncio.run(main()) == list(stream)[-1].status == "ok"


def test_the_command_line(service, tenant, agent):
    env = {"CALLWARDEN_ADDRESS": service.grpc, "CALLWARDEN_API_KEY": service.key(tenant, "bo", ["approver"])}
    held = agent.call("notify", {"name": "\u202eeno"})
    assert '{"name": "\\u202eeno"}' in cli("approvals", "list", env=env).stdout
    assert (
        "callwarden-defaults/"
        in json.loads(cli("approvals", "show", held.call_id, env=env).stdout)["rules"][0]
    )
    assert [cli("approvals", verb, held.call_id, env=env).returncode for verb in ("approve", "reject")] == [
        0,
        1,
    ]
    env["CALLWARDEN_API_KEY"] = service.key(tenant, delegate=True)
    assert json.loads(cli("wait", held.call_id, "--end-user", "ana", env=env).stdout)["status"] == "ok"


def test_approvals_survive_a_crash_and_expire(tmp_path):
    settings = "venv: venv\n" + FILES["callwarden.yaml"]
    with counted_effects(tmp_path) as effects:
        with serving(tmp_path, FILES | {"callwarden.yaml": settings}) as service:
            lasting = service.client().call("notify", {"name": "lasting"})
            service.edit({"callwarden.yaml": settings + "approval_hours: 0.0001"})
            brief = service.client().call("notify", {"name": "brief"}, idempotency_key="k")
            service.process.kill()
        with serving(tmp_path) as service:
            agent, approver = service.client(), service.client("acme", "bo", ["approver"])
            assert agent.wait(brief.call_id, 20).status == approver.approve(brief.call_id).status == "expired"
            assert agent.call("notify", {"name": "brief"}, idempotency_key="k").status == "expired"
            assert approver.approve(lasting.call_id).status == agent.wait(lasting.call_id).status == "ok"
            assert service.audit(call_id=brief.call_id, kind="outcome")[0]["status"] == "expired"
        assert effects.counts() == {"lasting": 1}


def test_a_waiting_runtime_does_not_hold_up_shutdown(start):
    service = start(
        {
            "tools/t.yaml": "tools: [{name: risky, risk: high, command: [echo]}]\n",
            "callwarden.yaml": "shutdown_seconds: 100",
        }
    )
    agent = service.client()
    stream = agent.watch(agent.call("risky").call_id)
    next(stream)
    service.process.terminate()
    assert service.process.wait(30) == 0
    with pytest.raises(Unavailable):
        next(stream)
