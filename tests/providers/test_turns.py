import asyncio
import json
import secrets

import pytest

from callwarden import AsyncClient, CallwardenError, Origin
from callwarden.providers.names import published
from tests.providers.rules import MODES, check, functions
from tests.support.models import Call, reply
from tests.support.service import cli

PROVIDERS = ["openai", "openai-responses", "anthropic", "gemini"]


def answers(format, messages):
    """Each result message's id and what it tells the model."""
    if format == "gemini":
        responses = [part["functionResponse"] for part in messages[0]["parts"]]
        return [(each.get("id", ""), *each["response"].values()) for each in responses]
    if format == "anthropic":
        return [(each["tool_use_id"], json.loads(each["content"])) for each in messages[0]["content"]]
    id, text = ("tool_call_id", "content") if format == "openai" else ("call_id", "output")
    return [(each[id], json.loads(each[text])) for each in messages]


def run(client, *calls, format="openai", **options):
    return client.run_turn(format, reply(format, calls), **options)


def codes(turn):
    return [result.error.code if result.error else result.status for result in turn.results]


@pytest.fixture
def word():
    return secrets.token_hex(4)


@pytest.mark.parametrize(("format", "strict"), MODES)
def test_exports_what_the_caller_may_use(client, format, strict):
    shown = functions(format, client.tools_for(format, strict=strict))
    assert [each["name"] for each in shown] == [tool.published_name for tool in client.list_tools()]
    assert published("bi.revenues") not in json.dumps(shown)
    for each in shown:
        check(format, each)


def test_exports_a_subset_a_search_or_the_pair(client):
    def names(**options):
        return [tool["name"] for tool in client.tools_for("anthropic", **options)]

    assert names(only=["query", published("7day_sales")]) == [published("7day_sales"), "query"]
    assert names(only=[]) == [] == client.tools_for("gemini", only=[])
    assert names(query="refund an order", limit=1) == ["refund"]
    assert "refund" not in names(query="refund an order", only=["query"])
    assert names(pair=True) == ["find_tools", "call_tool"]
    assert names(pair=True, query="refund an order", limit=1) == ["find_tools", "call_tool", "refund"]
    assert client.search_tools("refund an order")[0].name == "refund"
    notes = client.tools_for("openai", only=["bi.revenues", "nothing", "7day_sales"], strict=True).notes
    assert [(note.tool, note.code) for note in notes] == [
        ("bi.revenues", "unknown_tool"),
        ("nothing", "unknown_tool"),
        ("7day_sales", "not_strict"),
    ]


@pytest.mark.parametrize("format", PROVIDERS)
def test_every_call_gets_its_own_answer(client, format, word):
    calls = [
        Call("query", {"q": "a"}),
        Call("double", {}),
        Call("refund", {"order": word}),
        Call("no\n" * 200, {}),
    ]
    turn = run(client, *calls, format=format)
    ids, (found, invalid, held, unknown) = zip(*answers(format, turn.messages), strict=True)
    assert list(ids) == [call.id for call in calls] == [result.tool_call_id for result in turn.results]
    assert found == "A" == turn.results[0].output
    assert invalid["error"].items() >= {"code": "missing_field", "field": "n", "retryable": False}.items()
    assert (held["status"], held["call_id"]) == ("pending_approval", turn.results[2].call_id)
    assert unknown["error"]["code"] == "unknown_tool"


@pytest.mark.parametrize(
    ("format", "part"),
    [
        ("openai", lambda whole: whole["choices"][0]),
        ("openai", lambda whole: whole["choices"][0]["message"]),
        ("openai", lambda whole: whole["choices"][0]["message"]["tool_calls"]),
        ("openai", lambda whole: "\ufeff" + json.dumps(whole, indent=1)),
        ("openai-responses", lambda whole: whole["output"]),
        ("anthropic", lambda whole: whole["content"]),
        ("anthropic", lambda whole: {"role": "assistant", "content": whole["content"]}),
        ("gemini", lambda whole: whole["candidates"][0]),
        ("gemini", lambda whole: whole["candidates"][0]["content"]["parts"]),
    ],
)
def test_takes_any_part_of_a_response_that_holds_the_calls(client, format, part):
    turn = client.run_turn(format, part(reply(format, [Call("double", {"n": 2**70 + 1})], "Let me see.")))
    assert turn.results[0].output == 2**71 + 2 and str(2**71 + 2) in json.dumps(turn.messages)


