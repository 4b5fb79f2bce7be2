import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwarden.validation.parsing import MAX_BYTES, MAX_DEPTH, parse_arguments
from callwarden.validation.schema import MAX_FAULTS, Schema
from callwarden_policy.errors import Invalid

LINE = {
    "type": "object",
    "properties": {"sku": {"type": "string"}, "quantity": {"type": "integer", "minimum": 1, "default": 1}},
    "required": ["sku"],
    "additionalProperties": False,
}
ORDER = Schema(
    {
        "type": "object",
        "$defs": {"line": LINE},
        "properties": {
            "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
            "day": {"type": "string", "format": "date"},
            "speed": {
                "anyOf": [{"enum": ["standard", "express"], "type": "string"}, {"type": "null"}],
                "default": None,
            },
            "pay": {
                "oneOf": [
                    {"type": "object", "properties": {"by": {"const": "card"}}, "required": ["by", "number"]},
                    {
                        "type": "object",
                        "properties": {"by": {"const": "bank"}},
                        "required": ["by", "iban", "bic"],
                    },
                ]
            },
            "count": {"type": "integer", "default": None},
        },
    }
)
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
NAMES = st.sampled_from(["lines", "day", "speed", "pay", "count", "sku", "quantity", "by"]) | st.text()
OBJECTS = st.dictionaries(
    NAMES, st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner), max_leaves=10)
)


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


@pytest.mark.parametrize("text", ["", "  ", "null", "{}"])
def test_no_arguments(text):
    assert parse_arguments(text) == {}


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"ids": [14, 15', "truncated_json"),
        ('{"a": "b', "truncated_json"),
        ('{"a": NaN}', "invalid_json"),
        ('{"a": 1e999}', "invalid_json"),
        ('{"a": 1, "a": 2}', "invalid_json"),
        ('{"a": "\\ud800"}', "invalid_json"),
        ('{"a": ' + "9" * 5000 + "}", "invalid_json"),
        ("[1]", "invalid_json"),
        (nested(MAX_DEPTH + 1), "arguments_too_deep"),
        ("[" * 500_000, "arguments_too_deep"),
        (json.dumps({"a": "x" * MAX_BYTES}), "arguments_too_large"),
    ],
    ids=lambda value: value[:20],
)
def test_arguments_that_are_not_strict_json(text, code):
    with pytest.raises(Invalid) as raised:
        parse_arguments(text)
    assert raised.value.code == code


def test_the_deepest_arguments_that_are_allowed():
    assert parse_arguments(nested(MAX_DEPTH)) == json.loads(nested(MAX_DEPTH))


@pytest.mark.parametrize(
    ("arguments", "faults"),
    [
        (
            {"lines": [{"sku": "a"}, {"sku": 1, "quantity": 0}]},
            {("wrong_type", "lines[1].sku", ""), ("invalid_value", "lines[1].quantity", "")},
        ),
        ({"lines": [{"sku": "a", "quantiy": 2}]}, {("unknown_field", "lines[0].quantiy", "quantity")}),
        ({"day": "2025-02-30"}, {("invalid_value", "day", "")}),
        ({"speed": "Expres"}, {("invalid_choice", "speed", "express")}),
        ({"speed": 3}, {("wrong_type", "speed", "")}),
        ({"pay": {"by": "bank"}}, {("missing_field", "pay.iban", ""), ("missing_field", "pay.bic", "")}),
    ],
)
def test_faults_name_the_field_and_the_nearest_value(arguments, faults):
    assert {(fault.code, fault.field, fault.nearest) for fault in ORDER.faults(arguments)} == faults


def test_faults_are_bounded_and_do_not_quote_values():
    faults = ORDER.faults({"day": "canary", "lines": ["canary"] * 500})
    assert (len(faults), "canary" in repr(faults)) == (MAX_FAULTS, False)
    assert [fault.field for fault in ORDER.faults({"lines": [1] * 400_000})] == ["lines[0]"]


def test_defaults_that_fit_are_written_in():
    completed = ORDER.complete({"lines": [{"sku": "a"}, {"sku": "b", "quantity": 2.0}]})
    assert (
        json.dumps(completed)
        == '{"lines": [{"sku": "a", "quantity": 1}, {"sku": "b", "quantity": 2}], "speed": null}'
    )


@given(OBJECTS)
def test_any_object_parses_and_gets_faults_or_stays_valid(arguments):
    assert parse_arguments(json.dumps(arguments)) == arguments
    if not ORDER.faults(arguments):
        completed = ORDER.complete(arguments)
        assert not ORDER.faults(completed)
        assert all(completed[name] == value for name, value in arguments.items() if name != "lines")


@given(st.text('{}[]":,\\u0189aeE.-ntrl '))
def test_any_text_gives_an_object_or_a_declared_error(text):
    try:
        assert isinstance(parse_arguments(text), dict)
    except Invalid as error:
        assert error.faults[0].message
