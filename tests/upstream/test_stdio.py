"""A stdio server in its jail: whose it is, what it may use, and what becomes of its answers."""

import base64
import contextlib
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support.service import eventually, serving
from tests.support.sites import site
from tests.upstream.support import ending, reviewed, text

SECRET = {"SHOP": "shop-secret-123456"}
SERVERS = """
servers:
  - name: mock
    command: [python, -S, ./mock.py]
    risk: read
    env: {{TOKEN: placeholder}}
    egress: ["{url}"]
    secrets: [shop]
    limits: {{memory_mb: 128, output_mb: 2}}
    tools:
      post: {{risk: low}}
      die: {{risk: low}}
      spin: {{limits: {{cpu_seconds: 0.5}}}}
      sleep: {{risk: low, repeatable: true, limits: {{wall_seconds: 1}}}}
  - name: brief
    command: [python, -S, ./mock.py, --stateless]
    risk: read
    only: [count, confirm]
    idle_seconds: 0.5
"""
_numbers = itertools.count()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        shop, stranger = stack.enter_context(site()), stack.enter_context(site())
        files = {
            "tools/servers.yaml": SERVERS.format(url=shop.url),
            "tools/mock.py": Path(__file__).with_name("stdio_mock.py").read_text(),
            "callwarden.yaml": f"secrets: {{shop: {{env: SHOP, hosts: '{shop.url}', shared: true}}}}",
        }
        service = stack.enter_context(
            serving(reviewed(tmp_path_factory.mktemp("stdio"), files, SECRET), env=SECRET)
        )
        assert service.health()["problems"] == []
        yield SimpleNamespace(shop=shop, stranger=stranger, service=service)


@pytest.fixture
def w(world):
    world.shop.reset()
    world.subject = f"bot{next(_numbers)}"
    world.client = client = world.service.client("acme", world.subject)
    world.call = lambda tool, **arguments: client.call(f"mock__{tool}", arguments)
    world.value = lambda tool, **arguments: world.call(tool, **arguments).output["value"]
    return world


def processes(service, word):
    found = []
    for each in psutil.Process(service.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [each] if word in " ".join(each.cmdline()) else []
    return found


def test_a_caller_keeps_a_process_that_nobody_else_reaches(w):
    assert [w.value("count") for _ in range(3)] == [1, 2, 3]
    key = w.service.key("acme", w.subject, delegate=True)
    others = [
        w.service.client("acme", "somebody"),
        w.service.client("globex", w.subject),
        w.service.connect(api_key=key, end_user="ann"),
    ]
    assert [other.call("mock__count", {}).output["value"] for other in others] == [1, 1, 1]
    assert w.service.connect(api_key=key).call("mock__count", {}).output["value"] == 4


def test_calls_at_once_take_turns_in_one_process(w):
    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(lambda _: w.value("count"), range(6))) == [1, 2, 3, 4, 5, 6]


def test_a_stateless_server_works_and_ends_when_idle(w):
    assert w.client.call("brief__count", {}).output == {"value": 1}
    assert processes(w.service, "--stateless")
    eventually(lambda: not processes(w.service, "--stateless"))


def test_it_sees_neither_secrets_nor_pins(w):
    seen = w.value("look")
    assert (seen["files"], seen["env"]["TOKEN"]) == (["mock.py"], "placeholder")
    assert SECRET["SHOP"] not in json.dumps(seen)
    assert SECRET["SHOP"] not in w.value("fetch", url=w.shop.url)
    assert w.shop.asked[0].headers["authorization"] == f"Bearer {SECRET['SHOP']}"


def test_each_call_has_its_own_grant_in_the_one_process(w):
    assert w.value("fetch", url=w.shop.url, method="POST") == "HTTP 403"
    assert json.loads(w.value("post", url=w.shop.url, method="POST"))["method"] == "POST"
    assert w.value("fetch", url=w.shop.url, method="POST") == "HTTP 403"
    assert w.value("post", url=w.stranger.url) == "HTTP 403"
    assert (len(w.shop.asked), w.stranger.asked, w.value("count")) == (1, [], 5)


def test_nothing_runs_between_calls(w):
    w.call("background")
    before = w.value("ticks")
    time.sleep(1.5)
    assert w.value("ticks") - before < 20
    assert w.value("count") == 4


def test_a_server_that_wakes_itself_is_ended(w):
    assert w.call("background", restless=True).status == "ok"
    eventually(lambda: not processes(w.service, "timer_create"), 5)
    assert w.value("count") == 1


