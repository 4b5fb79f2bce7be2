"""Text, plots and timelines as plain values."""

import html
import re
import subprocess
import sys
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from callwarden.console.plots import plot
from callwarden.console.text import hides_something, shown


@given(st.text(st.characters() | st.sampled_from("<>&\"'\u202e\r")))
def test_shown_text_has_no_markup_and_loses_nothing(text):
    page = str(shown(text))
    assert not set("<>\"'") & set(re.sub("</?mark>", "", page))
    parts = re.split(r"<mark>U\+([0-9A-F]+)</mark>", page)
    assert (
        "".join(chr(int(part, 16)) if n % 2 else html.unescape(part) for n, part in enumerate(parts)) == text
    )


def test_every_control_format_and_odd_space_is_marked():
    kinds = {"Cc", "Cf", "Zl", "Zp", "Zs"}
    odd = [char for char in map(chr, range(0x110000)) if unicodedata.category(char) in kinds]
    assert {char for char in odd if char in shown(char)} == {" ", "\n", "\t"}
    for ordinary in ("Grüße", "שלום", "مرحبا", "日本語", "नमस्ते", "🙂"):
        assert shown(ordinary) == ordinary
    assert hides_something({"a": [{"b\u200b": 1}]}) and not hides_something({"a": ["\\u200b\n", None]})


@given(st.lists(st.tuples(*[st.none() | st.floats(0, 1e12)] * 2), max_size=30), st.booleans())
def test_bars_stay_inside_their_plot(columns, stacked):
    series = {name: [column[n] for column in columns] for n, name in enumerate("ab")}
    drawn = plot(["start"] * len(columns), series, stacked=stacked)
    assert len(drawn.bars) == sum(bool(value) for column in columns for value in column)
    for bar in drawn.bars:
        assert bar.x >= 0 and bar.x + bar.width <= 100 and bar.y >= 0 and bar.y + bar.height <= 100.01
        assert abs(bar.height - bar.value / drawn.top * 100) < 0.001


def test_the_service_starts_without_the_pages():
    script = "import sys, callwarden.service; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "callwarden.console.routes" in modules and "callwarden.console.rendering" not in modules
