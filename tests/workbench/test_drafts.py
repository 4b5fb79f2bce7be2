"""A draft is untrusted, and what is said of its dependencies must hold."""

import asyncio
import contextlib

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden.identity.caller import Caller
from callwarden.workbench import api, revisions
from callwarden_policy.errors import SetupError
from callwarden_policy.opa.bundle import Bundle
from callwarden_policy.opa.draft import Draft
from callwarden_policy.opa.reach import DECISION
from callwarden_policy.opa.trial import Trial
from tests.support.issuer import http_server
from tests.workbench.shop import rules

SCHEMA = '# METADATA\n# schemas:\n# - input.arguments: {"$ref": "URL"}\n'


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        (
            'deny contains "x" if http.send({"method": "get", "url": "URL"})',
            "a.rego:2: http.send depends on more",
        ),
        ('deny contains "x" if count({"method": "get", "url": "URL"}) with count as http.send', "a.rego:2"),
        ('deny contains $"{http.send({"method": "get", "url": "URL"})}"', "http.send depends on more"),
        ('deny contains "x" if net.lookup_ip_addr("127.0.0.1")', "net.lookup_ip_addr depends on more"),
        ("deny contains json.marshal(opa.runtime())", "opa.runtime depends on more"),
        ('deny contains "x" if json.match_schema({}, {"$ref": "URL"})', "json.match_schema depends on more"),
        (SCHEMA + 'deny contains "x" if input.arguments.a', "cannot define a schema"),
    ],
)
def test_a_draft_cannot_reach_outside(opa, past, rule, says):
    asked = []
    with (
        http_server(lambda path, body: asked.append(path) or (200, {})) as url,
        pytest.raises(SetupError, match=says),
    ):
        api.replay_draft(opa, past.state, {"a.rego": rules(rule.replace("URL", url))}, tenant="acme")
    assert asked == []


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"../a.rego": ""}, "is not the path"),
        ({"/a.rego": ""}, "is not the path"),
        ({".manifest": ""}, "is not the path"),
        ({"a.rego": "", "a.rego/b.rego": ""}, "both a file and a folder"),
        ({"callwarden_bundle/data.json": "{}"}, "name is taken"),
        ({"a.rego": "#" * (api.MAX_BYTES + 1)}, "may have"),
        ({"a.rego": ""}, "rego/"),
        ({"--help.rego": "package"}, "rego/--help.rego:1"),
        ({"a.rego": rules("x := " + "[" * 2000 + "]" * 2000)}, "nested too deeply"),
        ({"a.rego": rules(), "data.yaml": "a: 1\na: 2"}, "duplicate key"),
        ({"a.rego": rules(), "a/data.json": "[1]", "a/b/data.json": "2"}, "data.json"),
        ({"data.yaml": "a: ["}, "data.yaml"),
    ],
)
def test_bad_files_get_a_clear_error(opa, past, files, says):
    with pytest.raises(SetupError, match=says):
        api.replay_draft(opa, past.state, files, tenant="acme")


def test_a_slow_draft_is_stopped_with_its_process(opa, past):
    slow = 'deny contains "x" if { some a in numbers.range(1, 9000); some b in numbers.range(1, 9000); a + b < 0 }'
    before = set(psutil.Process().children())
    with pytest.raises(SetupError, match="took more than 1 s"):
        api.replay_draft(opa, past.state, {"a.rego": rules(slow)}, tenant="acme", seconds=1)
    assert set(psutil.Process().children()) <= before


def test_a_tenant_s_own_folder_is_shown_to_no_other(tmp_path):
    bundle = Bundle.of({"tenants/acme/data.json": b"1", "tenants/globex/data.json": b"2"})
    revisions.keep(tmp_path, bundle)
    shown = api.policy_files(tmp_path, bundle.revision, tenant="acme")
    assert [name for name in shown if name.startswith("rego/")] == ["rego/tenants/acme/data.json"]


# Each rule is for the tool with its number, and reads the argument `secret`, or does not.
READS = [
    ("input.arguments.secret == 1", True),
    ('input["arguments"]["secret"] == 1', True),
    ("args.secret == 1", True),
    ("helper", True),
    ("data.lib.is_one(input.arguments)", True),
    ("data.lib.nested.deep", True),
    ("some value in input.arguments; value == 1", True),
    ("input.arguments[input.caller.subject] == 1", True),
    ('object.get(input.arguments, "secret", 0) == 1', True),
    ('object.get(input, ["arguments", "secret"], 0) == 1', True),
    ('object.get(input.arguments, "absent", input.arguments.secret) == 1', True),
    ("walk(input, [_, 1])", True),
    ('$"{input.arguments.secret}" == "1"', True),
    ("every x in [1] { x == input.arguments.secret }", True),
    ("{1: true}[input.arguments.secret]", True),
    ("input.arguments.other == 1", False),
    ('object.get(input.arguments, "other", 0) == 1', False),
    ("args.other == 1", False),
]
LIBRARY = b"package lib\nis_one(given) if given.secret == 1\nnested.deep if input.arguments.secret == 1"
SECRET = ("input", "arguments", "secret")


