"""An imported schema takes what the API takes, and stays small whatever the document does."""

import json
import time

import pytest

from callwarden.validation.parameters import Parameters
from callwarden_policy.errors import SetupError
from tests.openapi.support import accepts, body, document, imported, parameter, ref, tool_of

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
NAMED = {
    "Id": {"type": "integer", "readOnly": True},
    "Pet": {
        "type": "object",
        "additionalProperties": False,
        "properties": {"id": ref("Id"), "name": TEXT},
        "required": ["id", "name"],
    },
    "Dog": {"allOf": [ref("Pet"), {"properties": {"bark": WHOLE}, "required": ["bark", "id"]}]},
    "Tree": {
        "type": "object",
        "properties": {"size": WHOLE, "under": {"type": "array", "items": ref("Tree")}},
    },
    "Shape": {"type": "object", "required": ["kind"], "oneOf": [ref("Circle"), ref("Square")]},
    "Circle": {"allOf": [ref("Shape"), {"required": ["radius"]}]},
    "Square": {"allOf": [ref("Shape"), {"required": ["side"]}]},
    "Loop": ref("Loop"),
    "a/b c": WHOLE,
}


def nested(depth, leaf):
    return {"under": [nested(depth - 1, leaf)]} if depth else leaf


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({**TEXT, "nullable": True}, ["a", None], [1]),
        ({**TEXT, "enum": ["a"], "nullable": True}, ["a", None], ["b"]),
        ({"allOf": [ref("Pet")], "nullable": True}, [{"name": "a"}, None], [{}]),
        ({"oneOf": [TEXT, WHOLE], "nullable": True}, ["a", 1, None], [[]]),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{"a": 1, "b": 2}], [{}]),
        (
            {**WHOLE, "minimum": 1, "exclusiveMinimum": True, "maximum": 3, "exclusiveMaximum": False},
            [2, 3],
            [1, 4],
        ),
        ({**WHOLE, "maximum": 2**63 - 1}, [2**63 - 1], [2**63]),
        (ref("Pet"), [{"name": "a"}], [{"name": "a", "id": 1}, {}, None]),
        (ref("Dog"), [{"name": "a", "bark": 1}], [{"name": "a"}, {"bark": 1}]),
        (ref("Tree"), [nested(12, {"size": 1})], [nested(12, {"size": "a"})]),
        (ref("Shape"), [{"kind": 1, "radius": 1}], [{"radius": 1}]),
        (ref("Circle"), [{"kind": 1, "radius": 1}], [{"kind": 1}]),
        (ref("Loop"), [1], []),
        (ref("a~1b%20c"), [1], ["a"]),
        ({**ref("a~1b c"), "maximum": 0}, [1], ["a"]),
        ({**TEXT, "pattern": "^a+$"}, ["aa"], ["b"]),
        ({**TEXT, "pattern": "^[a-"}, ["b"], [1]),
        ({**TEXT, "pattern": "/^a+$/"}, ["aa"], [1]),
        ({**TEXT, "format": "date-time"}, ["2026-01-02T03:04:05Z"], ["soon"]),
        ({**TEXT, "format": "date-time", "example": "2026-01-02 03:04"}, ["2026-01-02 03:04"], [1]),
        ({**TEXT, "format": "time"}, ["09:30"], [1]),
        ({**TEXT, "enum": [1, True]}, ["1", "true"], [1]),
        ({"type": "file", "required": True, "minimum": "1", "items": [], "$id": 5}, ["a", 0], []),
        ({"not": {"required": ["a"]}}, [{}], [{"a": 1}]),
        ({"not": {**TEXT, "format": "time"}}, ["a"], []),
        ({"patternProperties": {"[": TEXT}, "additionalProperties": False}, [{"a": "b"}], []),
        (
            {"properties": {"nullable": WHOLE, "$ref": WHOLE}},
            [{"$ref": 1}],
            [{"$ref": "a"}, {"nullable": "a"}],
        ),
    ],
)
def test_3_0(schema, good, bad):
    check = accepts(schema, **NAMED)
    assert [list(map(check, good)), list(map(check, bad))] == [[True] * len(good), [False] * len(bad)]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": ["integer", "null"], "exclusiveMinimum": 1}, None, 1),
        ({**ref("a~1b c"), "maximum": 0}, 0, 1),
        ({"prefixItems": [TEXT, WHOLE], "items": False}, ["a", 1], ["a", 1, 2]),
        ({"const": None}, None, 0),
        ({"if": {"required": ["a"]}, "then": {"required": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
    ],
)
def test_3_1(schema, good, bad):
    check = accepts(schema, "3.1.0", **NAMED)
    assert (check(good), check(bad)) == (True, False)


def test_a_default_is_told_and_never_sent():
    tool = tool_of(body({"properties": {"public": {"type": "boolean", "default": True}}}), "patch")
    assert tool["parameters"]["properties"] == {
        "public": {"type": "boolean", "description": "Default: true."}
    }
    assert Parameters(tool["parameters"], {}, ()).whole.complete({}) == {}


def test_a_read_only_schema_is_still_a_parameter():
    tool = tool_of(
        {"parameters": [parameter("id", "path", ref("Id"))]}, path="/{id}", components={"schemas": NAMED}
    )
    assert tool["parameters"] == {"type": "object", "properties": {"id": WHOLE}, "required": ["id"]}


def test_passwords_stay_out_of_the_audit():
    members = {"a": {**TEXT, "format": "password"}, "b": {**TEXT, "writeOnly": True}, "c": TEXT}
    assert Parameters(tool_of(body({"properties": members}))["parameters"], {}, ()).sensitive == {"a", "b"}


@pytest.mark.parametrize(
    "level",
    [
        lambda below: {"properties": {f"p{n}": below for n in range(10)}},
        lambda below: {"allOf": [below] * 10},
        lambda below: {"anyOf": [below] * 10},
        lambda below: {"allOf": [below, {"properties": {"a": below, "b": below}}, {"anyOf": [below, TEXT]}]},
    ],
)
def test_a_reference_bomb_makes_a_small_tool_that_is_quick_to_use(level):
    named = {f"S{n}": level(ref(f"S{n + 1}")) for n in range(60)} | {"S60": WHOLE}
    began = time.process_time()
    tool = tool_of(body({"properties": {"v": ref("S0")}}), components={"schemas": named})
    parameters = Parameters(tool["parameters"], {}, ())
    parameters.whole.faults(parameters.read('{"v": [1.5]}')[1])
    parameters.whole.complete({"v": {"a": 1.0}})
    assert time.process_time() - began < 2
    assert len(json.dumps(tool)) < 50_000


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)),
        "a: &a [*a]",
        "a: " + "[" * 1000 + "]" * 1000,
    ],
    ids=["wide", "circular", "deep"],
)
def test_an_alias_bomb_is_refused_quickly(text):
    began = time.process_time()
    with pytest.raises(SetupError, match=r"expands|nested|not readable"):
        imported(f"openapi: 3.0.0\n{text}".encode())
    assert time.process_time() - began < 5


def test_many_paths_that_share_a_large_operation_are_refused_in_bounded_time():
    large = {"post": body({"properties": {f"p{n}": {"properties": {"a": TEXT}} for n in range(900)}})}
    paths = {f"/{n}": {"$ref": "#/x-large"} for n in range(500)}
    began = time.process_time()
    with pytest.raises(SetupError, match="expands"):
        imported(document(paths, **{"x-large": large}))
    assert time.process_time() - began < 15


def test_a_huge_schema_loses_depth_and_keeps_its_members():
    deep = {
        "type": "object",
        "properties": {f"q{n}": {**TEXT, "description": "word " * 30} for n in range(200)},
    }
    tool = tool_of(body({"properties": {f"p{n}": deep for n in range(20)}}))
    assert tool["parameters"]["properties"] == {f"p{n}": {"type": "object"} for n in range(20)}


def test_large_schemas_do_not_crowd_out_a_small_one():
    named = {f"L{n}": {"properties": {f"p{m}": TEXT for m in range(10)}} for n in range(200)}
    schema = {"properties": {name: ref(name) for name in (*named, "Amount")}}
    check = accepts(schema, **named, Amount={"required": ["value", "currency", "x" * 150]})
    assert (check({}), check({"Amount": {}})) == (True, False)
