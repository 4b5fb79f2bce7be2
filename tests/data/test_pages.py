"""Whatever the output and the budget, no page exceeds it, and the pages join up to the whole."""

import base64
import json
from bisect import bisect

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from callwarden.pipeline.artifacts import Artifact
from callwarden.workspace.settings import Settings

texts = st.builds(str.__mul__, st.text('a"\\\n\x01é€😀', max_size=6), st.sampled_from([1, 1, 40, 900]))
cells = st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
lists = st.lists(st.lists(cells, max_size=4), max_size=20)
tables = st.fixed_dictionaries(
    {"columns": st.lists(texts, max_size=2), "rows": lists},
    optional={"notice": cells, "next_offset": st.integers(), "truncated": st.booleans()},
)
budgets = st.integers(1000, 6000)


def pages_of(artifact, budget):
    def chunks_from(offset):
        first = bisect([start for start, _ in artifact.chunks], offset) - 1
        return iter(artifact.chunks[max(first, 0) :])

    text = artifact.preview(budget)
    while True:
        assert len(text) <= budget
        yield (page := json.loads(text))
        if "next_offset" not in page:
            return
        assert page["truncated"] is True
        text = artifact.page(chunks_from, page["next_offset"], budget)


def rows_in(pages):
    part = ""
    for page in pages:
        yield from page["rows"]
        part += page.get("row_part", "")
        if page.get("row_ends"):
            yield json.loads(part)
            part = ""


def joined(pages):
    if "text" in pages[0]:
        return json.loads("".join(page["text"] for page in pages))
    rows = list(rows_in(pages))
    return {"columns": pages[0]["columns"], "rows": rows} if "columns" in pages[0] else rows


@settings(max_examples=150)
@given(tables | lists | texts, budgets)
def test_pages_of_an_output_join_up(value, budget):
    whole = joined(list(pages_of(Artifact.of_output(value, to_json(value), budget, Settings()), budget)))
    assert whole == ({key: value[key] for key in whole} if isinstance(value, dict) else value)


@given(st.builds(bytes.__mul__, st.binary(max_size=9) | texts.map(str.encode), st.integers(0, 9)), budgets)
def test_pages_of_a_file_join_up_in_any_encoding(content, budget):
    pages = pages_of(Artifact.of_bytes("a.csv", "text/csv", content, Settings()), budget)
    pieces = (page["text"].encode() if "text" in page else base64.b64decode(page["base64"]) for page in pages)
    assert b"".join(pieces) == content


def test_pages_cross_chunks():
    for value in ([[n, "€" * (n % 700)] for n in range(1500)], "a" + "€" * 300_000):
        artifact = Artifact.of_output(value, to_json(value), 100_000, Settings())
        assert len(artifact.chunks) > 2
        assert joined(list(pages_of(artifact, 100_000))) == value
