import json
import re
import time

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden.providers.export import export, losses
from callwarden.providers.formats import FORMATS
from callwarden.providers.names import original, published
from callwarden.providers.replies import Unusable
from tests.providers.rules import MODES, exported, functions, listing

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def obj(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def allows(schema, value):
    return jsonschema_rs.is_valid(schema, value)


@given(st.lists(st.from_regex(r"[A-Za-z0-9_][a_.-]{0,127}", fullmatch=True), max_size=5))
def test_published_names_are_valid_distinct_and_map_back(drawn):
    names = {*drawn, "bi.revenue", "bi_revenue", "bi-revenue", "7day_sales", "x" * 70, "x" * 71}
    names |= {published(name) for name in names}
    for name in names:
        assert re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", published(name))
        assert original(published(name), names) == name
    assert published("bi_revenue") == "bi_revenue"


@pytest.mark.parametrize("format", ["openai", "openai-responses"])
def test_strict_makes_optional_fields_nullable_at_any_depth(format):
    schema = obj(
        "metric", metric=STRING, grain={"enum": ["day", "week"]}, opts=obj(top=INTEGER | {"default": 5})
    )
    function, shown, notes = exported(format, schema, strict=True)
    assert function["strict"] is True and not notes
    assert allows(shown, {"metric": "revenue", "grain": None, "opts": {"top": None}})
    assert allows(shown, {"metric": "revenue", "grain": "day", "opts": None})
    assert not allows(shown, {"metric": None, "grain": None, "opts": None})
    assert not allows(shown, {"metric": "revenue", "grain": "year", "opts": None})
    assert "default: 5" in json.dumps(shown)


def test_responses_is_told_when_a_tool_is_not_strict():
    assert exported("openai-responses", obj(a=STRING))[0]["strict"] is False


@pytest.mark.parametrize(("format", "strict"), MODES)
def test_a_rule_at_the_root_moves_to_the_description(format, strict):
    schema = obj(id=INTEGER, slug=STRING) | {"oneOf": [{"required": ["id"]}, {"required": ["slug"]}]}
    _, shown, notes = exported(format, schema, strict)
    assert list(shown["properties"]) == ["id", "slug"]
    assert shown["description"] == "(Give exactly one of: id; slug)"
    assert list(notes) == ["rule_in_description"]


@pytest.mark.parametrize(("format", "strict"), MODES)
def test_properties_of_the_roots_cases_are_shown(format, strict):
    cat, dog = (
        obj("kind", kind={"const": "cat"}, lives=INTEGER),
        obj("kind", kind={"const": "dog"}, breed=STRING),
    )
    schema = {"type": "object", "oneOf": [{"$ref": "#/$defs/a~1cat"}, dog], "$defs": {"a/cat": cat}}
    _, shown, notes = exported(format, schema, strict)
    assert list(shown["properties"]) == ["kind", "lives", "breed"] and "not_strict" not in notes
    assert allows(shown, {"kind": "dog", "lives": 1, "breed": "pug"})
    assert not allows(shown, {"kind": "cow", "lives": 1, "breed": "pug"})


def test_keywords_are_dropped_but_not_properties_of_their_name():
    schema = obj(
        n={"type": "number", "exclusiveMinimum": 0},
        kind={"const": "sale"},
        place={"$ref": "#/$defs/Place", "description": "Where."},
        tags={"type": "array", "items": STRING, "uniqueItems": True},
        link={"type": "string", "format": "uri"},
        default=STRING,
    ) | {"$defs": {"Place": obj(const=STRING)}, "$schema": "https://json-schema.org/draft/2020-12/schema"}
    assert exported("gemini", schema)[1]["properties"] == {
        "n": {"type": "number", "description": "(exclusiveMinimum: 0)"},
        "kind": {"enum": ["sale"]},
        "place": {"type": "object", "properties": {"const": STRING}, "description": "Where."},
        "tags": {"type": "array", "items": STRING, "description": "(uniqueItems: true)"},
        "link": {"type": "string", "description": '(format: "uri")'},
        "default": STRING,
    }
    assert exported("openai", schema, True)[1]["properties"]["n"]["anyOf"][0]["exclusiveMinimum"] == 0
    assert exported("anthropic", schema, True)[1]["properties"]["link"]["format"] == "uri"


def test_a_tool_without_parameters():
    schema = obj() | {"additionalProperties": False}
    assert exported("gemini", schema)[0] == {"name": "tool", "description": "Does it."}
    assert exported("openai", schema, True)[0]["strict"] is True


def nested(levels):
    return obj("a", a=nested(levels - 1)) if levels else STRING


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (obj(m={"type": "object", "additionalProperties": STRING}), "m can have members of any name"),
        (obj(m={"type": "object"}), "m can have members of any name"),
        ({"type": "object"}, "the arguments can have members of any name"),
        (obj(rows={"type": "array"}), "rows[] has no type"),
        (obj(any={}), "any has no type"),
        (obj(child={"$ref": "#"}), "recursive"),
        (nested(11), "more than 10 levels"),
        (obj(a={"enum": list(range(1001))}), "more than 1000 enum values"),
        (obj(a={"enum": [f"{n:060}" for n in range(251)]}), "more than 15000 characters"),
        (obj(**{f"p{n}": STRING for n in range(5001)}), "more than 5000 properties"),
    ],
)
def test_says_why_a_schema_cannot_be_strict(schema, reason):
    function, _, notes = exported("openai", schema, strict=True)
    assert reason in notes["not_strict"]
    assert function == exported("openai", schema)[0]
    assert reason in losses(listing(schema))["openai (strict)"][0].message