def drafted(opa, *lines):
    files = {"a.rego": rules(*lines).encode(), "lib.rego": LIBRARY}
    return Draft.of(opa, Bundle.of(files), check=False)


@pytest.fixture(scope="module")
def reading(opa):
    denials = [
        f'deny contains "é{n}" if {{ input.tool.name == "t{n}"; {text} }}'
        for n, (text, _) in enumerate(READS)
    ]
    draft = drafted(opa, "import input.arguments as args", "helper if input.arguments.secret == 1", *denials)
    with asyncio.Runner() as runner, contextlib.ExitStack() as stack:
        trial = Trial(opa, draft)
        stack.callback(lambda: runner.run(trial.aclose()))
        yield draft, lambda inputs: runner.run(trial.answers(inputs))


def call(tool, **arguments):
    return {
        "caller": Caller("acme", "secret", ("agent",)).facts,
        "tool": {"name": tool, "risk": "read", "roles": [], "tenants": [], "sources": []},
        "arguments": arguments,
        "approval": {"state": "none"},
    }


@pytest.mark.parametrize("number", range(len(READS)), ids=[text for text, _ in READS])
def test_every_way_of_reading_a_value_is_found(reading, number):
    draft, answers = reading
    one, two = answers([call(f"t{number}", secret=value, other=0) for value in (1, 2)])
    assert (one.decision != two.decision) == READS[number][1]
    assert draft.dependencies.of(DECISION, f"t{number}").reads(SECRET) == READS[number][1]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, len(READS) - 1), st.sampled_from([0, 1, "1", None])), max_size=20))
def test_a_batch_answers_as_single_calls_do_and_names_each_rule(reading, calls):
    _, answers = reading
    inputs = [call(f"t{number}", secret=value, other=value) for number, value in calls]
    for (number, _), each, answer in zip(calls, inputs, answers(inputs), strict=True):
        assert [answer] == answers([each])
        denials = [(fired.place, fired.value) for fired in answer.fired if fired.hook == "deny"]
        assert denials == [(f"rego/a.rego:{number + 4}", f"é{number}")] * (answer.decision.effect == "deny")


@pytest.mark.parametrize(
    "lines",
    [
        ['deny contains "x" if { to_number(input.arguments.secret); input.tool.name in {"other"} }'],
        ['x := 1 if input.tool.name == "other" else := input.arguments.secret', 'deny contains "x" if x'],
        [
            'x if { input.tool.name == "other"; input.arguments.secret }',
            'deny contains "x" if x with input.tool.name as "other"',
        ],
        ['deny contains "x" if { not input.tool.name == "other"; input.arguments.secret }'],
    ],
)
def test_a_test_for_another_tool_does_not_always_stop_a_read(opa, lines):
    assert drafted(opa, *lines).dependencies.of(DECISION, "this").reads(SECRET)


def test_the_digest_changes_with_whatever_an_answer_rests_on(opa):
    def digests(**changes):
        files = {
            "a.rego": rules(
                'deny contains "x" if { input.tool.name == "pay"; data.lib.big(input.arguments.n) }'
            ),
            "lib.rego": "package lib\nbig(n) if n > data.caps.most",
            "caps/data.json": '{"most": 5}',
        }
        for old, new in changes.items():
            files = {name: text.replace(old, new) for name, text in files.items()}
        bundle = Bundle.of({name: text.encode() for name, text in files.items()})
        found = Draft.of(opa, bundle, check=False).dependencies
        return [found.of(DECISION, tool).digest for tool in ("pay", "other")]

    pay, other = digests()
    assert digests(deny="\n# Moved.\ndeny") == [pay, other]
    for change in ({">": ">="}, {"5": "6"}, {"pay": "paid"}):
        assert [each == was for each, was in zip(digests(**change), (pay, other), strict=True)] == [
            False,
            True,
        ]


def test_rules_are_found_however_they_are_laid_out(opa):
    draft = drafted(
        opa,
        'e := "ééééééééé" deny contains "a" if e',
        "deny contains { # contains",
        '\t"message": "b contains"',
        "} if true",
        'deny contains concat("", ["c"])',
    )

    async def ask():
        async with contextlib.aclosing(Trial(opa, draft)) as trial:
            return await trial.answers([call("t")])

    [answer] = asyncio.run(ask())
    assert {each.place[-1]: each.value for each in answer.fired if each.hook == "deny"} == {
        "2": "a",
        "3": {"message": "b contains"},
        "6": "c",
    }
