"""The recipes, their tests, and the commands that check and test rules."""

import json
import os
import subprocess

import jsonschema_rs
import pytest

from callwarden_policy.opa.bundle import Bundle
from tests.support.service import cli, serving, write
from tests.workbench.shop import FILES, LIMIT, rules

SHOP = {
    "callwarden.yaml": "sources: {shop: {path: customers.csv, tenants: [acme]}}",
    "customers.csv": "name,email,phone\nAnn,ann@acme.example,+1 555 0100\n",
    "rego/egress.rego": rules(
        'egress_only contains ["mail.example", "[2001:db8::1]:8443"] if input.tool.name == "send_email"'
    ),
    "tools/sql.yaml": FILES["tools/sql.yaml"],
    "tools/all.py": '''
        from callwarden_sandbox import tool

        @tool(risk="low")
        def refund_order(amount: float, currency: str = "USD") -> None:
            """Refund."""

        @tool(risk="low")
        def transfer_funds(amount: float) -> None:
            """Transfer."""

        @tool(risk="low")
        def send_email(to: list[str], cc: list[str] | None = None) -> None:
            """Send."""

        @tool(risk="read", labels=["multi_tenant"])
        def read_file(path: str, tenant: str = "acme") -> None:
            """Read."""

        @tool(risk="read", labels=["business_hours"])
        def phone() -> None:
            """Phone."""
    ''',
}


@pytest.fixture(scope="module")
def recipes(pytestconfig):
    return pytestconfig.rootpath / "examples/recipes"


def test_their_tests_cover_every_line(recipes, tmp_path):
    done = cli(
        "policy", "test", "-w", write(tmp_path, {}), "--draft", recipes, "--min-coverage", 100, "--json"
    )
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)["files"]) == 6


def test_regal_passes(pytestconfig):
    command = [pytestconfig.rootpath / ".tools/programs/bin/regal", "lint", "rego", "examples/recipes"]
    quiet = os.environ | {"REGAL_DISABLE_VERSION_CHECK": "1"}
    done = subprocess.run(command, cwd=pytestconfig.rootpath, env=quiet, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_they_govern_real_calls_together(recipes, tmp_path):
    files = SHOP | {f"rego/{path.name}": path.read_text() for path in recipes.glob("*.rego")}
    with serving(tmp_path, files) as service:
        assert (service.health()["problems"], service.health()["warnings"]) == ([], [])
        client = service.client()
        for tool, arguments, status in [
            ("refund_order", {"amount": 100}, "ok"),
            ("refund_order", {"amount": 101}, "pending_approval"),
            ("refund_order", {"amount": -5}, "denied"),
            ("refund_order", {"amount": 5, "currency": "GBP"}, "denied"),
            ("send_email", {"to": ["Ann@Acme.example"]}, "ok"),
            ("send_email", {"to": ["ann@acme.example"], "cc": ["bob@globex.example"]}, "denied"),
            ("read_file", {"path": "acme/a"}, "ok"),
            ("read_file", {"path": "acme/a", "tenant": "globex"}, "denied"),
        ]:
            assert client.call(tool, arguments).status == status, (tool, arguments)
        assert service.client("initech").call("phone").error.code == "outside_business_hours"

        query = {"sql": "SELECT email, phone FROM customers"}
        [[email, _]] = client.call("run_sql", query).output["rows"]
        [[cleared, phone]] = service.client(roles=["agent", "support"]).call("run_sql", query).output["rows"]
        assert ("ann" in email, cleared, "555" in phone) == (False, "ann@acme.example", False)

        held = client.call("transfer_funds", {"amount": 10_001}).call_id
        service.client(subject="ann", roles=["approver"]).approve(held)
        assert client.call("transfer_funds", {"amount": 10_001}).status == "pending_approval"
        service.client(subject="bob", roles=["approver"]).approve(held)
        assert client.wait(held).status == "ok"
    assert cli("policy", "replay", "-w", tmp_path).returncode == 0


def test_missed_lines_and_failures_are_named(tmp_path):
    test = 'package t\ntest_it if count(data.callwarden.rules.deny) == 1 with input.tool.name as "other"'
    write(tmp_path, {"rego/a.rego": rules("", LIMIT.replace("; ", "\n")), "rego/a_test.rego": test})
    done = cli("policy", "test", "-w", tmp_path, "--min-coverage", 90)
    assert (done.returncode, done.stdout.split()[-3:]) == (1, ["rego/a.rego", "0%", "3,4"])
    write(tmp_path, {"rego/a_test.rego": test.replace("== 1", "== 9")})
    assert "rego/a_test.rego:2: test_it" in cli("policy", "test", "-w", tmp_path).stderr


def test_check_knows_the_tools_parameters(tmp_path):
    write(tmp_path, FILES | {"rego/rules.rego": rules(LIMIT.replace("amount", "amout"))})
    done = cli("policy", "check", "-w", tmp_path)
    assert done.returncode == 1
    assert "rego/rules.rego:2" in done.stderr
    assert "Did you mean 'amount'?" in done.stderr


def test_the_decision_schema_describes_what_opa_answers(opa, tmp_path):
    Bundle.of({"a.rego": rules('deny contains "No."').encode()}).write(tmp_path)
    command = [opa, "eval", "-b", tmp_path, "-f", "raw", "data.callwarden.decision"]
    answer = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    jsonschema_rs.validate(json.loads(cli("policy", "schema", "decision").stdout), answer)
