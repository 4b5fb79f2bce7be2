import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from callwarden.workbench import api, comparison
from callwarden_policy.errors import SetupError
from tests.support.service import cli, write
from tests.workbench.shop import INTERNS, LIMIT, ROWS, rules

LOWER = LIMIT.replace("500", "200")
DECISIONS = 10


@pytest.fixture
def replay(opa, past):
    def run(*lines, state=past.state, tenant=None, **options):
        return api.replay_draft(opa, state, {"rego/new.rego": rules(*lines)}, tenant=tenant, **options)

    return run


@pytest.fixture
def state(past, tmp_path):
    """A copy to damage."""
    return shutil.copytree(past.state, tmp_path / "state")


def test_the_same_rules_in_other_words_change_nothing(replay):
    report = replay(ROWS, INTERNS, LIMIT.replace("At most", "Up to"))
    assert (report.unchanged, report.changed, report.unjudged, report.never_asked) == (DECISIONS, 0, 0, 1)


def test_a_stricter_rule_is_counted_by_tool_tenant_and_rule(replay, past):
    report = replay(INTERNS, ROWS, LOWER)
    assert report.by_tool == {"pay": {"allow -> deny": 2}}
    assert report.by_tenant == {"acme": {"allow -> deny": 1}, "globex": {"allow -> deny": 1}}
    assert report.by_rule == {"+ rego/new.rego:4": {"allow -> deny": 2}}
    assert [each["call_id"] for each in report.changed_examples] == [past.ids["medium"], past.ids["theirs"]]
    assert report.stricter == 2


def test_a_removed_rule_is_named_as_each_call_s_own_revision_had_it(replay):
    report = replay(INTERNS, ROWS)
    assert report.by_rule == {f"- rego/rules.rego:{line}": {"deny -> allow": 1} for line in (2, 4)}
    assert report.stricter == 0


@pytest.mark.parametrize(
    ("rule", "tool", "changes"),
    [
        (
            'approvers contains 2 if input.tool.name == "wire"',
            "wire",
            {"require_approval: approval": 1, "allow -> require_approval": 1},
        ),
        ('limits contains {"rows": 1} if input.tool.name == "login"', "login", {"allow: limits": 1}),
        ('risk contains "low" if input.tool.name == "report"', "report", {"allow: risk": 1}),
        (
            'limits contains {"rowz": 1} if input.tool.name == "report"',
            "report",
            {"allow -> policy_error": 1},
        ),
        ('deny contains "No." if "orders.total" in input.query.columns', "report", {"allow -> deny": 1}),
    ],
)
def test_approvals_obligations_and_the_queries_of_tool_code_count(replay, rule, tool, changes):
    report = replay(rule, LIMIT, INTERNS, ROWS)
    assert report.by_tool == {tool: changes}
    assert report.by_rule["+ rego/new.rego:2"] == changes


def test_a_rule_that_fails_on_one_call_leaves_the_others_judged(replay):
    report = replay(
        LIMIT,
        INTERNS,
        ROWS,
        'deny contains "x" if { input.tool.name == "pay"; 1 / (input.arguments.amount - 50) > 9 }',
    )
    assert (report.by_tool, report.unchanged) == ({"pay": {"allow -> policy_error": 1}}, DECISIONS - 1)
    assert "new.rego:5" in next(iter(report.by_rule))


def test_rules_see_the_recorded_time(replay):
    report = replay(
        LIMIT, INTERNS, ROWS, 'deny contains "x" if time.now_ns() != time.parse_rfc3339_ns(input.time)'
    )
    assert (report.changed, report.unjudged) == (0, 0)


@pytest.mark.parametrize(
    ("rule", "unjudged", "changed"),
    [
        ('deny contains "x" if input.arguments.user == "ann"', {}, 1),
        (
            'deny contains "x" if count(input.arguments.password) < 8',
            {"login": {"redacted: input.arguments.password": 1}},
            0,
        ),
    ],
)
def test_a_redacted_call_is_judged_unless_the_rules_may_read_the_value(replay, rule, unjudged, changed):
    report = replay(LIMIT, INTERNS, ROWS, rule)
    assert (report.unjudged_by_tool, report.changed) == (unjudged, changed)


def test_usage_that_was_never_counted_is_not_taken_for_none(replay):
    report = replay(
        LIMIT, INTERNS, ROWS, 'deny contains "x" if { input.tool.name == "wire"; input.usage.run.calls > 0 }'
    )
    assert report.unjudged_by_tool == {"wire": {"not_recorded: input.usage": 2}}