def test_cpu_is_counted_for_each_call(w):
    for _ in range(3):
        assert w.call("spin", seconds=0.2).status == "ok"
        assert w.call("count").status == "ok"


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("spin", {"seconds": 5}, ("failed", "cpu_limit")),
        ("eat", {"mb": 200}, ("failed", "memory_limit")),
        ("flood", {}, ("failed", "output_limit")),
        ("sleep", {"seconds": 5}, ("unknown", "time_limit")),
        ("say", {"result": 5}, ("failed", "upstream_broken")),
    ],
)
def test_after_a_fault_the_process_is_discarded(w, tool, arguments, expected):
    w.call("count")
    assert ending(w.call(tool, **arguments)) == expected
    assert w.value("count") == 1


def test_a_write_that_dies_before_replying_happens_once(w):
    def call(path):
        return w.client.call("mock__die", {"url": w.shop.url + path}, idempotency_key="k")

    assert [call("/a").status, call("/a").status] == ["unknown", "unknown"]
    assert (ending(call("/b")), len(w.shop.asked)) == (("invalid", "idempotency_conflict"), 1)


def test_a_server_that_died_while_idle_is_started_again_for_a_write(w):
    earlier = processes(w.service, "mock.py")
    w.call("count")
    [own] = set(processes(w.service, "mock.py")) - set(earlier)
    own.kill()
    assert w.call("post", url=w.shop.url, method="POST").status == "ok"


def test_an_announced_change_holds_only_that_tool(w):
    client = w.service.client("changing")
    assert client.call("mock__change", {"tool": "ticks"}).status == "ok"
    assert ending(client.call("mock__ticks", {})) == ("denied", "tool_held")
    assert client.call("mock__count", {}).output == {"value": 2}
    assert w.call("ticks").status == "ok"


def test_what_a_server_asks_for_is_declined(w):
    assert w.value("ask", method="elicitation/create")["result"] == {"action": "decline"}
    assert w.value("ask", method="ping")["result"] == {}
    for method in ("sampling/createMessage", "roots/list"):
        assert w.value("ask", method=method)["error"]["code"] == -32601


def test_a_stateless_servers_question_is_declined(w):
    answered = w.client.call("brief__confirm", {}).output
    assert (answered["inputResponses"], answered["requestState"]) == ({"sure": {"action": "decline"}}, "s1")


def test_large_arguments_arrive_whole(w):
    assert w.value("store", text="é" * 299_999 + "ab") == base64.b64encode(b"\xa9ab").decode()


def test_results_become_outputs(w):
    link = {"type": "resource_link", "uri": "file:///etc/passwd", "name": "x"}
    page = {"uri": "a://b", "text": "hello"}
    for result, output in [
        (text("plain"), "plain"),
        (text("007"), "007"),
        (text('{"n": 12345678901234567890123}'), {"n": 12345678901234567890123}),
        (text("[NaN]"), "[NaN]"),
        ({"content": text("a")["content"] * 2}, "a\na"),
        ({**text("5"), "structuredContent": {"result": 5}}, {"result": 5}),
        ({"content": [link]}, {"content": [link]}),
        ({"content": [{"type": "resource", "resource": page}]}, {"content": [{"type": "resource", **page}]}),
    ]:
        answered = w.call("say", result=result)
        assert (answered.output, answered.artifacts) == (output, [])


def test_bytes_and_extra_text_become_artifacts(w):
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"\x89PNG").decode()}
    result = w.call("say", result={"content": [image]})
    [file] = result.artifacts
    assert (file.name, b"".join(w.client.download(file.id))) == ("image-1.png", b"\x89PNG")
    assert result.output["content"][0]["file"]["name"] == file.name
    result = w.call("say", result={**text("Only the first page."), "structuredContent": {"n": 1}})
    assert b"Only the first page." in b"".join(w.client.download(result.artifacts[0].id))


def test_errors_are_structured_and_leave_the_process_alive(w):
    w.call("count")
    for said, expected, words in [
        ({"result": {**text("No such order"), "isError": True}}, ("failed", "tool_error"), "No such order"),
        ({"error": {"code": -32602, "message": "Bad id"}}, ("invalid", "request_rejected"), "Bad id"),
        ({"error": {"code": -32603, "message": "x" * 9999}}, ("failed", "upstream_error"), "xxx"),
        (
            {"result": {"content": [{"type": "image", "data": "!"}]}},
            ("failed", "invalid_output"),
            "malformed",
        ),
        (
            {"result": {"resultType": "input_required", "inputRequests": {"a": {"method": "roots/list"}}}},
            ("failed", "input_required"),
            "needs input",
        ),
    ]:
        result = w.call("say", **said)
        assert (ending(result), words in result.error.message) == (expected, True)
    assert w.value("count") == 2