def test_arguments_sent_as_an_object_reach_the_validator_as_written(client):
    inputs = [
        '{"n": 1, "n": 2}',
        '{"n": NaN}',
        '{"n": %s}' % ("9" * 5000),
        '{"n": "\\ud800"}',
        "[]",
        '{"n": 4}',
    ]
    blocks = ",".join(
        f'{{"type": "tool_use", "id": "t", "name": "double", "input": {each}}}' for each in inputs
    )
    assert codes(client.run_turn("anthropic", f"[{blocks}]")) == ["invalid_json"] * 5 + ["ok"]


def test_mcp_requests_get_responses(client):
    asked = {
        "jsonrpc": "2.0",
        "id": 7,
        "method": "tools/call",
        "params": {"name": "double", "arguments": {"n": 2}},
    }
    response, bare = client.run_turn("mcp", [asked, {"name": "double"}]).messages
    assert (response["id"], response["result"]["content"]) == (7, [{"type": "text", "text": "4"}])
    assert (response["result"]["isError"], bare["isError"]) == (False, True)


def test_names_map_back_before_policy_and_audit(client, service):
    names = ["bi.revenue", "bi_revenue", "7day_sales", "x" * 70]
    turn = run(client, *(Call(published(name), {}) for name in names))
    assert [service.audit(call_id=result.call_id)[0]["tool"] for result in turn.results] == names
    assert codes(turn) == ["ok"] * 4


def test_errors_use_published_names_and_reveal_no_hidden_tool(client):
    hidden = published("bi.revenues")
    absent = hidden[:-1] + "z"
    first, second = run(client, Call(hidden, {}), Call(absent, {})).results
    assert (first.status, first.error.message.replace(hidden, absent)) == (
        second.status,
        second.error.message,
    )
    assert published("bi.revenue") in first.error.accepted and "bi.revenue" not in first.error.accepted


def test_a_subset_does_not_show_which_hidden_tools_exist(client):
    names = {published("bi.revenues"), published("bi.absent")}
    assert set(client.call("double", {"n": 1}, only=names).error.accepted) == names
    assert set(run(client, Call("double", {}), only=names).results[0].error.accepted).isdisjoint(names)


def test_the_original_schema_is_enforced(client):
    both, one = run(client, Call("lookup", {"id": 1, "slug": "a"}), Call("lookup", {"id": 1})).results
    assert (both.status, one.status) == ("invalid", "ok")


def test_what_a_strict_model_writes_for_an_absent_field_is_taken_as_absent(client):
    filled = {"metric": "revenue", "grain": None, "opts": {"top": None}}
    report, lookup = run(client, Call("report", filled), Call("lookup", {"id": 1, "slug": None})).results
    assert (report.output, lookup.output) == (["revenue", "day", 5], {"id": 1})
    assert {repair.field for repair in report.repairs} == {"grain", "opts.top"}


def test_ids_that_repeat_or_are_missing_are_echoed_and_are_no_key(client, effects, word):
    a, b, long = f"{word}a", f"{word}b", "signed" * 500
    turns = [run(client, Call("query", {"q": q}, "query:0"), run_id="r") for q in (a, b, a)]
    turns.append(run(client, *(Call("query", {"q": a}, id) for id in ("", "", long)), run_id="r"))
    results = [result for turn in turns for result in turn.results]
    assert [each["tool_call_id"] for turn in turns for each in turn.messages] == [
        *["query:0"] * 3,
        "",
        "",
        long,
    ]
    assert len({result.call_id for result in results}) == 6 and (effects[a], effects[b]) == (5, 1)


def test_identical_side_effects_in_a_turn_happen_once_and_say_so(client, effects, word):
    turn = run(client, Call("post", {"text": word}), Call("post", {"text": word}))
    assert codes(turn) == ["ok", "ok"] and effects[word] == 1
    [repeat] = [told for _, told in answers("openai", turn.messages) if told != "posted"]
    assert repeat["replayed"] and repeat["output"] == "posted" and "did not run again" in repeat["notice"]


@pytest.mark.parametrize("id", ["", "same"])
def test_a_repeatable_tool_runs_for_each_call_but_not_for_a_resend(client, effects, word, id):
    calls = [Call("tick", {"text": word}, id)] * 2
    first, again = (run(client, *calls, run_id="r", request_id=word) for _ in range(2))
    assert effects[word] == 2
    assert [result.call_id for result in first.results] == [result.call_id for result in again.results]


@pytest.mark.parametrize("format", PROVIDERS)
def test_the_call_that_the_token_limit_cut_does_not_run(client, service, effects, format):
    turn = client.run_turn(format, reply(format, [Call("double", {"n": 1}), Call("post", {})], cut_off=True))
    assert codes(turn) == ["ok", "reply_cut_off"] and effects["nothing"] == 0
    assert service.audit(call_id=turn.results[1].call_id)[0]["status"] == "invalid"


