"""Arguments as models write them: what is repaired, and what is refused rather than guessed."""

import contextlib
import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden.validation.parameters import Parameters
from callwarden.validation.parsing import MAX_BYTES, MAX_DEPTH
from callwarden.validation.schema import MAX_FAULTS
from callwarden_policy.errors import Invalid


def closed(*required, **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": False,
    }


def either(*shapes):
    return {"anyOf": list(shapes)}


def list_of(items):
    return {"type": "array", "items": items}


TEXT, INTEGER, NUMBER, FLAG, NULL = (
    {"type": each} for each in ["string", "integer", "number", "boolean", "null"]
)
FIELDS = {
    "label": TEXT,
    "n": INTEGER,
    "price": NUMBER,
    "flag": FLAG,
    "anything": {},
    "note": {"type": ["string", "null"]},
    "limit": either(INTEGER, NULL),
    "size": either({"enum": ["auto"]}, INTEGER),
    "code": either({"type": "string", "pattern": "^[a-z]+$"}, INTEGER),
    "grain": {"enum": ["day", "week", "US", "M", "MW", "Ab1", "aB1"]},
    "level": {"enum": [1, 2]},
    "day": {"type": "string", "format": "date"},
    "at": {"type": "string", "format": "date-time"},
    "dims": list_of(TEXT),
    "ids": list_of(INTEGER),
    "some": either(list_of(INTEGER), INTEGER),
    "words": either(list_of(TEXT), TEXT),
    "grid": list_of(list_of(INTEGER)),
    "counts": {"type": "object", "additionalProperties": INTEGER},
    "filter": {"type": "object"},
    "opts": either({"$ref": "#/$defs/opts"}, NULL),
    "lines": list_of(closed("sku", sku=TEXT, quantity=INTEGER)),
    "pay": {
        "oneOf": [
            closed("by", "pin", by={"const": "card"}, pin=INTEGER),
            closed("by", "iban", by={"const": "bank"}, iban=TEXT),
        ]
    },
    "vague": either({"properties": {"a": INTEGER}}, {"properties": {"b": INTEGER}}),
}
TOOL = Parameters(closed(**FIELDS) | {"$defs": {"opts": closed(top=INTEGER, opts=FIELDS["opts"])}}, {}, ())


def accepted(text, tool=TOOL):
    _, repaired, repairs = tool.read(text)
    return tool.validate(repaired, None), [(each.code, each.field) for each in repairs]


def refusal(text, tool=TOOL):
    with pytest.raises(Invalid) as raised:
        accepted(text, tool)
    return [(fault.code, fault.field) for fault in raised.value.faults]


def same(one, other):
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ('{"label": "a,]", "n": 2,}', {"label": "a,]", "n": 2}),
        ('{"ids": [1, 2, ],\r\n}', {"ids": [1, 2]}),
        ('```json\n{"label": "```"}\n```', {"label": "```"}),
        ('\ufeff{"n": 1}', {"n": 1}),
        ("{'label': 'it\\'s \"True\", \\\\', 'flag': True}", {"label": 'it\'s "True", \\', "flag": True}),
        ('{label: "n: None", note: None, price: 1e3}', {"label": "n: None", "note": None, "price": 1000.0}),
        ('{"label": "a\n\tb"}', {"label": "a\n\tb"}),
        (json.dumps('{"n": 1}'), {"n": 1}),
        ('""', {}),
    ],
)
def test_misspelt_json_is_read(text, meant):
    arguments, repairs = accepted(text)
    assert same(arguments, meant)
    assert repairs == [("repaired_json", "")]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"label": "sales", "ids": [14, 15', "truncated_json"),
        ("{'label': 'sal", "truncated_json"),
        ('{"flag": tr', "truncated_json"),
        ('{"ids": [1,], "n": 1,', "truncated_json"),
        ('```json\n{"ids": [1, 2\n```', "truncated_json"),
        (json.dumps('{"ids": [1'), "truncated_json"),
        ('{"ids": [1, 2, ...]}', "invalid_json"),
        ('{"ids": [1, 2 // and the rest\n]}', "invalid_json"),
        ('{"ids": [,]}', "invalid_json"),
        ('{"ids": [1,,2]}', "invalid_json"),
        ('{"n": 1}{"n": 2}', "invalid_json"),
        ('{"n": 1}, "flag": true}', "invalid_json"),
        ('Not this: {"n": 1}', "invalid_json"),
        ('{"label": "C:\\new\\dir"}', "invalid_json"),
        ('{"label": sales}', "invalid_json"),
        ("{'n': 1, n: 2}", "invalid_json"),
        ("{'price': NaN}", "invalid_json"),
        ("{'label': '\\ud800'}", "invalid_json"),
        ('{"label": "\ud800"}', "invalid_json"),
        (json.dumps(json.dumps('{"n": 1}')), "invalid_json"),
    ],
    ids=ascii,
)
def test_json_that_would_need_a_guess_is_refused(text, code):
    assert refusal(text) == [(code, "")]


