import asyncio
import re
import subprocess

import pytest

from callwarden import programs
from callwarden.validation.shapes import outline
from callwarden_policy.errors import SetupError
from callwarden_policy.opa.bundle import Bundle
from callwarden_policy.opa.checks import Tools, check
from tests.support.service import write

RULES = "package callwarden.rules\n"
LINES = {"type": "array", "items": {"type": "object", "properties": {"price": {"type": "number"}}}}
ARGUMENTS = outline(
    [
        {
            "type": "object",
            "properties": {"amount": {"type": "number"}, "lines": LINES, "extra": {"type": "object"}},
        }
    ]
)
TOOLS = Tools(ARGUMENTS, {"refund": frozenset({"amount"}), "order": frozenset({"lines", "extra"})})
OTHER_FILES = {"caps/data.yaml": "refund: 5", "lib.rego": "package lib\nbig(x) if x > 3"}


@pytest.fixture(scope="module")
def opa():
    return asyncio.run(programs.opa())


def checked(opa, folder, text):
    return check(opa, Bundle.read(write(folder, OTHER_FILES | {"a.rego": text})), TOOLS)


def test_the_default_policy_passes_its_own_tests(opa, pytestconfig):
    done = subprocess.run(
        [opa, "test", "--fail-on-empty", pytestconfig.rootpath / "rego"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (
            RULES + 'deny contains "x" if not input.caller.tennant',
            "a.rego:2: undefined ref: input.caller.tennant",
        ),
        (RULES + 'deny contains "x" if input.args.amount > 1', "undefined ref: input.args"),
        (RULES + 'deny contains "x" if input.arguments.lines[_].prize > 1', "Did you mean 'price'?"),
        (RULES + 'deny contains "x" if { c := input.caller; c.role }', "Did you mean 'roles'?"),
        (RULES + 'deny contains "x" if input.arguments.amount > data.caps.refnd', "Did you mean 'refund'?"),
        (RULES + 'import data.cap\ndeny contains "x" if cap.refund', "a.rego:3: data.cap is not defined"),
        (RULES + 'deny contains "x" if input.tool.risk in {"low", "hihg"}', "never 'hihg'"),
        (
            RULES + 'deny contains "x" if input.usage.caller.sums.refunds > 5',
            "undefined ref: input.usage.caller.sums",
        ),
        (RULES + 'deny contains "x" if "a" in input.usage.run.lables', "Did you mean 'labels'?"),
        (RULES + 'deny_approver contains "x" if not input.approver.role', "Did you mean 'roles'?"),
        (
            RULES + 'deny contains "x" if { input.tool.name == "order"; input.arguments.amount }',
            "order has no parameter",
        ),
        (
            RULES + 'deny contains "x" if { input.tool.name != "gone"; input.arguments.amout }',
            "undefined ref",
        ),
        (
            RULES + 'own(x) if x in [input.caller.tenant, "all"]\ndeny contains "x" if own("a")',
            "a.rego:2: OPA 1.17",
        ),
        (RULES + 'denny contains "x" if true', "Did you mean 'deny'?"),
        (RULES + "allow if true", "nothing reads the rule allow"),
        (RULES + "deny if true", "a.rego:2"),
        ('package calwarden.rules\ndeny contains "x" if true', "Write: package callwarden.rules"),
        ('package callwarden.rules.mine\ndeny contains "x" if true', "Write: package callwarden.rules"),
        ("package callwarden.defaults\napproved if true", "Write: package callwarden.rules"),
    ],
)
def test_a_rule_that_could_never_fire_does_not_load(opa, tmp_path, text, says):
    with pytest.raises(SetupError, match=re.escape(says)):
        checked(opa, tmp_path, text)


def test_ordinary_rules_load(opa, tmp_path):
    text = """\ufeff
        package callwarden.rules
        import data.lib
        cap := data.caps.refund
        known(x) if { x in {cap, 1}; x in [5, 6] }
        vip if input.caller.attributes.anything == input.arguments.extra.whatever
        deny contains "x" if {
            lib.big(input.arguments.amount); not vip; known(5)
            some line in input.arguments.lines; line.price > cap
        }
        limits contains {"rows": 1} if object.get(input.arguments, "undeclared", 0) == input.caller.end_user
        test_cap if cap == 5
    """
    assert checked(opa, tmp_path, text.replace("\n", "\r\n")) == []


def test_a_rule_for_an_absent_tool_loads_with_a_warning(opa, tmp_path):
    text = RULES + 'deny contains "x" if {\n input.tool.name == "refnd"\n input.arguments.reason == ""\n}'
    assert checked(opa, tmp_path, text) == ["rego/a.rego:2: no tool is named 'refnd'. Did you mean 'refund'?"]