def test_a_hidden_call_is_unknown_once_the_hiding_rules_change(replay):
    assert replay(LIMIT, ROWS).unjudged_by_tool == {"pay": {"hidden: input": 1}}


def test_hide_is_also_asked_without_arguments_as_the_service_does(replay):
    report = replay(
        LIMIT, INTERNS, ROWS, 'hide contains "x" if { input.tool.name == "wire"; not input.arguments.amount }'
    )
    assert report.by_tool["wire"] == {"require_approval -> deny": 1, "allow -> deny": 1}


def test_an_erased_call_is_not_judged(replay, past, state):
    with closing(sqlite3.connect(state / "state.db")) as database, database:
        database.execute("UPDATE audit SET details = '' WHERE call_id = ?", [past.ids["medium"]])
    report = replay(LOWER, INTERNS, ROWS, state=state)
    assert (report.changed, report.unjudged_by_tool) == (1, {"pay": {"erased: input": 1}})


def test_records_replay_without_their_revisions(replay, state):
    shutil.rmtree(state / "policy")
    report = replay(LOWER, INTERNS, ROWS, state=state)
    assert report.by_rule == {"+ rego/new.rego:2": {"allow -> deny": 2}}
    assert report.unjudged_by_tool == {"login": {"revision_not_kept": 1}, "pay": {"hidden: input": 1}}


def test_records_of_the_first_release_lack_secrets_and_grants(replay, state):
    with closing(sqlite3.connect(state / "state.db")) as database, database:
        for name in ("secrets", "grants"):
            database.execute(
                "UPDATE audit SET details = replace(details, ?, ?)", [f'"{name}":[]', f'"no_{name}":[]']
            )
    report = replay(
        LIMIT,
        INTERNS,
        ROWS,
        'deny contains "x" if object.get(input.tool, "secrets", null) != []',
        state=state,
    )
    assert (report.unchanged, report.changed) == (DECISIONS, 0)


@pytest.mark.parametrize("lines", [(LOWER, INTERNS, ROWS), (LIMIT, ROWS), (INTERNS, 'risk contains "high"')])
def test_passing_over_untouched_calls_gives_the_same_report(replay, monkeypatch, lines):
    evaluated = replay(*lines)
    monkeypatch.setattr(comparison, "WORTH_LOADING", 0)
    assert replay(*lines) == evaluated


def test_a_tenant_learns_nothing_of_another(replay, past):
    report = replay(
        'limits contains {"rows": count(concat("", input.tool.tenants))} if input.tool.name == "pay"',
        tenant="globex",
    )
    [example] = report.changed_examples
    assert (report.unchanged, report.unjudged, report.never_asked) == (0, 0, 0)
    assert (example["call_id"], example["after"]["limits"]) == (past.ids["theirs"], [{"rows": len("globex")}])


def test_calls_are_chosen_by_tool_and_time(replay):
    assert replay(LIMIT, INTERNS, tool="wire", since="2020-01-01T00:00:00+02:00").unchanged == 2
    assert replay(until="2020-01-01").unchanged == 0
    with pytest.raises(SetupError, match="is not a time"):
        replay(since="yesterday")


@pytest.mark.parametrize(
    ("lines", "options", "code", "says"),
    [
        ((LIMIT, INTERNS, ROWS), (), 0, "0 change"),
        ((LOWER, INTERNS, ROWS), (), 1, "+ rego/new.rego:2  allow -> deny  2"),
        ((LOWER, INTERNS, ROWS), ("--accept", "stricter"), 0, "2 to a stricter effect"),
        ((INTERNS, ROWS), ("--accept", "stricter"), 1, "deny -> allow"),
        ((LIMIT, ROWS), (), 3, "hidden: input"),
        (("deny contains",), (), 2, "rego/new.rego:"),
        ((LIMIT,), ("--tenant", "nobody"), 2, "no such decisions"),
    ],
)
def test_the_exit_code_suits_ci(past, tmp_path, lines, options, code, says):
    done = cli(
        "policy", "replay", "-w", past.root, "--draft", write(tmp_path, {"new.rego": rules(*lines)}), *options
    )
    assert done.returncode == code
    assert says in done.stdout + done.stderr


def test_each_call_can_be_listed(past, tmp_path):
    done = cli(
        "policy",
        "replay",
        "-w",
        past.root,
        "--calls",
        "--draft",
        write(tmp_path, {"a.rego": rules(LOWER, ROWS)}),
    )
    listed = {json.loads(line)["call_id"] for line in done.stdout.splitlines()}
    assert listed == {past.ids[name] for name in ("medium", "theirs", "hidden")}
