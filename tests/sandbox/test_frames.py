"""The supervisor believes nothing that a worker sends."""

import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


def frame(header, body=b""):
    header = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("!II", len(header), len(body)) + header + body


def refusal(status="failed", **fault):
    return {
        "error": {"status": status, "faults": [{"code": "x", "message": "x", **fault}], "retryable": False}
    }


def sent(jailed, data, tool="python"):
    return jailed.call(f"os.write(3, {data!r}); time.sleep(0.02); os._exit(0)", tool)


FORGED = {
    "half a prefix": (b"\0\0", "tool_died"),
    "a huge header": (struct.pack("!II", 2**32 - 1, 0), "output_limit"),
    "a huge body": (struct.pack("!II", 2, 2**32 - 1) + b"{}", "output_limit"),
    "an empty header": (frame(b""), "tool_died"),
    "a header that is no object": (frame([]), "tool_died"),
    "a header nested too deeply": (frame(b"[" * 5000), "tool_died"),
    "a pickle": (frame({}, b"\x80\x04K\x01."), "invalid_output"),
    "a result that is not UTF-8": (frame({}, b'"\xff"'), "invalid_output"),
    "a result nested too deeply": (frame({}, b"[" * 5000 + b"]" * 5000), "invalid_output"),
    "an error without faults": (frame({"error": {"status": "failed", "faults": []}}), "tool_died"),
    "a status that only the service gives": (frame(refusal("pending_approval")), "tool_died"),
    "a code that is no name": (frame(refusal(code="two\nlines")), "tool_error"),
    "an unknown question": (frame({"ask": ["secrets"]}), "tool_died"),
    "a query without a source": (frame({"ask": "query", "sql": "SELECT 1"}), "tool_died"),
}


@pytest.mark.parametrize(("data", "code"), FORGED.values(), ids=FORGED)
def test_a_forged_frame_fails_only_its_own_call(jailed, data, code):
    result = sent(jailed, data)
    assert (result.status, result.error.code) == ("failed", code)
    assert jailed.output("return 1") == 1


def test_a_tool_with_side_effects_cannot_claim_that_it_did_not_run(jailed):
    assert sent(jailed, frame(refusal("invalid")), "write").status == "failed"


def test_faults_are_cut_to_size(jailed):
    error = sent(jailed, frame(refusal(message="x" * 9000, accepted=list(range(900))))).error
    assert (len(error.message), len(error.accepted)) == (2000, 100)


def test_a_second_result_does_not_reach_the_next_call(jailed):
    assert sent(jailed, frame({}, b"1") + frame({}, b"2")).output == 1
    assert jailed.output("return 3") == 3


def test_a_forked_child_does_not_answer_for_its_parent(jailed):
    assert jailed.output("if os.fork() == 0: return 'child'\nos.wait(); return 'parent'") == "parent"


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)
HEADERS = st.one_of(
    VALUES,
    st.binary(max_size=20),
    st.fixed_dictionaries({"error": VALUES}),
    st.builds(
        refusal,
        st.sampled_from(["failed", "invalid", "denied"]),
        message=st.text(),
        accepted=st.lists(VALUES),
    ),
    st.fixed_dictionaries(
        {"ask": st.sampled_from(["query", "save_file"]) | VALUES},
        optional=dict.fromkeys(("sql", "parameters", "source", "name", "media_type"), VALUES),
    ),
)
BODIES = st.binary(max_size=20) | VALUES.map(lambda value: json.dumps(value).encode())


@settings(max_examples=120)
@given(st.lists(st.builds(frame, HEADERS, BODIES) | st.binary(max_size=12), max_size=3))
def test_any_bytes_give_a_result_or_a_declared_error(jailed, parts):
    result = sent(jailed, b"".join(parts))
    assert result.status == "ok" or result.error.code in ("tool_died", "output_limit", "invalid_output", "x")
    assert jailed.output("return 1") == 1
