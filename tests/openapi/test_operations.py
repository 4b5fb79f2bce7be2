"""What each part of an operation becomes."""

import json
from typing import Any
from urllib.parse import unquote

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import RootModel

from callwarden.openapi import files, yaml_text
from callwarden.registry.http_tools import Http
from callwarden.workspace.yaml_file import YamlFile
from callwarden_policy.errors import SetupError
from callwarden_sandbox.http.placing import build
from callwarden_sandbox.http.templates import placeholders
from tests.openapi.support import body, document, imported, parameter, ref, tool_of

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
LIST, OBJECT, FILE = {"type": "array"}, {"type": "object"}, {"type": "string", "format": "binary"}
PIECES = [
    *"{}\n\r\t\"'\\#:&*!|>-?,[] \x00\x85\u2028\u202e\ufeff\U000e0041é",
    "{id}",
    "<<",
    "1e3",
    "no",
    "0o7",
]
TEXTS = st.lists(st.sampled_from([*PIECES, "\n    private: true"]), max_size=5).map("".join) | st.text(
    max_size=8
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=12,
)


def sent(tool, **arguments):
    return build(Http.model_validate(tool["http"]).spec, arguments)


@pytest.mark.parametrize(
    ("place", "how", "value", "expected"),
    [
        ("query", {}, ["a", "b"], "?c=a&c=b"),
        ("query", {"explode": False}, ["a", "b"], "?c=a,b"),
        ("query", {"style": "spaceDelimited"}, ["a", "b"], "?c=a b"),
        ("query", {"style": "pipeDelimited"}, ["a", "b"], "?c=a|b"),
        ("query", {}, {"R": 1, "G": 2}, "?R=1&G=2"),
        ("query", {"explode": False}, {"R": 1, "G": 2}, "?c=R,1,G,2"),
        ("query", {"style": "deepObject", "explode": True}, {"R": 1}, "?c[R]=1"),
        ("query", {"content": {"application/json": {"schema": OBJECT}}}, {"R": 1}, '?c={"R":1}'),
        ("path", {}, ["a", "b"], "/a,b"),
        ("path", {}, {"R": 1}, "/R,1"),
        ("path", {"style": "label"}, ["a", "b"], "/.a,b"),
        ("path", {"style": "matrix"}, ["a", "b"], "/;c=a,b"),
    ],
)
def test_parameter_styles(place, how, value, expected):
    given = parameter("c", place, LIST if isinstance(value, list) else OBJECT, **how)
    tool = tool_of({"parameters": [given]}, "get", "/x/{c}" if place == "path" else "/x")
    assert unquote(sent(tool, c=value).url) == f"https://shop.test/v1/x{expected}"


def test_one_name_in_every_place():
    listed = [parameter("id", place) for place in ("cookie", "header", "query", "path")]
    tool = tool_of({"parameters": listed, **body({"properties": {"id": {}}})}, path="/{id}")
    made = sent(tool, id="p", query_id="q", header_id="h", cookie_id="c", body_id="b")
    assert (made.url, made.body) == ("https://shop.test/v1/p?id=q", b'{"id":"b"}')
    assert (made.headers["id"], made.headers["cookie"]) == ("h", "id=c")


def test_an_operation_overrides_its_paths_parameter():
    item = {
        "parameters": [parameter("a"), parameter("b")],
        "get": {"parameters": [parameter("a", required=True)]},
    }
    parameters = imported(document({"/": item})).tools[0].declaration["parameters"]
    assert (list(parameters["properties"]), parameters["required"]) == (["a", "b"], ["a"])


def test_what_is_not_the_models_to_give_is_left_out():
    names = ("Authorization", "Host", "X-HTTP-Method-Override", "X-Idempotency-Key", "token")
    tool = tool_of(
        {"parameters": [parameter(name, "header") for name in names]}, options={"omitted": ["token"]}
    )
    assert "parameters" not in tool
    assert tool["http"]["idempotency_header"] == "X-Idempotency-Key"


@pytest.mark.parametrize(
    ("given", "arguments", "kind", "content"),
    [
        (body(LIST), {"body": [1]}, "application/json", b"[1]"),
        (body({"properties": {"a": {}}, "required": ["a"]}, required=False), {}, None, b""),
        (
            body({"properties": {"a": {}}, "additionalProperties": True}),
            {"body": {"b": 1}},
            "json",
            b'{"b":1}',
        ),
        (body({"properties": {"$a b": {}}}, "application/x+json"), {"a_b": 1}, "x+json", b'{"$a b":1}'),
        (
            body({"properties": {"a": LIST}}, "application/x-www-form-urlencoded"),
            {"a": [1, 2]},
            "form",
            b"a=1&a=2",
        ),
        (body({"type": "string"}, "text/csv"), {"body": "a,b"}, "text/csv", b"a,b"),
        (body(FILE, "image/png"), {"body": "AP8="}, "image/png", b"\x00\xff"),
    ],
)
def test_bodies(given, arguments, kind, content):
    tool = tool_of(given)
    made = sent(tool, **arguments)
    assert arguments.keys() <= tool["parameters"]["properties"].keys()
    assert made.body == content
    assert kind in made.headers["content-type"] if kind else not made.headers


