import importlib.util
import math
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from callwarden.registry.listing import Listing
from callwarden.search.encoder import Encoder
from callwarden.search.semantic import blend, meaning_of
from callwarden.search.settings import Search
from callwarden.search.vector_file import VectorFile
from tests.support.service import cli, eventually

MODEL = "Xenova/all-MiniLM-L6-v2"
TOOLS = """
tools:
  - {name: forecast, description: Tell the weather in a city., risk: read, command: [cat]}
  - {name: refund, description: Reverse the payment for a purchase., risk: read, command: [cat]}
  - {name: rain_radar, description: Will it rain today, risk: read, tenants: [globex], command: [cat]}
  - {name: kucun, description: 查询商品的库存数量, risk: read, command: [cat]}
  - {name: fapiao, description: 为订单开具发票, risk: read, command: [cat]}
"""


def found(client, query):
    return [tool.name for tool in client.search_tools(query)]


def test_search_goes_by_words_until_the_model_is_there_and_then_by_meaning(start):
    service = start({"tools/a.yaml": TOOLS, "callwarden.yaml": "search: {folder: nowhere}"})
    client = service.client()
    eventually(lambda: "the model nowhere does not load" in service.log)
    assert (found(client, "weather"), found(client, "will it rain today")) == (["forecast"], [])
    assert "FAIL  callwarden.yaml: search" in cli("doctor", "-w", service.root).stdout

    service.edit({"callwarden.yaml": f"search: {{model: {MODEL}}}"})
    by_meaning = eventually(lambda: found(client, "will it rain today"), 120)
    assert by_meaning[0] == "forecast"
    assert "rain_radar" not in by_meaning
    assert found(client, "I want my money back")[0] == "refund"
    assert found(client, "还有多少库存") == ["kucun"]
    assert found(client, "请给order A7开发票")[0] == "fapiao"

    service.edit(
        {"tools/b.yaml": "tools: [{name: cab, description: Hail a taxi., risk: low, command: [cat]}]"}
    )
    eventually(lambda: found(client, "a ride to the airport")[:1] == ["cab"])
    service.process.terminate()
    assert service.process.wait(10) == 0


def test_vectors_are_made_once_and_survive_a_damaged_file(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    for name in ("tokenizer.json", "onnx/model_quantized.onnx"):
        shutil.copy(hf_hub_download(MODEL, name), tmp_path / "model")
    encoder = Encoder(Search(folder=Path("model"), file="model_quantized.onnx"), tmp_path)
    made, vector = [], encoder.vector
    monkeypatch.setattr(encoder, "vector", lambda text: made.append(text) or vector(text))

    def run(*texts):
        file = VectorFile(tmp_path, encoder)
        assert all((file.embed(text) == vector(text)).all() for text in texts)
        file.save()
        file.forget_unused()

    run("a", "b")
    run("a", "c")
    run("a", "b")
    assert made == ["a", "b", "c", "b"]
    next(tmp_path.glob("vectors-*")).write_text("not a database" * 100)
    run("a")
    run("a")
    assert made[4:] == ["a"]


@pytest.mark.parametrize(
    "query",
    ["umbrella", "雨 umbrella", "umbrella 우산", "rain " * 4000, "is there a tool for rain?"],
    ids=len,
)
def test_the_frame_around_a_request_does_not_favour_a_tool_worded_like_it(query):
    encoder = Encoder(Search(model=MODEL), Path())
    tools = [
        Listing("helper", "A tool for tasks.", {}, "read", ""),
        Listing("forecast", "Whether it will rain, and if you need an umbrella.", {}, "read", ""),
    ]
    meanings = {number: meaning_of(tool, encoder, encoder.vector) for number, tool in enumerate(tools)}
    scores = blend(encoder, query, meanings, {})
    assert all(map(math.isfinite, scores.values()))
    assert scores[1] > scores[0]


def test_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"callwarden\[embeddings\]"):
        Search(model=MODEL)