@pytest.mark.parametrize(
    ("sent", "meant", "code"),
    [
        ({"dims": '["region"]'}, {"dims": ["region"]}, "decoded_string"),
        ({"dims": "['region']"}, {"dims": ["region"]}, "decoded_string"),
        ({"filter": '{"year": "2025"}'}, {"filter": {"year": "2025"}}, "decoded_string"),
        ({"opts": '{"top": "3", "opts": "{}"}'}, {"opts": {"top": 3, "opts": {}}}, "decoded_string"),
        ({"n": "9007199254740995"}, {"n": 9007199254740995}, "decoded_string"),
        ({"n": "-5.0", "price": "19.99"}, {"n": -5, "price": 19.99}, "decoded_string"),
        ({"flag": "False", "level": "2"}, {"flag": False, "level": 2}, "decoded_string"),
        (
            {"limit": "null", "size": "5", "some": "5"},
            {"limit": None, "size": 5, "some": 5},
            "decoded_string",
        ),
        ({"counts": {"0": "1"}}, {"counts": {"0": 1}}, "decoded_string"),
        ({"pay": {"by": "card", "pin": "12"}}, {"pay": {"by": "card", "pin": 12}}, "decoded_string"),
        ({"grain": None, "opts": {"top": None}}, {"opts": {}}, "dropped_null"),
        ({"n": "None", "note": None, "anything": None}, {"note": None, "anything": None}, "dropped_null"),
        ({"lines": [{"sku": "a", "quantity": None}]}, {"lines": [{"sku": "a"}]}, "dropped_null"),
        ({"pay": {"by": "card", "pin": 1, "iban": None}}, {"pay": {"by": "card", "pin": 1}}, "dropped_null"),
        ({"grain": "Week ", "size": "AUTO"}, {"grain": "week", "size": "auto"}, "matched_choice"),
        ({"grain": "us"}, {"grain": "US"}, "matched_choice"),
        ({"dims": "region", "ids": 7}, {"dims": ["region"], "ids": [7]}, "wrapped_in_list"),
        ({"lines": {"sku": "a"}}, {"lines": [{"sku": "a"}]}, "wrapped_in_list"),
        ({"arguments": {"n": 1}}, {"n": 1}, "unwrapped"),
    ],
    ids=str,
)
def test_a_value_with_one_reading_is_repaired(sent, meant, code):
    arguments, repairs = accepted(json.dumps(sent))
    assert same(arguments, meant)
    assert {each for each, _ in repairs} == {code}
    assert same(TOOL.read(json.dumps(sent))[0], sent)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            ("n", each)
            for each in ("007", "1,000", "1.000", "1e3", "1_0", "0x10", "\u0663", "2.5", 2.5, "", True)
        ),
        *(
            ("price", each)
            for each in ("1,5", "2.500", "$5", "5%", "NaN", "1e999", "0.12345678901234567890123")
        ),
        *(("flag", each) for each in ("yes", "0", 1, "")),
        *(("label", each) for each in (2134, True, ["a"], {"a": 1})),
        *(("grain", each) for each in ("weak", "m", "mW", "ab1")),
        *(("dims", each) for each in ("a,b", "a b", "", '["a"', "[a]", json.dumps('["a"]'), 1, {"a": 1})),
        ("ids", [1, None]),
        ("level", "true"),
        ("code", "12"),
        ("grid", [1, 2]),
        ("counts", {"gone": None}),
        ("filter", '{"a": 1, "a": 2}'),
        ("lines", {"item": [{"sku": "a"}]}),
        ("vague", {"a": "1", "b": "2"}),
        ("day", "2025-02-30"),
        ("at", "noon"),
        ("lable", None),
    ],
    ids=ascii,
)
def test_a_value_that_would_need_a_guess_is_refused(name, value):
    text = json.dumps({name: value})
    assert all(field.startswith(name) for _, field in refusal(text))
    assert TOOL.read(text)[2] == ()


def test_a_string_stays_where_one_is_allowed():
    sent = {"label": "007", "note": "null", "words": '["a"]', "anything": "{}"}
    assert accepted(json.dumps(sent)) == (sent, [])


def test_only_what_has_no_repair_is_reported():
    assert refusal('{"n": "1", "opts": {"top": null, "x": 1}}') == [("unknown_field", "opts.x")]
    assert refusal('{"lines": [{"sku": null}]}') == [("missing_field", "lines[0].sku")]


@pytest.mark.parametrize("text", ["", "  ", "null", '{"sku": null}'])
def test_no_arguments_leave_required_fields_missing(text):
    assert refusal(text, Parameters(closed("sku", sku=TEXT), {}, ())) == [("missing_field", "sku")]


@pytest.mark.parametrize("text", ['{"user": "bo"}', '{"user": null, "n": "1"}', json.dumps('{"user": "bo"}')])
def test_no_repair_lets_a_bound_field_through(text):
    tool = Parameters({"type": "object", "properties": {"user": TEXT, "n": INTEGER}}, {"user": "subject"}, ())
    assert refusal(text, tool) == [("bound_field", "user")]