def test_an_upload():
    given = body(
        {"properties": {"f": FILE, "n": {}}}, "multipart/form-data", encoding={"f": {"contentType": "a/b"}}
    )
    made = sent(tool_of(given), f="AP8=", f_filename="x.bin", n=1)
    assert b'name="f"; filename="x.bin"\r\nContent-Type: a/b\r\n\r\n\x00\xff\r\n' in made.body
    assert b'name="n"\r\n\r\n1\r\n' in made.body


@pytest.mark.parametrize(
    ("method", "path", "name", "risk"),
    [
        ("get", "/a", "listUpdates", "read"),
        ("get", "/a", "getDeleteStatus", "read"),
        ("head", "/a", "", "read"),
        ("get", "/a", "auth.revoke", "high"),
        ("get", "/a", "GET_DeleteQueue", "high"),
        ("get", "/a/{list}/delete", "", "high"),
        ("post", "/a", "search", "high"),
        ("put", "/a", "", "high"),
        ("delete", "/a", "", "critical"),
    ],
)
def test_risk(method, path, name, risk):
    assert tool_of({"operationId": name}, method, path)["risk"] == risk


def test_names_are_distinct_and_depend_on_neither_order_nor_selection():
    ids = ["getPet", "get_pet", "pets/list-HTTPLogs", "x" * 100, "x" * 101, "宠物", None]
    paths = {f"/{n}/{{id}}": {"get": {"operationId": each}} for n, each in enumerate(ids)}

    def names(paths, **options):
        tools = imported(document(paths), prefix="shop", **options).tools
        return {tool.operation.path: tool.declaration["name"] for tool in tools}

    whole = names(paths)
    assert len(set(whole.values())) == len(ids)
    assert max(map(len, whole.values())) == 64
    assert (whole["/2/{id}"], whole["/6/{id}"]) == ("shop_pets_list_http_logs", "shop_get_6_by_id")
    assert whole == names(dict(reversed(paths.items())))
    assert names(paths, operations=["get_pet"]) == {"/1/{id}": whole["/1/{id}"]}


def test_filters():
    paths = {
        "/a": {"get": {"tags": ["Pets"]}, "put": {"tags": ["Pets"]}},
        "/b/c": {"get": {"tags": ["shops"]}},
    }

    def chosen(**options):
        return [str(tool.operation) for tool in imported(document(paths), **options).tools]

    assert chosen(tags=["pets"], methods=["get"]) == ["GET /a"]
    assert chosen(paths=["/b/*"]) == ["GET /b/c"]
    assert chosen(operations=["put_a", "get_b_c"]) == ["PUT /a", "GET /b/c"]
    with pytest.raises(SetupError, match="Did you mean 'shops'"):
        chosen(tags=["pets", "shop"])


@pytest.mark.parametrize(
    ("path", "method", "operation", "why"),
    [
        ("/a", "post", body({"$ref": "https://schemas.test/a.json"}), "outside the document"),
        ("/a", "post", body({"$ref": "other.yaml#/a"}), "outside the document"),
        ("/a", "post", body(ref("Missing")), "not in the document"),
        ("/a", "post", {"requestBody": {"$ref": "#/paths/~1a/post/requestBody"}}, "in a circle"),
        ("/a", "post", body({"properties": {"a": {}}}, "application/xml"), "structure in application/xml"),
        ("/a", "get", body(OBJECT), "GET that needs a body"),
        ("/a", "get", {"deprecated": True}, "--deprecated"),
        ("/a", "trace", {}, "TRACE"),
        ("/a", "get", {"security": [{"absent": []}]}, "--secret"),
        ("/a", "get", {"servers": [{"url": "/v2"}]}, "--base-url"),
        ("/a", "get", {"servers": [{"url": "https://{tenant}.shop.test"}]}, "--base-url"),
        ("/a", "get", {"servers": [{"url": "https://*.shop.test"}]}, "--base-url"),
        ("/a", "get", {"servers": [{"url": "http://localhost:8080"}]}, "private address"),
        ("/a", "get", {"servers": [{"url": "http://10.0.0.1"}]}, "private address"),
        ("/a", "get", {"servers": [{"url": "http://[::ffff:7f00:1]"}]}, "private address"),
        (".other.test/a", "get", {}, "does not begin with /"),
        ("/../a", "get", {}, "would not load"),
    ],
)
def test_a_skipped_operation_has_its_reason_and_spares_the_others(path, method, operation, why):
    importer = imported(document({path: {method: operation}, "/fine": {"get": {}}}))
    [(named, reason)] = importer.skipped
    assert (named, len(importer.tools)) == (f"{method.upper()} {path}", 1)
    assert why in reason


