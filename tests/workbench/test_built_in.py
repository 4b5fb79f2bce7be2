"""Analytics tools and plans, in a call's story and in the workbench."""

import json
import shutil
from pathlib import Path

import pytest

from tests.audit.support import said
from tests.console.support import Visitor
from tests.support.service import cli, eventually, serving

EXAMPLES = Path(__file__).parents[2] / "examples"
RULES = """
    package callwarden.rules

    deny contains "No totals." if {
        input.tool.name == "rank_entities"
        "orders.total" in input.query.columns
    }

    deny contains "No sales." if {
        input.tool.name == "compare_periods"
        input.arguments.metric == "sales"
    }
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    root = tmp_path_factory.mktemp("built_in") / "shop"
    shutil.copytree(EXAMPLES / "shop", root)
    with serving(root, {"rego/more.rego": RULES}) as started:
        yield started


@pytest.mark.parametrize(
    ("tool", "arguments", "says"),
    [
        ("rank_entities", {"metric": "sales", "dimension": "region"}, "may read input.query"),
        ("compare_periods", {"metric": "revenue", "period": "November 2026"}, "may read input.arguments"),
    ],
)
def test_an_imagined_call_is_not_allowed_where_a_real_one_is_denied(service, tool, arguments, says):
    assert service.client().check(tool, arguments).status == "denied"
    with Visitor(service) as visitor:
        visitor.sign_in(service.key("acme", "aud", ["auditor"]))
        page = visitor.submit("policy/explain", tool=tool, arguments=json.dumps(arguments), roles="agent")
    assert says in page.text


def test_an_analytics_call_is_judged_if_no_rule_reads_what_is_unresolved(service):
    call = ("--tool", "aggregate_metric", "--arguments", '{"metrics": ["revenue"]}')
    done = cli("policy", "explain", "-w", service.root, "--json", "--tenant", "acme", *call)
    assert json.loads(done.stdout)["decision"] == {"effect": "allow", "risk": "read"}


def test_an_imagined_analytics_call_has_its_tenants_sources(service):
    words = ("policy", "explain", "-w", service.root, "--json")
    real = json.loads(cli(*words, service.client().check("describe_model").call_id).stdout)
    imagined = json.loads(cli(*words, "--tenant", "acme", "--tool", "describe_model").stdout)
    assert imagined["input"]["tool"] == real["input"]["tool"]
    assert imagined["input"]["tool"]["sources"]


def test_the_example_takes_the_recipes(service, tmp_path):
    for folder in (service.root / "rego", EXAMPLES / "recipes"):
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    done = cli("policy", "check", "-w", service.root, "--draft", tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_plan_can_be_imagined(service):
    plan = json.dumps({"steps": [{"id": "a", "value": 1}]})
    done = cli(
        "policy",
        "explain",
        "-w",
        service.root,
        "--json",
        "--tenant",
        "acme",
        "--tool",
        "run_plan",
        "--arguments",
        plan,
    )
    assert json.loads(done.stdout)["decision"]["effect"] == "allow"


def test_a_plans_story_leads_to_its_steps(service):
    plan = service.client().run_plan({"steps": [{"id": "a", "tool": "list_tables", "arguments": {}}]})
    step = plan.output["steps"]["a"]["call_id"]
    eventually(lambda: service.audit(call_id=plan.call_id, kind="task"))
    told = said("story", "-w", service.root, plan.call_id)
    assert f"t{plan.call_id}" in told and step in told
    with Visitor(service) as visitor:
        visitor.sign_in(service.key("acme", "aud", ["auditor"]))
        assert f"audit/calls/{step}" in visitor.get(f"audit/calls/{plan.call_id}").text


def test_an_erasure_counts_the_tasks_that_it_takes(service):
    client = service.client(delegate=True).for_user("ana")
    client.wait_task(client.submit("count_primes", {"below": 5}), 30)
    assert "1 tasks" in said(
        "erase", "-w", service.root, "--tenant", "acme", "--end-user", "ana", "--dry-run"
    )


def test_a_siem_gets_a_sign_in_as_one(service):
    with Visitor(service) as visitor:
        visitor.sign_in(service.key("globex", "aud", ["auditor"]))
    event = json.loads(
        said("export", "-w", service.root, "--tenant", "globex", "--kind", "signed_in", "--format", "ocsf")
    )
    assert (event["type_uid"], event["status"], event["user"]["name"]) == (300201, "Success", "aud")


def test_a_story_shows_what_repaired_text_was_read_as(service):
    call = service.client().call("count_primes", "{'below': 9,}")
    assert '{"below": 9}' in said("story", "-w", service.root, call.call_id)
