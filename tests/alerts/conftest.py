"""A workspace whose one figure the tests set, a channel that they read, and schedules of a second."""

import itertools
import json
import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.issuer import issuing
from tests.support.service import eventually, serving, write
from tests.support.sites import site

EVERY_SECOND, SELDOM = "* * * * * *", "0 9 29 2 *"
_MODEL = """
version: "0.2.0"
semantic_model:
  - name: tills
    custom_extensions: [{vendor_name: CALLWARDEN, data: '{"source": "tills", "time_zone": "UTC"}'}]
    datasets:
      - name: takings
        source: takings
        fields:
          - {name: day, expression: {dialects: [{dialect: ANSI_SQL, expression: day}]}, dimension: {is_time: true}}
          - {name: shop, expression: {dialects: [{dialect: ANSI_SQL, expression: shop}]}, dimension: {is_time: false}}
          - name: amount
            expression: {dialects: [{dialect: ANSI_SQL, expression: amount}]}
            custom_extensions: [{vendor_name: CALLWARDEN, data: '{"unit": "EUR"}'}]
    metrics:
      - name: sales
        expression: {dialects: [{dialect: ANSI_SQL, expression: SUM(takings.amount)}]}
        ai_context: {synonyms: [revenue]}
      - name: average
        expression: {dialects: [{dialect: ANSI_SQL, expression: AVG(takings.amount)}]}
"""
RULES = """
package callwarden.rules

require_approval contains "Somebody must look." if {
    "watched" in input.caller.roles
    input.tool.name == "aggregate_metric"
}

require_approval contains "Somebody must agree." if {
    "junior" in input.caller.roles
    input.tool.name == "create_alert"
}

deny contains "Not the takings." if {
    "blind" in input.caller.roles
    "takings" in input.query.tables
}
"""
_names = itertools.count()


class World:
    def __init__(self, root, hook, issuer):
        self.root, self.hook, self.issuer = root, hook, issuer
        write(root, {"models/tills.yaml": _MODEL, "rego/own.rego": RULES, "secret": "s" * 32})
        write(root, {"callwarden.yaml": self.settings(), "data/takings.csv": ""})
        self.set_takings(100)

    def settings(self, more="", **alerts):
        limits = {"shortest_seconds": 1, "per_caller": 3} | alerts
        hook = f'webhook: "{self.hook.url}/team", signing_secret: {{file: secret}}, use: agents'
        return (
            f"sources: {{tills: {{path: data, shared: true}}}}\n"
            f"channels: {{team: {{{hook}, tenants: [acme, globex]}}}}\n"
            f"public_url: https://callwarden.example\n"
            f"oidc: [{{issuer: '{self.issuer.url}', audience: callwarden}}]\n"
            f"alerts: {json.dumps(limits)}\n{more}"
        )

    def set_takings(self, recent):
        """In the past 7 days, and 100 in the 7 before. Midnight moves neither out of its period."""
        today = datetime.now(UTC).date()
        rows = [(10, "North", 100), *([(3, "North", recent)] if recent is not None else [])]
        lines = [f"{today - timedelta(days)},{shop},{amount}\n" for days, shop, amount in rows]
        (self.root / "new").write_text("day,shop,amount\n" + "".join(lines))
        os.replace(self.root / "new", self.root / "data/takings.csv")

    def told(self, alert):
        sent = (json.loads(asked.body)["data"] for asked in self.hook.asked)
        return [each for each in sent if alert["id"] in each["text"]]


def rule(**changes):
    usual = {"name": f"Rule {next(_names)}", "metric": "sales", "period": "past 7 days"}
    usual |= {"condition": "below", "threshold": 50, "schedule": EVERY_SECOND}
    return {name: value for name, value in (usual | changes).items() if value is not None}


def create(client, **changes):
    result = client.call("create_alert", rule(**changes))
    assert result.status == "ok", result.error
    return result.output


def listed(client, alert):
    found = [each for each in client.call("list_alerts", {}).output["alerts"] if each["id"] == alert["id"]]
    return found[0] if found else None


def reaches(client, alert, status):
    def has_it():
        time.sleep(0.2)
        return (now := listed(client, alert))["status"] == status and now

    return eventually(has_it, 60)


def checks(service, tool="aggregate_metric"):
    made = service.audit(tool=tool, kind="outcome")
    return len([each for each in made if (each["run_id"] or "").startswith("alert-")])


def is_checked_again(service, tool="aggregate_metric"):
    """Waits until a whole check has come and gone."""
    before = checks(service, tool)
    eventually(lambda: time.sleep(0.2) or checks(service, tool) >= before + 3, 60)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with site() as hook, issuing() as issuer:
        yield World(tmp_path_factory.mktemp("alerts") / "workspace", hook, issuer)


@pytest.fixture(scope="module")
def running(world):
    with serving(world.root) as service:
        yield service


@pytest.fixture
def service(world, running):
    yield running
    world.hook.reset()
    world.set_takings(100)
    usual = {"callwarden.yaml": world.settings(), "rego/own.rego": RULES.lstrip("\n")}
    if any((world.root / name).read_text() != text for name, text in usual.items()):
        running.edit(usual)
    for tenant in ("acme", "globex"):
        cleaner = running.client(tenant, "cleaner", ("admin",))
        for each in cleaner.call("list_alerts", {}).output["alerts"]:
            assert cleaner.call("delete_alert", {"id": each["id"]}).status == "ok"


@pytest.fixture
def admin(service):
    return service.client("acme", f"boss{next(_names)}", ("admin",))
