import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden_sandbox.expressions.language import Expression
from callwarden_sandbox.expressions.templates import WrongAt, as_json, filled

TABLE = {"columns": [{"name": "k"}, {"name": "v"}], "rows": [["a", 1], ["b", None], ["c", 2.5]]}
VALUES = {
    "a": {"n": 100, "x": 0.5, "none": None, "text": "é", "list": [3, 1, 2]},
    "t": TABLE,
    "money": {
        "columns": [{"name": "id", "type": "VARCHAR"}, {"name": "due", "type": "DECIMAL(38,2)"}],
        "rows": [["007", "0.10"], ["008", "0.20"], ["009", "12345678901234567.89"]],
    },
    "cut": TABLE | {"truncated": True},
    "odd": {"nul": "a\0b", "huge": 2**70},
    "huge": 2**70,
    "long": list(range(10_000)),
}
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text("a${}.'\0é"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab${}"), inner, max_size=3),
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${a.n * 0.9}", 90.0),
        ("${(85 - a.n) / a.n}", -0.15),
        ("${a.n / 4}", 25),
        ("${a.list.map(x, x / 2)}", [1.5, 0.5, 1]),
        ("${a.n > 1 ? 'x' : null}", "x"),
        ("${[has(a.none), has(a.other), a.none == null]}", [True, False, True]),
        ("${a.?other.orValue(7)}", 7),
        ("${records(t)[2]['v']}", 2.5),
        (
            "${[sum(column(t, 'v')), avg(column(t, 'v')), max(column(t, 'k')), min([])]}",
            [3.5, 1.75, "c", None],
        ),
        (
            "${[round(2.5), round(-2.5), round(0.125, 2), round(2.675, 2), round(1250, -2)]}",
            [3, -3, 0.13, 2.68, 1300],
        ),
        ("${records(money)[0].id + '!'}", "007!"),
        ("${column(money, 'due')}", [0.1, 0.2, "12345678901234567.89"]),
        ("${sum(column(money, 'due').slice(0, 2))}", 0.3),
        ("${sum(long)}", 49_995_000),
        ("${ {'}': '${a}'} }", {"}": "${a}"}),
        ("${a.text}${a.n} ${a.list} ${a.none}", "é100 [3,1,2] null"),
        ("$${a} costs $${a.n}, $ ${a.n}", "${a} costs ${a.n}, $ 100"),
        ("${'$'}${a.n}", "$100"),
        ("${a.n}\n", 100),
        ("${a.n} ", "100 "),
        ("${odd.nul}", "a\0b"),
        ("${'%.1f'.format([a.x])}", "0.5"),
        ("${timestamp('2025-01-31T00:00:00Z') + duration('24h')}", "2025-02-01T00:00:00Z"),
    ],
)
def test_values(text, expected):
    assert as_json(filled(text, VALUES, "f")) == as_json(expected)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("${a.lisst}", "Did you mean 'list'"),
        ("${a.other + 1}", "has(x.name)"),
        ("${a.none.b}", "a.none is null"),
        ("${a.list[3]}", "3 items"),
        ("${t.k}", "records()"),
        ("${a.n / 0.0}", "division by zero"),
        ("${9223372036854775807 + a.n}", "overflow"),
        ("${huge + 1}", "out of range"),
        ("${sum([9223372036854775807, 9223372036854775807, 9223372036854775807])}", "out of range"),
        ("${odd.nul + 'x'}", "NUL"),
        ("${sum(column(cut, 'v'))}", "cut short"),
        ("${sum(column(t, 'k'))}", "numbers"),
        ("${a.?other}", "orValue"),
        ("${b'x'}", "no JSON form"),
        ("${long.all(x, long.all(y, true))}", "10,000"),
    ],
)
def test_mistakes(text, said):
    with pytest.raises(WrongAt) as raised:
        filled({"to": [text]}, VALUES, "f")
    assert (raised.value.field, said in raised.value.message) == ("f.to[0]", True), raised.value.message


def test_a_macros_variable_is_no_reference():
    found = Expression("x.map(x, x.a + y) + cel.bind(z, steps.w.call_id, [z, math.abs(1)])").uses
    assert found == {("x", ""), ("y", ""), ("steps", "w")}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(JSON)
def test_any_value_passes_through_as_data(value):
    assert filled({"k": ["${a.v}"]}, {"a": {"v": value}}, "f") == {"k": [value]}
    assert filled("<${a}>", {"a": value}, "f") == f"<{value if isinstance(value, str) else as_json(value)}>"


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from([*"${}.()[]'\"+/?:, 1\0\\", "${", "a", "n", "list", "null", "map", "sum"])))
def test_any_text_gives_json_or_a_declared_error(pieces):
    try:
        value = filled("${" + "".join(pieces) + "}", {"a": VALUES["a"], "n": 1, "sum": 2}, "f")
    except WrongAt as error:
        assert error.message
    else:
        json.loads(as_json(value))