def test_servers():
    servers = [{"url": "https://{region}.shop.test/v2/", "variables": {"region": {"default": "eu"}}}]
    assert tool_of({}, servers=servers)["http"]["url"] == "https://eu.shop.test/v2/things"
    overridden = tool_of({"servers": servers}, options={"base_url": "https://mine.test"})
    assert overridden["http"] == {"method": "POST", "url": "https://mine.test/things"}


@pytest.mark.parametrize(
    ("scheme", "placement"),
    [
        ({"type": "http", "scheme": "Bearer"}, {}),
        ({"type": "oauth2"}, {}),
        ({"type": "http", "scheme": "basic"}, {"basic_user": "YOUR_USER"}),
        ({"type": "apiKey", "in": "header", "name": "key"}, {"header": "key"}),
        ({"type": "apiKey", "in": "query", "name": "key"}, {"query": "key"}),
        ({"type": "apiKey", "in": "cookie", "name": "key"}, {"header": "Cookie", "prefix": "key="}),
    ],
)
def test_security_schemes_become_secrets(scheme, placement):
    listed = [parameter("key", scheme["in"])] if "in" in scheme else []
    paths = {"/a": {"get": {"parameters": listed}, "put": {"security": []}}}
    schemes = {"securitySchemes": {"myAuth": scheme, "tls": {"type": "mutualTLS"}}}
    importer = imported(document(paths, security=[{}, {"tls": []}, {"myAuth": []}], components=schemes))
    guarded, open_ = (tool.declaration for tool in importer.tools)
    assert (guarded["secrets"], "parameters" in guarded, "secrets" in open_) == (
        ["shop_api_my_auth"],
        False,
        False,
    )
    entry = {"env": "SHOP_API_MY_AUTH", "hosts": ["shop.test:443"], "tenants": ["YOUR_TENANT"], **placement}
    assert yaml.safe_load(files.secret_lines(importer.secrets)) == {"secrets": {"shop_api_my_auth": entry}}


def test_a_required_authorization_header_becomes_a_secret():
    tool = tool_of({"parameters": [parameter("authorization", "header", required=True)]})
    assert (tool["secrets"], "parameters" in tool) == (["shop_api_whole_header"], False)


@quick
@given(st.dictionaries(TEXTS, VALUES, min_size=1))
def test_yaml_reads_back_as_it_was_and_hides_nothing(value):
    text = yaml_text.written(value)
    assert YamlFile("a", text.encode()).parse(RootModel[Any]).root == yaml.safe_load(text) == value
    assert text.replace("\n", "").isprintable()


@quick
@given(TEXTS)
def test_the_documents_text_stays_text(text):
    schema = {
        "properties": {f"m{text}": {"description": text, "enum": [text], "pattern": text, "format": text}}
    }
    operation = {"operationId": text, "summary": text, **body(schema, f"application/json;{text}")}
    operation["parameters"] = [parameter(f"q{text}", description=text)]
    importer = imported(document({"/a": {"post": operation}}))
    [text] = files.texts_of(importer.tools, "a", split=False).values()
    [tool] = yaml.safe_load(text)["tools"]
    assert tool == importer.tools[0].declaration
    assert tool["http"].keys() <= {"method", "url", "query", "json", "headers"}
    assert [name for name, _ in placeholders(tool["http"])] == list(tool["parameters"]["properties"])


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from ((value, key), *slots(value[key]))


@quick
@given(st.data())
def test_a_damaged_document_is_imported_or_refused_in_words(data):
    schema = {"type": "object", "properties": {"a": {"enum": [1], "type": "integer"}}, "allOf": [ref("A")]}
    operation = {
        "tags": ["a"],
        "parameters": [parameter("id", "path", style="simple"), parameter("q", schema=LIST)],
    }
    operation |= body(schema, "application/x-www-form-urlencoded", encoding={"a": {"style": "form"}})
    components = {
        "schemas": {"A": {"required": ["a"]}},
        "securitySchemes": {"k": {"type": "http", "scheme": "basic"}},
    }
    whole = json.loads(
        json.dumps(document({"/{id}": {"put": operation}}, security=[{"k": []}], components=components))
    )
    holder, key = data.draw(st.sampled_from(list(slots(whole))))
    holder[key] = data.draw(VALUES)
    try:
        importer = imported(whole)
    except SetupError as error:
        assert "OpenAPI 3.0 or 3.1" in str(error)
    else:
        is_gone = holder is whole or key in ("/{id}", "put")
        assert is_gone or len(importer.tools) + len(importer.skipped) == 1
