"""`callwarden ask` with the real service and a scripted model."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.models import Call, reply
from tests.support.service import cli, eventually


@pytest.fixture
def ask(command):
    def run(*words, request="Count the primes.", **options):
        done = command("ask", request, "--json", *words, **options)
        return done.exit_code, json.loads(done.stdout)

    return run


def primes(below):
    return [Call("count_primes", {"below": below})]


def statuses(run):
    return [(call["tool"], call["status"]) for call in run["calls"]]


def offered(request):
    return [tool["function"]["name"] for tool in request["tools"]]


def test_the_model_corrects_itself_and_the_run_is_reported(service, model):
    model.will(
        [Call("count_primes", {"belwo": 10})], [Call("count_primes", "{'below': '10'}")], "There are 4."
    )
    env = {"CALLWARDEN_ADDRESS": service.grpc, "CALLWARDEN_API_KEY": service.key()}
    options = ("--model-url", f"{model.url}/v1", "--model", "m1", "--run", "r1", "--price", 1000, 5000)
    done = cli("ask", "Primes below 10?", *options, env=env)
    assert (done.returncode, done.stdout) == (0, "There are 4.\n")
    assert "answered: m1, 3 steps, 300 tokens in and 60 out, cost 0.6, run r1." in done.stderr
    *_, error, asked, result = model.requests[2]["messages"]
    assert "rename 'belwo'" in error["content"]
    assert asked["tool_calls"][0]["function"]["arguments"] == '{"below": "10"}'
    assert result == {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "4"}
    last = service.audit(run_id="r1", kind="usage")[-1]
    assert (last["model"], last["status"]) == ("m1", "answered")
    used = service.connect(api_key=env["CALLWARDEN_API_KEY"]).report_usage("r1")
    assert (used.iterations, used.tokens, used.cost, used.calls) == (3, 360, 0.6, 1)


def test_calls_without_ids_or_whole_arguments_leave_a_conversation_that_servers_take(ask, model):
    model.will([Call("count_primes", '{"below": 1', id=""), Call("count_primes", {"below": 5}, id="")], "2")
    assert statuses(ask()[1]) == [("count_primes", "invalid"), ("count_primes", "ok")]
    *_, asked, first, second = model.requests[1]["messages"]
    assert [call["id"] for call in asked["tool_calls"]] == [first["tool_call_id"], second["tool_call_id"]]
    assert first["tool_call_id"] != second["tool_call_id"]
    assert asked["tool_calls"][0]["function"]["arguments"] == "{}"


def test_many_tools_are_searched_and_the_rest_stay_in_reach(ask, model):
    through = Call("call_tool", {"name": "word_count", "arguments": {"text": "a"}})
    model.will([Call("find_tools", {"query": "count words"})], [through], "Done.")
    _, run = ask("--max-tools", 1, request="prime numbers")
    assert sorted(offered(model.requests[0])) == ["call_tool", "count_primes", "find_tools"]
    assert statuses(run) == [("find_tools", "ok"), ("word_count", "ok")]


def test_a_subset_is_enforced(ask, command, model):
    model.will([Call("post_status", {"text": "a"})], "No.")
    _, run = ask("--tool", "count_primes")
    assert offered(model.requests[0]) == ["count_primes"]
    assert run["calls"][0]["status"] in ("denied", "invalid")
    assert "Did you mean 'count_primes'" in command("ask", "x", "--tool", "count_prime").stderr


@pytest.mark.parametrize("budget", [("--max-steps", 2), ("--max-tokens", 200)])
def test_it_stops_at_its_own_budget_without_running_the_last_calls(ask, model, budget):
    model.will(primes(10), primes(20), primes(30))
    code, run = ask(*budget)
    assert (code, run["outcome"], run["steps"], len(run["calls"])) == (1, "budget_exceeded", 2, 1)


def test_it_stops_at_the_budget_of_the_service(ask, model):
    model.will(primes(10), primes(20), primes(30))
    code, run = ask(subject="thrifty")
    assert (code, run["outcome"], len(model.requests)) == (1, "budget_exceeded", 2)
    assert "200 tokens" in run["reason"]


@pytest.mark.parametrize("step", [lambda _: primes("many"), ""], ids=["a bad call", "no words"])
def test_it_stops_a_model_that_repeats_itself(ask, model, step):
    model.will(*[step] * 9)
    code, run = ask()
    assert (code, run["outcome"], run["steps"]) == (1, "stuck", 3)


def test_a_held_call_is_named_so_that_the_user_can_wait_for_it(service, command, model):
    model.will([Call("refund_order", {"order_id": "A1001", "amount": 3})], "It waits for approval.")
    done = command("ask", "Refund.", "--run", "held")
    [record] = service.audit(run_id="held", status="pending_approval", tool="refund_order")
    assert (done.exit_code, done.stdout) == (3, "It waits for approval.\n")
    assert f"callwarden wait {record['call_id']}" in done.stderr


def test_it_can_wait_for_the_approval(service, ask, model):
    approver = service.client(subject="ana", roles=["approver"])

    def approve():
        [held] = eventually(lambda: [each for each in approver.list_approvals() if each.run_id == "waits"])
        return approver.approve(held.call_id).status

    model.will([Call("refund_order", {"order_id": "A1001", "amount": 4})], "Refunded.")
    with ThreadPoolExecutor() as pool:
        approved = pool.submit(approve)
        code, run = ask("--wait", 60, "--run", "waits")
    assert (approved.result(), code, statuses(run)) == ("ok", 0, [("refund_order", "ok")])
    assert json.loads(model.requests[1]["messages"][-1]["content"])["refunded"] == 4


def test_an_answer_that_was_cut_off_is_not_passed_as_whole(ask, model):
    model.will(reply("openai", text="One, ", cut_off=True), "two.")
    code, run = ask()
    assert (code, run["outcome"], run["answer"], run["steps"]) == (1, "cut_off", "One, ", 1)


def test_what_a_model_wrote_is_printed_as_text(command, model):
    model.will([Call("a\x1b[2J", '{"\x1b]0;x\x07\ud800')], "b\x1b[31m\n\u202ec\ud800")
    done = command("ask", "-", input="Hello", color=True)
    assert done.stdout == "b\\u001b[31m\n\\u202ec\\ud800\n"
    assert "\x1b" not in done.stderr


def test_a_busy_endpoint_is_asked_again_and_missing_usage_is_estimated(ask, model):
    model.will(429, reply("openai", text="Hi.") | {"usage": None})
    code, run = ask("--set", "temperature=0", "--set", "reasoning_effort=low")
    assert (code, run["steps"], run["tokens_estimated"], run["input_tokens"] > 100) == (0, 1, True, True)
    assert (model.requests[1]["temperature"], model.requests[1]["reasoning_effort"]) == (0, "low")


@pytest.mark.parametrize(
    ("step", "said"), [(401, "answered 401"), (307, "answered 307"), ({"key": "sk-canary"}, "[key]")]
)
def test_a_failing_endpoint_ends_the_run_with_what_was_done(service, ask, model, step, said):
    model.will(primes(10), step)
    code, run = ask(env={"CALLWARDEN_MODEL_KEY": "sk-canary"})
    assert (code, run["outcome"], statuses(run)) == (1, "failed", [("count_primes", "ok")])
    assert said in run["reason"]
    assert model.headers[0]["Authorization"] == "Bearer sk-canary"
    assert service.audit(run_id=run["run_id"], kind="usage")[-1]["status"] == "failed"


def test_a_silent_endpoint_times_out(ask):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "in time" in ask("--model-url", url, "--model-timeout", 0.1)[1]["reason"]


def test_no_endpoint_or_key_is_assumed(command, ask, model):
    others = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-canary"}
    done = command("ask", "Hi", env=others | {"CALLWARDEN_MODEL_URL": None})
    assert (done.exit_code, "--model-url" in done.stderr, model.requests) == (2, True, [])
    assert command("ask", "Hi", "--model-url", "no-scheme/v1").exit_code == 2
    model.will("Hi.")
    ask(env=others)
    assert "Authorization" not in model.headers[0]
