import json

import jsonschema
import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwarden.fronts.mcp.definitions import definition, structured
from callwarden.fronts.mcp.site import Site
from callwarden.fronts.mcp.wire import member_text
from callwarden.registry.listing import Listing
from callwarden.workspace.settings import Settings

NAMES = st.sampled_from(["a", "result", "partial_output", "$ref", '}",:'])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
LEAVES = st.sampled_from(
    [True, False, {"$ref": "#/$defs/text"}, {"pattern": "^a"}, {"required": ["a"]}, {"minProperties": 2}]
    + [{"type": kind} for kind in ("object", "array", "integer", "null")]
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "type": st.just("object"),
            "properties": st.dictionaries(NAMES, inner | st.just({"$ref": "#"}), max_size=2),
            "patternProperties": st.fixed_dictionaries({"^r": inner}),
            "prefixItems": st.lists(inner, min_size=1, max_size=1),
            "oneOf": st.lists(inner, min_size=2, max_size=2),
            **dict.fromkeys(("items", "additionalProperties", "not"), inner),
        },
    ),
    max_leaves=4,
)


@given(SCHEMAS.filter(lambda schema: isinstance(schema, dict)), st.lists(VALUES, min_size=10, max_size=10))
def test_whatever_the_service_accepts_fits_the_published_schema_in_old_and_new_drafts(schema, values):
    schema = schema | {"$defs": {"text": {"type": "string"}}}
    tool = Listing("t", "", {"type": "object"}, "read", "1", output_schema=schema)
    shown, enforced = definition(tool)["outputSchema"], jsonschema_rs.validator_for(schema)
    assert shown["type"] == "object"
    for client in (jsonschema.Draft7Validator(shown), jsonschema.Draft202012Validator(shown)):
        client.validate(structured(tool, {"text": "{", "truncated": True}, partial=True))
        for value in filter(enforced.is_valid, values):
            client.validate(structured(tool, value))


def test_the_published_schema_still_refuses_another_shape():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    shown = definition(Listing("t", "", {"type": "object"}, "read", "1", output_schema=schema))[
        "outputSchema"
    ]
    assert [jsonschema_rs.is_valid(shown, each) for each in ({"n": 1}, {"n": "1"}, {})] == [
        True,
        False,
        False,
    ]


def test_a_combinator_at_the_root_of_the_parameters_is_flattened():
    properties = {"id": {"type": "integer"}, "slug": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "oneOf": [{"required": [n]} for n in properties]}
    shown = definition(Listing("t", "", schema, "read", "1"))["inputSchema"]
    assert ("oneOf" in shown, shown["properties"], "slug" in shown["description"]) == (
        False,
        properties,
        True,
    )


@given(st.dictionaries(NAMES, VALUES), NAMES, st.sampled_from([None, 0, "\t", "\r "]))
def test_a_member_is_cut_out_as_written(members, name, indent):
    text = json.dumps(members, indent=indent, separators=(" ,", " : ") if indent else (",", ":"))
    found = member_text(f" {text}\n", name)
    assert (found in text and json.loads(found) == members[name]) if name in members else found == ""


@pytest.mark.parametrize(
    ("url", "headers", "allowed"),
    [
        (None, {"host": "tools.internal:8080"}, True),
        (None, {"host": "rebound.example", "origin": "http://rebound.example"}, False),
        (None, {"host": "tools.internal", "origin": "http://localhost"}, False),
        (None, {}, False),
        ("https://tools.example", {"host": "Tools.Example", "origin": "https://tools.example"}, True),
        ("https://tools.example", {"host": "tools.internal"}, False),
    ],
)
def test_hosts_of_a_service_that_listens_beyond_loopback(url, headers, allowed):
    site = Site(Settings.model_validate({"public_url": url}), listens_on_loopback=False)
    assert (not site.objection(headers)) == allowed
