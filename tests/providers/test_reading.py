import contextlib
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden.providers import turn
from callwarden.providers.choice import Choice
from callwarden.providers.formats import FORMATS
from callwarden.providers.replies import Unusable, exact_text, parse

_WORDS = """choices message tool_calls function name arguments id role content type tool_use input output function_call
call_id status candidates parts functionCall args method tools/call params mode tools allowed_tools auto tool
allowedFunctionNames finish_reason stop_reason finishReason"""
_words = st.sampled_from([*_WORDS.split(), "\ud800", "\x00", "é"])
_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | _words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_words, inner, max_size=4),
    max_leaves=12,
)


@given(_values)
def test_a_value_is_written_back_as_it_came(value):
    assert json.loads(exact_text(parse(json.dumps(value))).encode()) == value


@settings(max_examples=400)
@given(_values)
def test_any_json_is_read_or_refused(value):
    for format in FORMATS.values():
        with contextlib.suppress(Unusable):
            for call in turn.read(format, json.dumps(value))[1]:
                assert (call.name + call.id).isprintable() and (call.id_json + call.arguments + " ").encode()
    with contextlib.suppress(Unusable):
        assert all(name.isprintable() for name in Choice.of(json.dumps(value)).names or ())