def test_what_is_just_within_the_limits_is_strict_and_loses_nothing():
    assert losses(listing(nested(10))) == {}


@pytest.mark.parametrize(
    ("schema", "strict_ones"),
    [(obj("a", a=STRING), 20), (obj(a=STRING, b=STRING), 12), (obj("a", a={"type": ["string", "null"]}), 16)],
)
def test_anthropic_bounds_the_strict_tools_of_a_request(schema, strict_ones):
    page = export(FORMATS["anthropic"], [listing(schema, f"t{n}") for n in range(25)], True)
    assert [tool.get("strict", False) for tool in json.loads(page.tools)] == [
        n < strict_ones for n in range(25)
    ]
    assert len(page.notes) == 25 - strict_ones


def test_a_parameter_name_that_anthropic_refuses_can_still_be_given():
    schema = obj("año", año=INTEGER, make=STRING) | {"additionalProperties": False}
    _, shown, notes = exported("anthropic", schema, True)
    assert "required parameter 'año'" in shown["description"] and "año" in notes["not_strict"]
    assert allows(shown, {"año": 1})


def test_a_long_description_is_kept_whole():
    words = [f"word{n}" for n in range(500)]
    function, shown, notes = exported("openai", obj(), description=" ".join(words))
    assert function["description"].split() + shown["description"].split() == words
    assert list(notes) == ["long_description"]


@pytest.mark.parametrize(("format", "most"), [("openai", 128), ("openai-responses", 128), ("gemini", 512)])
def test_too_many_tools_is_an_error(format, most):
    listings = [listing(obj(), f"t{n}") for n in range(most + 1)]
    assert len(functions(format, json.loads(export(FORMATS[format], listings[:most]).tools))) == most
    with pytest.raises(Unusable, match=f"at most {most} tools.*query"):
        export(FORMATS[format], listings)


def test_five_thousand_tools_come_in_pages():
    listings = [listing(obj(a=STRING), f"t{n}", "x" * 1000) for n in range(5000)]
    pages = [export(FORMATS["anthropic"], listings)]
    while pages[-1].next_token:
        pages.append(export(FORMATS["anthropic"], listings, after=pages[-1].next_token))
    assert len(pages) > 1 and max(len(page.tools) for page in pages) < 3_000_000
    assert [tool["name"] for page in pages for tool in json.loads(page.tools)] == [
        f"t{n}" for n in range(5000)
    ]


def doubling(twice):
    defined = {f"d{n}": twice({"$ref": f"#/$defs/d{n + 1}"}) for n in range(40)}
    return obj(a={"$ref": "#/$defs/d0"}) | {"$defs": defined | {"d40": STRING}}


def choices(levels):
    return {"items": choices(levels - 1), "anyOf": [{"minItems": n} for n in range(9)]} if levels else STRING


@pytest.mark.parametrize(
    "schema",
    [
        doubling(lambda ref: obj(a=ref, b=ref)),
        doubling(lambda ref: {"anyOf": [ref, ref]}),
        obj(a=choices(12)),
    ],
)
def test_a_schema_that_multiplies_is_cut_quickly(schema):
    began = time.process_time()
    page = export(FORMATS["gemini"], [listing(schema)])
    assert time.process_time() - began < 3 and len(page.tools) < 1_000_000
    assert "schema_cut" in [note.code for note in page.notes]


_names = st.sampled_from(["a", "b", "default"])
_values = st.recursive(
    st.sampled_from([None, True, 0, 1, 2.5, "", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_names, inner, max_size=2),
    max_leaves=4,
)
_types = st.sampled_from(["string", "integer", "number", "null", "array", "object"])


def _compound(inner):
    several = st.lists(inner, min_size=1, max_size=2)
    keywords = {
        **dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems"), several),
        **dict.fromkeys(("items", "not", "additionalProperties"), inner),
        "patternProperties": st.fixed_dictionaries({"^a": inner}),
        "required": st.lists(_names, unique=True),
        "type": _types | st.lists(_types, min_size=1, max_size=3, unique=True),
        "enum": st.lists(_values, min_size=1, max_size=3),
        "const": _values,
        "minimum": st.just(1),
    }
    chosen = st.lists(st.sampled_from(list(keywords)), max_size=3, unique=True)
    plain = chosen.flatmap(lambda names: st.fixed_dictionaries({name: keywords[name] for name in names}))
    return plain | st.builds(lambda members: obj(**members), st.dictionaries(_names, inner))


_schemas = st.recursive(st.booleans() | st.builds(dict, type=_types), _compound, max_leaves=6)


@settings(max_examples=150)
@given(_schemas, st.lists(_values, min_size=5, max_size=5))
def test_every_export_is_accepted_and_a_loose_one_forbids_nothing_valid(schema, values):
    original = obj("value", value=schema)
    valid = [each for value in values if allows(original, each := {"value": value})]
    for format, strict in MODES:
        _, shown, _ = exported(format, original, strict)
        assert strict or all(allows(shown, each) for each in valid)
