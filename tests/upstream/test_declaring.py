"""What a server's declaration and pins may say, and the parts that need no service."""

import json
import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwarden.registry.folder import ToolFolder
from callwarden.upstream import pins, sessions
from callwarden.upstream.endpoint import Endpoint
from callwarden.upstream.review import Survey
from callwarden.upstream.server import Server
from callwarden_policy.errors import Failed
from callwarden_sandbox.jail.image import Interpreter
from callwarden_sandbox.mcp.events import Events
from tests.support.service import cli, serving, write
from tests.upstream.support import TOOLS

URL = "url: 'http://127.0.0.1:9/mcp'"  # Nothing in this file dials it.
PINNED = pins.Pins(tools=TOOLS).text
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=10,
)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("declaring")) as started:
        yield started


def declared(service, fields, pinned=PINNED):
    files = {"tools/s.yaml": f"servers:\n  - {{name: crm, {fields}}}", "tools/crm.mcp-pins.json": pinned}
    return "\n".join(service.edit(files)["problems"])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (URL, "risk: this is required"),
        ("risk: low", "either command or url"),
        ("risk: low, command: [npx, -y, server]", "Install the server first"),
        (f"risk: low, {URL}, env: {{A: b}}", "env is for a server with a command"),
        ("risk: low, url: 'https://user:password@example.com/'", "user name or password"),
        ("risk: low, command: [x], packages: .", "state or secrets"),
        ("risk: low, command: [x], venv: nowhere", "not a virtual environment"),
        ("risk: low, command: [python, ./absent.py]", "no tools/absent.py"),
        (f"risk: low, {URL}, secrets: [absent]", "no secret 'absent'"),
        (f"risk: low, {URL}, tools: {{wype: {{hide: true}}}}", "Did you mean 'wipe'"),
        (f"risk: low, {URL}, tools: {{add: {{bind: {{who: subject}}}}}}", "'who' is not a parameter"),
        (f"risk: low, {URL}, tools: {{add: {{name: wipe}}}}", r"'wipe'\).* is taken by .*'add'"),
    ],
)
def test_a_bad_declaration_is_named_with_its_place(service, fields, words):
    problems = declared(service, fields)
    assert problems.startswith("tools/s.yaml:2") and re.search(words, problems), problems


def test_pins_as_an_editor_saves_them_and_as_a_merge_leaves_them(service):
    assert declared(service, f"risk: low, {URL}", "\ufeff" + PINNED.replace("\n", "\r\n")) == ""
    assert "crm.mcp-pins.json:1: this is not a file of pins" in declared(
        service, f"risk: low, {URL}", "<<<<<<<"
    )
    assert len(service.client().list_tools()) == 3


def test_a_server_without_pins_has_no_tools_and_spares_the_rest_of_its_file(service):
    text = f"""
        servers: [{{name: fresh, risk: low, {URL}}}]
        tools: [{{name: own, risk: read, command: [cat]}}]
    """
    [problem] = service.edit({"tools/s.yaml": text})["problems"]
    assert problem.endswith("callwarden upstream review fresh")
    assert [tool.name for tool in service.client().list_tools()] == ["own"]


def test_a_server_that_cannot_start_shows_what_it_printed(tmp_path):
    text = "servers: [{name: bad, risk: low, command: [python, -c, 'import absent']}]"
    done = cli("upstream", "list", "-w", write(tmp_path, {"tools/s.yaml": text}))
    assert done.returncode == 1
    assert "exited with status 1" in done.stderr and "No module named 'absent'" in done.stderr


def test_pins_are_no_part_of_a_python_tools_version(tmp_path):
    write(tmp_path, {"a.py": "from callwarden_sandbox import tool"})
    before = ToolFolder(tmp_path).version("a.py")
    assert ToolFolder(write(tmp_path, {"crm.mcp-pins.json": PINNED})).version("a.py") == before


def endpoint(**fields):
    return Endpoint(Server(**{"name": "crm", "risk": "read", "command": ["x"]} | fields), Interpreter.own())


def obstacles(offered, **fields):
    survey = Survey("here", endpoint(**fields), pins.Pins(), offered)
    return {found.tool: found.obstacle for found in survey.findings() if found.obstacle}


def test_what_cannot_be_accepted():
    plain = {"inputSchema": {"type": "object"}}
    offered = {
        "a-b": plain,
        "a_b": plain,
        "writes": {**plain, "annotations": {"readOnlyHint": False}},
        "remote": {"inputSchema": {"type": "object", "$ref": "https://example.com/schema"}},
        "bare": {},
    }
    assert obstacles(offered).keys() == {"a_b", "writes", "remote", "bare"}
    settled = {"a_b": {"name": "other"}, "writes": {"risk": "low"}, "bare": {"hide": True}}
    assert obstacles(offered, tools=settled).keys() == {"remote"}


@given(
    st.dictionaries(
        st.sampled_from(["inputSchema", "outputSchema", "annotations", "title", "description"]), JSON
    )
)
def test_any_definition_is_accepted_or_has_an_obstacle(definition):
    assert obstacles({"t": {"inputSchema": {"type": "object"}} | definition}).keys() <= {"t"}


@pytest.mark.parametrize(
    "listing",
    [[5], [{"name": ""}], [{"name": "a", "title": "1"}, {"name": "a"}], 5, [{"name": "x" * 9_000_000}]],
    ids=range(5),
)
def test_a_list_that_cannot_be_pinned_is_refused(listing):
    with pytest.raises(Failed, match="cannot be used"):
        pins.offered_in(json.dumps(listing).encode())


@given(JSON)
def test_the_pin_file_keeps_every_digest_and_hides_nothing(value):
    tools = {"t": {"description": value}}
    text = pins.Pins(tools=tools).text
    assert pins.digests(pins.Pins.read("crm", text.encode()).tools) == pins.digests(tools)
    assert text.replace("\n", "").isprintable()


def test_other_scripts_stay_readable():
    assert pins.legible("検索\ufe0f\u3164\u202e") == '"検索\\ufe0f\\u3164\\u202e"'


@given(
    st.lists(st.lists(st.text("ab :é", min_size=1).map("x{}".format), min_size=1, max_size=3), max_size=4),
    st.sampled_from(["\n", "\r", "\r\n"]),
    st.integers(1, 20),
)
def test_events_do_not_depend_on_line_endings_or_pieces(messages, ending, size):
    text = "".join(": note\n" + "".join(f"data: {line}\n" for line in lines) + "\n" for lines in messages)
    data, events = ("\ufeff" + text.replace("\n", ending)).encode(), Events()
    read = [each for at in range(0, len(data), size) for each in events.feed(data[at : at + size])]
    assert read == ["\n".join(lines).encode() for lines in messages]


@pytest.mark.parametrize(("memory_mb", "kept"), [(1, sessions.MAX_IDLE_PROCESSES), (500, 4)])
def test_idle_processes_are_bounded_at_the_cost_of_the_tenant_with_most(memory_mb, kept):
    alive, pool, server = set(), sessions.Sessions(None), endpoint()
    for who in [("small", 0), *(("large", number) for number in range(50))]:
        with pool.of(who, server, who[0]) as session:
            alive.add(who)
            process = SimpleNamespace(memory_mb=memory_mb, close=lambda who=who: alive.remove(who))
            session.revision, session.process = "agreed", process
    assert len(alive) == kept and {("small", 0), ("large", 49)} <= alive