@pytest.mark.parametrize("format", PROVIDERS)
def test_a_reply_without_calls(client, format):
    said = reply(format, text="Done.")
    assert client.run_turn(format, said).messages == []
    turn = client.run_turn(format, said, tool_choice="double")
    assert turn.fault.code == "tool_required" and "Call double." in json.dumps(turn.messages)
    assert client.run_turn(format, reply(format, text="Do", cut_off=True)).fault.code == "reply_cut_off"


def test_gemini_can_fail_to_write_a_call(client):
    turn = client.run_turn("gemini", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})
    assert turn.fault.code == "malformed_call" and turn.messages


SALES, NO = published("7day_sales"), "tool_not_allowed"
NAMED = {"type": "function", "function": {"name": SALES}}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"tool_choice": "required"}, ["ok", "ok"]),
        ({"tool_choice": {"type": "any"}}, ["ok", "ok"]),
        ({"tool_choice": "none"}, [NO, NO]),
        ({"tool_choice": {"type": "none"}}, [NO, NO]),
        ({"tool_choice": {"functionCallingConfig": {"mode": "NONE"}}}, [NO, NO]),
        ({"tool_choice": "7day_sales"}, [NO, "ok"]),
        ({"tool_choice": NAMED}, [NO, "ok"]),
        ({"tool_choice": {"type": "function", "name": SALES}}, [NO, "ok"]),
        ({"tool_choice": {"type": "tool", "name": SALES}}, [NO, "ok"]),
        (
            {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}}},
            [NO, "ok"],
        ),
        ({"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": []}}, [NO, NO]),
        (
            {"tool_choice": {"function_calling_config": {"mode": "ANY", "allowed_function_names": [SALES]}}},
            [NO, "ok"],
        ),
        ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, ["ok", "one_call_only"]),
        ({"only": ["double"]}, ["ok", NO]),
        ({"only": []}, [NO, NO]),
        ({"only": ["double"], "tool_choice": SALES}, [NO, NO]),
    ],
)
def test_tool_choice_and_the_stage_are_enforced(client, options, expected):
    assert codes(run(client, Call("double", {"n": 1}), Call(SALES, {}), **options)) == expected


def test_the_pair_is_bound_by_the_stage(client):
    call = Call("call_tool", {"name": "double", "arguments": {"n": 4}})
    assert run(client, call, tool_choice="call_tool").results[0].output == 8
    assert codes(run(client, call, tool_choice="call_tool", only=["call_tool", "query"])) == [NO]
    assert codes(run(client, call, tool_choice="none")) == [NO]
    assert client.call("double", {"n": 1}, only=["query"]).error.code == NO