def test_decoding_cannot_pass_the_depth_limit():
    deepest = '{"a":' * MAX_DEPTH + "1" + "}" * MAX_DEPTH
    assert refusal(json.dumps({"filter": deepest})) == [("arguments_too_deep", "")]


def test_repairs_are_bounded_and_do_not_quote_values():
    _, repaired, repairs = TOOL.read(json.dumps({"dims": "canary", "ids": ["4242"] * 1000}))
    assert repaired == {"dims": ["canary"], "ids": [4242] * 1000}
    assert (len(repairs), repairs[-1].message) == (MAX_FAULTS + 1, "951 more repairs were made.")
    assert "canary" not in repr(repairs)
    assert "4242" not in repr(repairs)


def test_small_slips_beside_a_large_value_are_repaired():
    sent = {"label": "a, " * 100_000, "n": "1", "flag": "true", "grain": None}
    assert accepted(json.dumps(sent))[0] == {"label": sent["label"], "n": 1, "flag": True}


def filled(start, piece, end):
    return start + piece * ((MAX_BYTES - 100) // len(piece)) + end


HOSTILE = [
    *(("{", piece, "}") for piece in ("'", "'',", '"\\', "a ", "a:", ", ", " ", "[", "`", "\\", "None,")),
    ("```", "`", ""),
    ("{'label': '", '\\\\"\n', "'}"),
    ('{"ids": [', '"1",', "]}"),
    ('{"lines": [', '{"sku":null},', "{}]}"),
    ('{"opts": ' * 30 + '{"top": "', "1", '"' + "}" * 31),
    ('{"ids": "[', "1,", ']", "n": "1"}'),
    ('{"dims": "', "a", '"}'),
]


@pytest.mark.parametrize("parts", HOSTILE, ids=lambda parts: ascii(parts)[-30:])
def test_a_megabyte_of_hostile_text_takes_little_time(parts):
    text, began = filled(*parts), time.process_time()
    with contextlib.suppress(Invalid):
        accepted(text)
    assert time.process_time() - began < 2


SLIPS = st.sampled_from(
    ["1", "true", "null", "DAY", "card", "auto", "[1]", '["a"]', "{}", '{"top": "1"}', "a"]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | SLIPS
NAMES = st.sampled_from(["top", "opts", "sku", "quantity", "by", "pin", "a", "b"])
VALUES = st.recursive(
    SCALARS | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3) | inner.map(json.dumps)
    ),
    max_leaves=5,
)
OBJECTS = st.dictionaries(st.sampled_from(list(FIELDS)), VALUES, max_size=4)


@settings(max_examples=300)
@given(OBJECTS)
def test_valid_values_are_unchanged_and_repair_is_idempotent(sent):
    as_sent, repaired, repairs = TOOL.read(json.dumps(sent))
    assert same(as_sent, sent)
    assert bool(repairs) != same(repaired, sent)
    for name, value in sent.items():
        if TOOL.shown.is_valid({name: value}):
            assert same(repaired[name], value)
    _, again, more = TOOL.read(json.dumps(repaired))
    assert same(again, repaired)
    assert not more


SPELLINGS = [
    json.dumps,
    lambda value: json.dumps(value, indent=1, ensure_ascii=False),
    lambda value: json.dumps(json.dumps(value)),
    lambda value: f"```json\n{json.dumps(value)}\n```",
    repr,
]


@given(OBJECTS, st.sampled_from(SPELLINGS))
def test_every_strict_prefix_is_refused(sent, spell):
    text = spell(sent)
    for end in range(1, len(text)):
        with pytest.raises(Invalid) as raised:
            TOOL.read(text[:end])
        assert raised.value.code == "truncated_json" or spell not in SPELLINGS[:3]


@given(st.dictionaries(st.text("a'\"\\:,]\n"), SCALARS | st.text("'\"\\,]} True\n\u00e9")))
def test_python_literals_keep_their_values(sent):
    assert same(TOOL.read(repr(sent))[0], sent)


PIECES = [*"{}[]\"':,\\ \n1-.e", "```", "True", "None", "n", '"n"', '"ids"', "\\u", "d800", "\ufeff"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.text() | OBJECTS.map(repr))
def test_any_text_gives_valid_arguments_or_a_declared_error(text):
    try:
        assert TOOL.shown.is_valid(accepted(text)[0])
    except Invalid as error:
        assert error.faults[0].message


def test_draft_7_is_read_when_it_is_named():
    pair = closed(pair={"type": "array", "items": [TEXT, INTEGER], "additionalItems": False})
    with pytest.raises(ValueError, match="draft-07"):
        Parameters(pair, {}, ())
    tool = Parameters(pair | {"$schema": "http://json-schema.org/draft-07/schema#"}, {}, ())
    assert accepted('{"pair": ["1", "2"]}', tool) == ({"pair": ["1", 2]}, [("decoded_string", "pair[1]")])
    assert refusal('{"pair": ["1", 2, 3]}', tool) == [("invalid_value", "pair")]
