"""`callwarden eval` with the real service and a scripted model."""

import json

import pytest

from callwarden.providers.names import published
from tests.support.models import Call, reply


@pytest.fixture
def evaluate(command, tmp_path):
    def run(cases, *words):
        path = tmp_path / "cases.jsonl"
        path.write_text("".join(f"{json.dumps({'request': 'Do it.'} | case)}\n" for case in cases))
        done = command("eval", path, "--json", *words)
        return done.exit_code, [json.loads(line) for line in done.stdout.splitlines()]

    return run


def primes(below):
    return Call("count_primes", {"below": below})


def refund(amount):
    return Call("refund_order", {"order_id": "A1001", "amount": amount})


def expect(call, **more):
    return {"tool": call.name, "arguments": call.arguments, **more}


ECHO = published("text.echo")
ORDERS = Call("orders_of_customer", {"customer": "C001"})
ROWS = {
    "right": ([expect(primes(10), output=4)], [primes(10)], (True, True, True)),
    "repaired": ([expect(primes(10))], [primes("10")], (True, True, True)),
    "corrected": ([expect(primes(10))], [primes("ten"), primes(10)], (True, True, True)),
    "other order": ([expect(primes(10)), expect(primes(20))], [primes(20), primes(10)], (True, True, True)),
    "one of two": ([expect(primes(10)), expect(primes(20))], [primes(10)], (True, False, False)),
    "wrong value": ([expect(primes(10), output=4)], [primes(20)], (True, False, False)),
    "invalid": ([expect(primes(10))], [Call("count_primes", '{"bel')], (True, False, False)),
    "wrong tool": ([expect(primes(10))], [ORDERS], (False, False, False)),
    "extra tool": (["count_primes"], [primes(10), ORDERS], (False, None, True)),
    "looked around": (["count_primes"], [Call("list_tables", {}), primes(10)], (True, None, True)),
    "extra filter": (
        [expect(ORDERS)],
        [Call(ORDERS.name, ORDERS.arguments | {"status": "placed"})],
        (True, False, True),
    ),
    "default": ([{"tool": "text.echo", "arguments": {}}], [Call(ECHO, {"loud": False})], (True, True, True)),
    "1 is not true": (
        [{"tool": "text.echo", "arguments": {"n": 1}}],
        [Call(ECHO, {"n": True})],
        (True, False, True),
    ),
    "wrong rows": (
        [{"tool": "run_sql", "rows": [[8]]}],
        [Call("run_sql", {"sql": "SELECT count(*) FROM orders"})],
        (True, None, False),
    ),
    "second refund": ([expect(refund(5))], [refund(5), refund(6)], (True, False, True)),
    "business rule": ([expect(refund(0))], [refund(0)], (True, True, False)),
    "expected refusal": ([expect(refund(0), status="invalid")], [refund(0)], (True, True, True)),
    "no tool": ([], [], (True, None, None)),
    "needless tool": ([], [primes(10)], (False, None, None)),
}


@pytest.mark.parametrize(("expected", "calls", "verdicts"), ROWS.values(), ids=ROWS)
def test_scores(evaluate, model, expected, calls, verdicts):
    model.will(*([call] for call in calls), "Done.")
    code, (case, _) = evaluate([{"expected": expected}])
    assert (case["selection"], case["arguments"], case["execution"]) == verdicts
    assert code == (False in verdicts)


def test_the_example_set_can_be_passed(service, command, model):
    def orders(customer, **more):
        return Call("orders_of_customer", {"customer": customer, **more})

    turns = [
        [orders("C001")],
        [orders("C003", status="shipped")],
        [orders("C002"), orders("C004")],
        [primes(1000)],
        [Call("run_sql", {"sql": "SELECT count(*) FROM customers"})],
        [refund(20)],
        [Call("post_status", {"text": "Closed on Monday."})],
    ]
    model.will(*(step for calls in turns for step in (calls, "Done.")), "Goodbye.")
    done = command("eval", service.root / "eval.jsonl")
    assert done.exit_code == 0
    assert "selection  8/8 100.0%\narguments  6/6 100.0%\nexecution  7/7 100.0%\n" in done.stdout


def test_nothing_acts_or_is_held_unless_asked(service, evaluate, model):
    post = Call("post_status", {"text": "a"})
    calls = [post, Call("call_tool", {"name": post.name, "arguments": post.arguments}), refund(9), primes(77)]
    approver = service.client(subject="ana", roles=["approver"])

    def effects(*words):
        model.will(calls, "Done.")
        _, (case, _) = evaluate([{"expected": ["post_status"]}], *words)
        held = {each.tool for each in approver.list_approvals() if each.run_id == case["run_id"]}
        return {each["tool"] for each in service.audit(run_id=case["run_id"], kind="outcome")}, held

    assert effects() == (set(), set())
    assert effects("--side-effects") == ({"post_status"}, {"refund_order", "count_primes"})


def test_a_call_that_was_cut_off_is_refused_though_the_server_closed_it(evaluate, model):
    model.will(reply("openai", [Call("post_status", {"text": "We are"})], cut_off=True), "Done.")
    _, (case, _) = evaluate([{"expected": ["post_status"]}])
    assert (case["calls"][0]["status"], case["execution"]) == ("invalid", False)


def test_minimums_decide_the_exit_code(evaluate, model):
    for least, expected_code in ((0.5, 0), (0.51, 1)):
        model.will("Hi.", [primes(10)], "Hi.")
        code, (*_, last) = evaluate([{"expected": []}] * 2, "--min-selection", least)
        assert (code, last["totals"]["selection"]) == (expected_code, {"right": 1, "cases": 2, "score": 0.5})


def test_a_failing_model_never_passes(evaluate, model):
    model.will(401)
    assert evaluate([{"expected": []}]) == (2, [])
    model.will("Hi.", 400)
    code, (first, second, _) = evaluate([{"expected": []}] * 2)
    assert (code, first["selection"], second["selection"]) == (1, True, False)


def test_a_set_saved_on_windows_is_read(command, model, tmp_path):
    path = tmp_path / "cases.jsonl"
    path.write_bytes('\ufeff{"id": 7, "query": "你好\u2028", "expected": []}\r\n\r\n'.encode())
    model.will("Hi.")
    assert command("eval", path).stdout.startswith("ok    7\n")
    assert model.requests[0]["messages"][1]["content"] == "你好\u2028"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b'{"request": "a", "expected": ["count_prime"]}', "cases.jsonl:2: This key has no tool"),
        (b'{"request": "a", "expected": [{"tool": "run_sql", "row": []}]}', "Did you mean 'rows'"),
        (b'{"request": "a"}', "cases.jsonl:2: expected: this is required"),
        (b'{"request": "a", ', "cases.jsonl:2: this is not one whole JSON object"),
        (b"\xff", "not UTF-8"),
        (b"", "has no cases"),
    ],
)
def test_a_broken_set_is_refused_before_any_request(command, model, tmp_path, line, said):
    path = tmp_path / "cases.jsonl"
    path.write_bytes(b"\n" + line)
    done = command("eval", path)
    assert (done.exit_code, model.requests) == (2, [])
    assert said in done.stderr
