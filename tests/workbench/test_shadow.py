import json

import psutil
import pytest

from callwarden.workbench import api
from tests.support.service import cli, eventually, serving
from tests.workbench.shop import FILES, INTERNS, LIMIT, ROWS, SECRET, rules

QUOTES = 'charges contains {"name": input.arguments.password, "amount": 1} if input.tool.name == "login"'
SHADOWED = FILES | {
    "callwarden.yaml": FILES["callwarden.yaml"] + "\nshadow_policy: draft",
    "draft/new.rego": rules(LIMIT.replace("500", "200"), ROWS, QUOTES),
}


def shadowing(service, times=1):
    eventually(lambda: service.log.count("Shadowing calls") >= times)


def test_differences_are_recorded_and_never_enforced(tmp_path):
    with serving(tmp_path, SHADOWED) as service:
        shadowing(service)
        acme = service.client()
        results = [
            acme.call("pay", {"amount": 100}),
            acme.call("pay", {"amount": 300}),
            service.client("globex").call("pay", {"amount": 300}),
            acme.call("login", {"user": "ann", "password": SECRET}),
            service.client(roles=["agent", "intern"]).call("pay"),
        ]
        assert [result.status for result in results] == ["ok"] * 4 + ["denied"]
        eventually(lambda: len(service.audit(kind="shadow")) == 4)
        assert SECRET not in json.dumps(service.audit())

        service.edit({"draft/new.rego": "package", "rego/touched.rego": rules()})
        assert "shadow_policy" in eventually(lambda: service.health()["warnings"])[0]
        assert service.health()["status"] == "ok"
        assert acme.call("pay", {"amount": 201}).status == "ok"
        eventually(lambda: len(service.audit(kind="shadow")) == 5)

    report = api.shadow_differences(service.state, tenant="acme")
    assert (report.unchanged, report.unjudged, list(report.by_tenant)) == (1, 0, ["acme"])
    assert report.by_rule == {
        "+ rego/new.rego:2": {"allow -> deny": 2},
        "+ rego/new.rego:4": {"allow: charges": 1},
    }
    printed = cli("policy", "shadow", "-w", tmp_path).stdout
    assert "6 decisions: 5 change" in printed
    assert "- rego/rules.rego:3  hidden -> visible" in printed
    assert cli("audit", "verify", "-w", tmp_path).returncode == 0


def test_a_stuck_draft_holds_up_no_call_and_every_call_is_accounted_for(tmp_path):
    calls = 40
    with serving(tmp_path, SHADOWED | {"draft/new.rego": rules(LIMIT, INTERNS, ROWS, "# same")}) as service:
        shadowing(service)
        client, process = service.client(), psutil.Process(service.process.pid)
        client.call("pay")
        eventually(lambda: service.audit(kind="shadow_tally"))
        [opa] = [each for each in process.children() if each.name() == "opa" and each.nice() > process.nice()]
        opa.suspend()
        for _ in range(calls):
            assert client.call("pay", {"note": "x" * 900_000}).status == "ok"
        opa.kill()
        eventually(lambda: any("shadow_policy" in each for each in service.health()["warnings"]))
    report = api.shadow_differences(service.state, tenant=None)
    assert report.unchanged + report.unjudged == calls + 1
    assert report.unjudged_by_tool["pay"]["queue_full"] > 0


def test_without_shadowed_calls_there_is_no_report(past):
    with pytest.raises(api.SetupError, match="shadow_policy"):
        api.shadow_differences(past.state, tenant=None)
