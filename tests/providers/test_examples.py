"""The examples, with the providers' real SDKs, against a scripted model."""

import asyncio
import json
import runpy
import subprocess
from pathlib import Path

import pytest

from tests.providers.rules import check, functions
from tests.providers.test_turns import answers
from tests.support.models import Call
from tests.support.node import node_modules

EXAMPLES = Path(__file__).parents[2] / "examples" / "runtimes"
LARGE = 2**60 + 1


@pytest.fixture
def calls(service, key, model, monkeypatch):
    settings = {
        "CALLWARDEN_ADDRESS": service.grpc,
        "CALLWARDEN_API_KEY": key,
        "OPENAI_BASE_URL": f"{model.url}/v1",
        "OPENAI_API_BASE": f"{model.url}/v1",
        "ANTHROPIC_BASE_URL": model.url,
        "GOOGLE_GEMINI_BASE_URL": model.url,
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "scripted"),
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    asked = [Call("double", {"n": LARGE}), Call("double", {}), Call("refund", {"order": "never approved"})]
    model.will(asked, "Done.")
    return asked


def assert_governed(format, model, calls):
    first, second = model.requests
    for function in functions(format, first["tools"]):
        check(format, function)
    sent = next(second[name] for name in ("messages", "input", "contents") if name in second)
    told = answers(format, sent[-3:] if format.startswith("openai") else sent[-1:])
    ids, (doubled, invalid, held) = zip(*told, strict=True)
    assert list(ids) == [call.id for call in calls]
    assert (int(doubled), invalid["error"]["field"], held["status"]) == (2 * LARGE, "n", "pending_approval")
    assert '"n"' in json.dumps(first["tools"])


@pytest.mark.parametrize(
    ("example", "format"),
    [
        ("openai_chat", "openai"),
        ("openai_responses", "openai-responses"),
        ("anthropic_messages", "anthropic"),
        ("gemini", "gemini"),
        ("agents_sdk", "openai-responses"),
        ("langgraph_agent", "openai"),
    ],
)
def test_python(example, format, model, calls):
    answer = runpy.run_path(str(EXAMPLES / f"{example}.py"))["ask"]("scripted", "Double it.")
    assert (answer if isinstance(answer, str) else asyncio.run(answer)) == "Done."
    assert_governed(format, model, calls)


def test_langgraph_answers_a_call_that_it_could_not_parse(model, calls):
    model.will([Call("double", '{"n": 1')], "Sorry.")
    assert runpy.run_path(str(EXAMPLES / "langgraph_agent.py"))["ask"]("scripted", "Double it.") == "Sorry."
    assert "truncated_json" in model.requests[1]["messages"][-1]["content"]


def test_typescript(model, calls):
    folder = node_modules(EXAMPLES / "node").parent
    subprocess.run(["npm", "run", "--silent", "generate"], cwd=folder, check=True)
    said = subprocess.check_output(
        ["node", "agent.ts", "scripted", "Double it."], cwd=folder, text=True, timeout=60
    )
    assert said == "Done.\n"
    assert_governed("openai", model, calls)