@pytest.mark.parametrize(
    ("format", "given", "options", "message"),
    [
        ("claude", {}, {}, "Use one of openai"),
        ("openai", "Hello", {}, "not JSON"),
        ("openai", "[" * 100_000, {}, "nested too deeply"),
        ("openai", {"choices": [{}, {}]}, {}, "2 choices"),
        ("openai", {"choices": [{"delta": {}}]}, {}, "chunk"),
        ("anthropic", {"type": "error", "error": {}}, {}, "no anthropic reply"),
        ("openai", reply("openai", [Call("post", {})] * 129), {}, "a turn takes 128"),
        (
            "openai",
            reply("openai", [Call("post", {})]),
            {"tool_choice": {"type": "maybe"}},
            "tool_choice must",
        ),
        (
            "openai",
            reply("openai", [Call("post", {})]),
            {"tool_choice": {"type": "tool"}},
            "tool_choice must",
        ),
        *(
            (a, reply(b, [Call("post", {})]), {}, f"format '{b}'")
            for a in PROVIDERS
            for b in PROVIDERS
            if a != b
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_request_that_cannot_be_served_runs_nothing(client, effects, format, given, options, message):
    with pytest.raises(CallwardenError, match=f"INVALID_ARGUMENT.*{message}"):
        client.run_turn(format, given, **options)
    assert effects["nothing"] == 0


def test_calls_run_at_the_same_time(client):
    spans = [result.output for result in run(client, *[Call("nap", {"seconds": 2})] * 6).results]
    assert max(began for began, _ in spans) < min(ended for _, ended in spans)


def test_overload_is_the_error_of_the_calls_that_met_it(start):
    tool = "tools: [{name: slow, risk: read, command: [sleep, '0.2']}]"
    bounds = "concurrency: {running_per_tenant: 1, queued_per_tenant: 1}"
    turn = run(start({"callwarden.yaml": bounds, "tools/t.yaml": tool}).client(), *[Call("slow", {})] * 3)
    assert codes(turn) == ["ok", "ok", "overloaded"] and turn.results[2].error.retryable


@pytest.mark.parametrize("format", ["openai", "anthropic"])
def test_each_held_call_ends_by_itself(client, service, effects, format, word):
    approver = service.client("acme", "finance", ["approver"])
    calls = [Call("query", {"q": word}), *(Call("refund", {"order": word + each}) for each in "ab")]
    turn = run(client, *calls, format=format)
    a, b = turn.pending
    approver.approve(b.call_id)
    client.wait(b.call_id)
    turn = client.wait_turn(turn, timeout=0.1)
    assert [result.status for result in turn.results] == ["ok", "pending_approval", "ok"]
    assert codes(service.client("other").wait_turn(turn)) == ["ok", "unknown_call", "ok"]
    approver.reject(a.call_id, "Wrong order.")
    ids, (read, denied, paid) = zip(*answers(format, client.wait_turn(turn).messages), strict=True)
    assert list(ids) == [call.id for call in calls]
    assert (read, denied["status"], paid) == (word.upper(), "denied", "refunded")
    assert "Wrong order." in denied["error"]["message"]
    assert [effects[word + each] for each in ("", "a", "b")] == [1, 0, 1]


@pytest.mark.parametrize(("count", "fails"), [(1, False), (32, False), (64, True)])
def test_a_turn_fits_in_one_grpc_message(client, count, fails):
    turn = run(client, *[Call("noisy", {"fails": fails})] * count, max_output_bytes=3_000_000)
    assert len(turn.messages) == count and turn.wire.ByteSize() < 3_500_000
    for result in turn.results:
        assert result.error.code == "tool_error" if fails else result.output["truncated"] and result.artifacts


def test_the_async_client(service, key):
    async def main():
        async with AsyncClient(service.grpc, api_key=key) as client:
            [tool] = await client.tools_for("anthropic", query="double a number", limit=1)
            assert (await client.search_tools("double a number"))[0].name == "double"
            return await client.wait_turn(await run(client, Call(tool["name"], {"n": 2}), format="anthropic"))

    assert asyncio.run(main()).results[0].output == 4


def test_origin_and_usage_reach_the_audit(client, service, word):
    from opentelemetry.sdk.trace import TracerProvider

    with TracerProvider().get_tracer("test").start_as_current_span("step") as span:
        run(client, Call("double", {"n": 1}), run_id=word, origin=Origin(agent="helpdesk"))
        client.call("double", {"n": 1}, run_id=word)
        used = client.report_usage(word, input_tokens=30, output_tokens=12, model="m-1", outcome="answered")
    records = service.audit(run_id=word)
    assert used.tokens == 42 and "helpdesk" in json.dumps(records)
    assert {record["trace_id"] for record in records} == {f"{span.get_span_context().trace_id:032x}"}
    [usage] = [record for record in records if record["kind"] == "usage"]
    assert (
        usage.items()
        >= {"model": "m-1", "status": "answered", "input_tokens": 30, "output_tokens": 12}.items()
    )
    with pytest.raises(CallwardenError, match="outcome must"):
        client.report_usage(word, outcome="Told Ann her salary")


def test_the_commands(service, key):
    env = {"CALLWARDEN_ADDRESS": service.grpc, "CALLWARDEN_API_KEY": key}
    done = cli("tools", "export", "openai", "--strict", "--only", "7day_sales", env=env)
    assert json.loads(done.stdout)[0]["function"]["name"] == SALES and "not strict" in done.stderr
    assert (
        cli("tools", "search", "refund", "an", "order", env=env).stdout.splitlines()[1].startswith("refund")
    )


@pytest.mark.parametrize(
    ("format", "limit", "filter"),
    [
        ("openai", '"length"', '"content_filter"'),
        (
            "openai-responses",
            '"incomplete"',
            '"incomplete", "incomplete_details": {"reason": "content_filter"}',
        ),
        ("anthropic", '"max_tokens"', '"refusal"'),
        ("gemini", '"MAX_TOKENS"', '"SAFETY"'),
    ],
)
def test_a_reply_that_a_filter_stopped_runs_nothing_and_is_not_urged_on(client, format, limit, filter):
    def stopped(*calls):
        return client.run_turn(
            format, json.dumps(reply(format, calls, "So", cut_off=True)).replace(limit, filter)
        )

    assert codes(stopped(Call("double", {"n": 1}), Call("post", {}))) == ["reply_cut_off"] * 2
    assert stopped().messages == []
