import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden.lint import schemas, wording
from callwarden.registry.listing import Listing
from tests.support.service import cli, write

TOOLS = """
tools:
  - name: silent
    risk: read
    command: [cat]
  - name: helper
    description: Does stuff.
    risk: read
    command: [cat]
  - name: ship
    description: Send a parcel to a customer's address.
    risk: low
    bind: {sender: subject}
    parameters:
      type: object
      properties:
        sender: {type: string}
        weight: {type: number}
    command: [cat]
  - {name: get_weather, description: Get the current weather of a city., risk: read, command: [cat]}
  - {name: forecast, description: Fetch the current weather for a given city., risk: read, command: [cat]}
  - {name: open_ticket, description: Open a main web shop IT team bug ticket queue., risk: low, command: [cat]}
  - {name: close_ticket, description: Close a main web shop IT team bug ticket queue., risk: low, command: [cat]}
  - {name: csv_to_json, description: Convert a file from CSV to JSON., risk: read, command: [cat]}
  - {name: json_to_csv, description: Convert a file from JSON to CSV., risk: read, command: [cat]}
  - {name: stock_a, description: Count the goods in the warehouse., tenants: [a], risk: read, command: [cat]}
  - {name: stock_b, description: Count the goods in the warehouse., tenants: [b], risk: read, command: [cat]}
  - {name: dingdan, description: 按客户编号查询全部历史订单, risk: read, command: [cat]}
  - {name: lishi, description: 按客户编号查询全部的历史订单, risk: read, command: [cat]}
  - {name: crm.note, description: Add a note to a contact., risk: low, command: [cat]}
"""
PYTHON = '''
from callwarden_sandbox import tool

@tool(risk="read")
def double(number: int) -> int:
    """Multiply a whole number by two."""
'''


def lint(root, *options):
    done = cli("tools", "lint", "-w", root, "--json", *options)
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]


def test_each_finding_has_its_file_and_line(tmp_path):
    files = {
        "tools/a.yaml": TOOLS,
        "tools/b.py": PYTHON,
        "tools/c.yaml": "tools:\n  - name: x\n    command: [cat]",
    }
    status, found = lint(write(tmp_path, files), "--ignore", "not_strict")
    assert status == 1
    assert [(each["file"], each["line"], each["rule"], each["tool"]) for each in found] == [
        ("tools/a.yaml", 2, "missing_description", "silent"),
        ("tools/a.yaml", 6, "vague_description", "helper"),
        ("tools/a.yaml", 17, "undescribed_parameter", "ship"),
        ("tools/a.yaml", 20, "near_duplicate", "forecast"),
        ("tools/a.yaml", 28, "near_duplicate", "lishi"),
        ("tools/a.yaml", 29, "provider_rewrites", "crm.note"),
        ("tools/b.py", 3, "undescribed_parameter", "double"),
        ("tools/c.yaml", 2, "does_not_load", ""),
    ]
    assert "get_weather (tools/a.yaml:19)" in found[3]["message"]


def test_the_exit_code_follows_what_is_left(tmp_path):
    unset = "secrets: {key: {env: NOT_SET_ANYWHERE, shared: true, hosts: [example.com]}}"
    root = write(tmp_path, {"tools/b.py": PYTHON, "callwarden.yaml": unset})
    done = cli("tools", "lint", "-w", root)
    assert done.returncode == 1
    assert done.stdout.startswith("tools/b.py:3: warning: double: The parameter number has no description.")
    assert done.stderr == "1 tool, 0 errors, 1 warning, 0 notes\n"
    assert lint(root, "--fail-on", "error")[0] == 0
    assert lint(root, "--ignore", "undescribed_parameter:dou*") == (0, [])
    assert "Did you mean 'token_cost'" in cli("tools", "lint", "-w", root, "--ignore", "tokencost").stderr


def test_the_example_workspace_is_clean(tmp_path):
    cli("init", tmp_path / "example")
    assert lint(tmp_path / "example") == (0, [])


def listing(name="tool", description="Book a table.", **schema):
    return Listing(name, description, {"type": "object", **schema}, "read", "")


@pytest.mark.parametrize(
    ("name", "description", "is_vague"),
    [
        ("add", "Add two numbers.", False),
        ("todo_add", "Todo lists get a new item at their end.", False),
        ("ping", "Check that the mail server answers.", False),
        ("orders", "查询客户的订单", False),
        ("get_user", "Gets a user.", True),
        ("refund", "TODO: describe the refund tool", True),
        ("x", "A helper function that processes data.", True),
        ("x", "Gets information.", True),
        ("x", "Search", True),
        ("x", "处理数据的工具", True),
    ],
)
def test_vague_descriptions(name, description, is_vague):
    assert [each.rule for each in wording.remarks(listing(name, description))] == [
        "vague_description"
    ] * is_vague


def nested(depth):
    return {"type": "object", "properties": {"a": nested(depth - 1)}} if depth else {"description": "A leaf."}


TREE = {"type": "object", "properties": {"child": {"$ref": "#/$defs/t"}, "size": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (nested(3), []),
        (nested(4), ["deep_nesting"]),
        ({"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"description": "Said here."}}}, []),
        (
            {"properties": {"a": {"type": "array", "items": {"properties": {"b": {}}}}}},
            ["undescribed_parameter"],
        ),
        ({"properties": {"a": {"$ref": "#/$defs/t"}}, "$defs": {"t": TREE}}, ["undescribed_parameter"]),
        ({"properties": {"a": {"description": "A code.", "enum": list(range(2000))}}}, ["token_cost"]),
    ],
)
def test_schemas(schema, expected):
    assert [each.rule for each in schemas.remarks(listing(**schema))] == expected


def test_a_schema_that_a_provider_refuses_names_the_provider():
    tool = listing(properties={"a": {"$ref": "#/$defs/t"}}, **{"$defs": {"t": TREE}})
    assert any("anthropic (strict)" in each.message for each in schemas.provider_remarks(tool))


SHAPES = st.recursive(
    st.booleans() | st.sampled_from([{}, {"$ref": "#"}, {"type": "string", "description": "Text."}]),
    lambda each: st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(st.text(max_size=3), each, max_size=3),
            "items": each,
            "anyOf": st.lists(each, min_size=1, max_size=2),
        },
    ),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.text(max_size=30), SHAPES)
def test_any_tool_is_judged_without_a_crash_or_a_repeat(description, shape):
    tool = listing(description=description, properties={"a": shape})
    found = [*wording.remarks(tool), *schemas.remarks(tool), *schemas.provider_remarks(tool)]
    assert len(found) == len(set(found))
