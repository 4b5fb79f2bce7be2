import asyncio
import dataclasses
import json
import shutil

import pytest

from callwarden.identity.caller import Caller
from callwarden.workbench import api, revisions
from callwarden.workbench.offline import load, own_sandbox
from callwarden.workspace.layout import Workspace
from callwarden_policy.errors import SetupError
from tests.support.service import cli, write
from tests.workbench.shop import FILES, LIMIT, SECRET, rules


@pytest.fixture
def explain(opa, past):
    def run(name, tenant=None, state=past.state, **options):
        return api.explain_call(opa, state, past.ids[name], tenant=tenant, **options)

    return run


def deciding(explanation):
    return [rule["place"] for rule in explanation.rules if rule["decides"]]


def test_an_old_decision_is_reproduced_by_its_own_revision(explain, past):
    [old], [new] = explain("large"), explain("later")
    assert (old.revision, old.same_as_recorded, deciding(old)) == (past.first, True, ["rego/rules.rego:2"])
    assert (new.same_as_recorded, deciding(new)) == (True, ["rego/rules.rego:4"])
    files = api.policy_files(past.state, old.revision, tenant="acme")
    assert files["rego/rules.rego"].splitlines()[1] == LIMIT


def test_a_held_call_has_two_decisions(explain, past):
    held, approved = explain("held")
    assert (held.decision["effect"], approved.decision["effect"]) == ("require_approval", "allow")
    name, line = deciding(held)[0].split(":")
    text = api.policy_files(past.state, held.revision, tenant=None)[name]
    assert text.splitlines()[int(line) - 1].startswith("require_approval contains")


def test_a_hidden_call_names_the_rule_that_hid_the_tool(explain):
    [explanation] = explain("hidden")
    assert (explanation.decision, deciding(explanation)) == (None, ["rego/rules.rego:3"])


def test_a_secret_stays_one(explain):
    [explanation] = explain("login")
    assert (explanation.same_as_recorded, explanation.decision["limits"]) == (True, [{"rows": 7}])
    assert SECRET not in json.dumps(dataclasses.asdict(explanation))
    [by_draft] = explain(
        "login", files={"a.rego": rules('deny contains "x" if input.arguments.password == ""')}
    )
    assert by_draft.decision is None
    assert "input.arguments.password" in by_draft.note


def test_another_tenant_s_call_does_not_exist(explain):
    with pytest.raises(SetupError, match="has no call"):
        explain("theirs", tenant="acme")
    assert "acme" not in json.dumps(dataclasses.asdict(explain("theirs", tenant="globex")[0]))


def test_a_call_that_policy_never_saw_says_so(explain):
    with pytest.raises(SetupError, match="did not decide"):
        explain("invalid")


def test_a_kept_revision_that_was_swapped_is_not_believed(explain, past, tmp_path):
    state = shutil.copytree(past.state, tmp_path / "state")
    original = revisions.load(state, past.first)
    other = next(path for path in revisions.kept(state) if past.first not in path.name)
    shutil.copy(other, revisions.path_of(state, past.first))
    [explanation] = explain("large", state=state)
    assert (explanation.decision, explanation.recorded) == (None, {"effect": "deny"})
    revisions.keep(state, original)
    assert explain("large", state=state)[0].same_as_recorded


def test_a_revision_can_be_written_out_and_has_the_same_hash(past, tmp_path):
    assert past.first in cli("policy", "revisions", "-w", past.root).stdout
    cli("policy", "revisions", "-w", past.root, past.first, "--to", tmp_path / "old")
    assert (tmp_path / "old/rules.rego").read_text() == FILES["rego/rules.rego"]
    assert (
        past.first
        in cli("policy", "check", "-w", past.root, "--no-tools", "--draft", tmp_path / "old").stdout
    )


def test_the_command_explains_a_past_call(past):
    printed = cli("policy", "explain", "-w", past.root, past.ids["large"]).stdout
    assert f"Recorded: deny\nRevision {past.first}: the same" in printed
    assert 'yes deny rego/rules.rego:2 "At most 500."' in " ".join(printed.split())


def test_an_imagined_call_has_the_input_of_a_real_one(past, explain, tmp_path):
    draft = write(
        tmp_path, {"a.rego": rules('deny contains "No totals." if "orders.total" in input.query.columns')}
    )
    words = ("policy", "explain", "-w", past.root, "--json", "--tenant", "acme", "--subject", "bot")
    done = cli(
        *words,
        "--tool",
        "run_sql",
        "--arguments",
        '{"sql": "FROM orders"}',
        "--draft",
        draft,
        "--time",
        "2027-03-01T10:00+01:00",
    )
    imagined = json.loads(done.stdout)
    assert [rule["place"] for rule in imagined["rules"] if rule["decides"]] == ["rego/a.rego:2"]
    real = explain("small")[0].input
    assert imagined["input"].keys() == real.keys() | {"usage"}
    assert (imagined["input"]["caller"], imagined["time"]) == (real["caller"], "2027-03-01T09:00:00.000000Z")


@pytest.fixture(scope="module")
def imagine(opa, past):
    async def catalogue():
        workspace = Workspace(past.root)
        async with own_sandbox(workspace) as (sandbox, folder):
            return (await load(workspace, sandbox, folder)).catalogue

    tools = asyncio.run(catalogue())

    def run(tool, arguments, of="acme", tenant="acme", policy=past.first, **options):
        caller = Caller(of, "bot", ("agent",))
        return api.explain_imagined(
            opa, past.state, policy, tools, caller, tool, arguments, tenant=tenant, **options
        )

    return run


def test_an_imagined_call_is_judged_by_a_revision_or_a_draft(imagine):
    assert deciding(imagine("pay", '{"amount": 501}')) == ["rego/rules.rego:2"]
    assert imagine("wire", '{"amount": 1}', approvers=["ann"]).decision["effect"] == "allow"
    by_draft = imagine("pay", "{}", policy={"rego/a.rego": rules("deny contains json.marshal(input)")})
    assert by_draft.decision == {"effect": "deny"}
    assert "globex" not in json.dumps(dataclasses.asdict(by_draft))


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (("pay", "{}", "globex", "acme"), "must be of the tenant"),
        (("wire", '{"amount": 1}', "globex", "globex"), "No tool is named"),
        (("pay", '{"amount": "much"}'), "before policy is asked"),
    ],
)
def test_an_imagined_call_stays_in_its_tenant_and_is_validated(imagine, call, says):
    with pytest.raises(SetupError, match=says):
        imagine(*call)
