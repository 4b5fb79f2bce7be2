"""Making, listing and deleting alerts."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from callwarden.alerts.rows import alerts
from callwarden.store.database import reading
from tests.alerts.conftest import SELDOM, create, listed, rule
from tests.support.service import cli

TOOLS = {"create_alert", "list_alerts", "delete_alert"}


def names(client):
    return {tool.name for tool in client.list_tools()}


def test_only_admins_of_a_tenant_with_a_channel_see_the_tools(service, world, admin):
    agent = service.client()
    assert names(admin) >= TOOLS
    assert not TOOLS & names(agent)
    assert not TOOLS & names(service.client("initech", "boss", ("admin",)))
    assert agent.call("create_alert", rule()).error.code == "unknown_tool"
    theirs = create(admin, schedule=SELDOM)

    service.edit({"callwarden.yaml": world.settings(roles=["admin", "agent"])})
    own = create(agent, schedule=SELDOM)
    assert [each["id"] for each in agent.call("list_alerts", {}).output["alerts"]] == [own["id"]]
    assert agent.call("delete_alert", {"id": theirs["id"]}).error.code == "unknown_alert"


def test_the_rule_is_made_exact_but_its_period_keeps_its_words(service, admin):
    filters = [{"dimension": "Shop", "values": ["north"]}]
    made = create(admin, metric="Revenue", filters=filters, schedule="30 9 1 1 *", time_zone="Asia/Shanghai")
    assert made["rule"].items() >= {"metric": "sales", "period": "past 7 days", "channel": "team"}.items()
    assert made["rule"]["filters"] == [{"dimension": "takings.shop", "op": "in", "values": ["North"]}]
    assert made["next_at"].endswith("-01-01T09:30:00+08:00")
    assert listed(admin, made) | {"created": True} == made
    assert service.audit(kind="alert", status="created")


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"metric": "happiness"}, "metric"),
        ({"period": "2025-13"}, "period"),
        ({"filters": [{"dimension": "shop", "values": ["Mars"]}]}, "filters[0].values[0]"),
        ({"condition": "falls_by", "baseline": "whenever"}, "baseline"),
        ({"condition": "falls_by_percent", "threshold": -10}, "threshold"),
        ({"threshold": None}, "threshold"),
        ({"condition": None, "threshold": None}, "condition"),
        ({"report": "pdf"}, "condition"),
        ({"baseline": "year_over_year"}, "baseline"),
        ({"dimensions": ["shop"]}, "dimensions"),
        ({"schedule": "every day"}, "schedule"),
        ({"schedule": "0 9 30 2 *"}, "schedule"),
        ({"time_zone": "Mars/Olympus"}, "time_zone"),
        ({"time_zone": "../zone"}, "time_zone"),
        ({"channel": "elsewhere"}, "channel"),
        ({"name": " "}, "name"),
    ],
)
def test_a_wrong_rule_is_refused_when_it_is_made(admin, changes, field):
    result = admin.call("create_alert", rule(**changes))
    assert (result.status, result.error.faults[0].field) == ("invalid", field)
    assert admin.call("list_alerts", {}).output == {"alerts": []}


@pytest.mark.parametrize(("role", "code"), [("blind", "policy_denied"), ("watched", "alert_needs_approval")])
def test_a_rule_that_policy_would_not_run_is_refused(service, role, code):
    result = service.client("acme", role, ("admin", role)).call("create_alert", rule())
    assert (result.status, result.error.code) == ("denied", code)


def test_creating_can_wait_for_approval_and_a_check_stores_nothing(service):
    junior = service.client("acme", "junior", ("admin", "junior"))
    asked = rule(metric="revenue", schedule=SELDOM)
    assert junior.check("create_alert", asked).arguments["metric"] == "sales"
    held = junior.call("create_alert", asked)
    assert (held.status, junior.call("list_alerts", {}).output) == ("pending_approval", {"alerts": []})
    service.client("acme", "senior", ("approver",)).approve(held.call_id)
    assert listed(junior, junior.wait(held.call_id, timeout=30).output)


def test_the_same_rule_is_one_alert_until_it_is_deleted(admin):
    asked = rule(schedule=SELDOM)
    with ThreadPoolExecutor() as threads:
        made = [each.output for each in threads.map(lambda _: admin.call("create_alert", asked), range(3))]
    assert len({each["id"] for each in made}) == 1
    assert admin.call("delete_alert", {"id": made[0]["id"]}).output["deleted"]
    again = admin.call("create_alert", asked, idempotency_key="k")
    assert again.output["created"]
    assert admin.call("create_alert", asked, idempotency_key="k").replayed
    assert len(admin.call("list_alerts", {}).output["alerts"]) == 1


def test_limits(service, world, admin):
    service.edit({"callwarden.yaml": world.settings(per_tenant=4, shortest_seconds=900)})
    assert admin.call("create_alert", rule(schedule="0,10 9 * * *")).error.code == "schedule_too_frequent"

    def statuses(client, count):
        with ThreadPoolExecutor() as threads:
            results = threads.map(lambda _: client.call("create_alert", rule(schedule=SELDOM)), range(count))
            return sorted(each.error.code if each.error else "ok" for each in results)

    assert statuses(admin, 5) == ["ok"] * 3 + ["too_many_alerts"] * 2
    assert statuses(service.client("acme", "second", ("admin",)), 2) == ["ok", "too_many_alerts"]
    assert statuses(service.client("globex", "second", ("admin",)), 1) == ["ok"]


def test_another_admin_sees_no_rule_and_another_tenant_nothing(service, admin):
    made = create(admin, schedule=SELDOM)
    stranger, colleague = (service.client(tenant, "other", ("admin",)) for tenant in ("globex", "acme"))
    assert listed(stranger, made) is None
    assert stranger.call("delete_alert", {"id": made["id"]}).error.code == "unknown_alert"
    assert listed(colleague, made).keys() == {"id", "name", "status", "owner", "next_at"}
    assert colleague.call("delete_alert", {"id": made["id"]}).status == "ok"
    assert listed(admin, made) is None


@pytest.mark.parametrize("target", [("--subject", "leaver"), ("--containing", "Zebediah")])
def test_erasure_removes_an_alert(service, admin, target):
    made = create(service.client("acme", "leaver", ("admin",)), name="Zebediah's shop", schedule=SELDOM)
    other = create(service.client("globex", "leaver", ("admin",)), name="Zebediah's shop", schedule=SELDOM)
    kept = create(admin, schedule=SELDOM)
    with reading(service.state) as connection:
        assert "Zebediah" not in repr([tuple(row) for row in connection.execute(alerts.select())])
    erased = cli(
        "audit", "erase", "-w", service.root, "--tenant", "acme", *target, "--note", "asked", "--yes"
    )
    assert "1 alerts" in erased.stdout, erased.stderr
    assert listed(admin, made) is None
    assert listed(admin, kept)
    assert listed(service.client("globex", "other", ("admin",)), other)
