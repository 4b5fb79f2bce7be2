"""Whatever an argument holds, a server reads it back as that one value."""

import base64
import email.parser
import email.policy
import json
import time
from email.utils import formatdate
from http.cookies import SimpleCookie
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwarden.registry.declaration import ToolsFile
from callwarden.registry.http_tools import Http
from callwarden.workspace.yaml_file import YamlFile
from callwarden_policy.egress.hosts import Url
from callwarden_policy.errors import Failed, Invalid, SetupError
from callwarden_sandbox.http.placing import build
from callwarden_sandbox.http.responses import Response, error_of, output_of, seconds_to_wait

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
PIECES = [*"/\\?#&=;,%+ .\"'<>[]{}@:\r\n\0é😀a", "..", "%2e", "%2F", "{v}", "{w}", "--", "\r\n\r\n"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.text(max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=5,
)
API = "https://api.test"


def request(arguments, url="/", **http):
    return build(Http.model_validate({"method": "POST", "url": API + url, **http}).spec, arguments)


def pairs(text):
    return parse_qsl(text, keep_blank_values=True, strict_parsing=bool(text))


def parts(made):
    head = f"Content-Type: {made.headers['content-type']}\r\n\r\n".encode()
    return list(email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + made.body).iter_parts())


@quick
@given(TEXTS)
def test_a_path_value_is_one_step_that_the_grant_permits(value):
    http = Http.model_validate({"method": "DELETE", "url": API + "/a/{v}/b?x={v}"})
    try:
        made = build(http.spec, {"v": value})
    except Invalid as error:
        assert error.faults[0].field == "v"
        assert not value.strip(" /\\") or "." in value or "%2e" in value
        return
    url = urlsplit(made.url)
    assert (url.netloc, url.fragment, pairs(url.query)) == ("api.test", "", [("x", value)])
    assert [unquote(step) for step in url.path.split("/")] == ["", "a", value, "b"]
    assert value not in (".", "..")
    assert http.grants[0].permits("DELETE", Url.of(made.url).path)


@quick
@given(TEXTS, TEXTS)
def test_query_and_form_values_stay_apart(v, w):
    members = {"a": "{v}", "b": "<{v}{w}>", "c": ["{w}", "fixed"]}
    made = request({"v": v, "w": w}, query=members, form=members)
    expected = [("a", v), ("b", f"<{v}{w}>"), ("c", w), ("c", "fixed")]
    assert pairs(urlsplit(made.url).query) == pairs(made.body.decode()) == expected


@quick
@given(VALUES, TEXTS)
def test_json_values_keep_their_type(v, w):
    made = request({"v": v, "w": w}, json={"a": "{v}", "b": ["{w}!"], "c": "{{v}}"})
    assert json.loads(made.body) == {"a": v, "b": [f"{w}!"], "c": "{v}"}


@quick
@given(TEXTS)
def test_headers_and_cookies_stay_one_value(value):
    cookies = SimpleCookie(request({"v": value}, cookies={"a": "{v}", "b": "1"}).headers["cookie"])
    assert {name: unquote(each.value) for name, each in cookies.items()} == {"a": value, "b": "1"}
    try:
        made = request({"v": value}, headers={"X-A": "{v}"})
    except Invalid:
        assert not value.isprintable()
    else:
        assert made.headers == {"x-a": value}
        assert len(f"<{value}>".splitlines()) == 1


@quick
@given(TEXTS, TEXTS, st.binary(max_size=30))
def test_multipart_values_stay_in_their_parts(value, name, content):
    arguments = {"v": value, "w": name, "data": base64.b64encode(content).decode()}
    made = request(arguments, multipart={"a": "{v}"}, files={"f": {"name": "{w}", "base64": "{data}"}})
    field, file = parts(made)
    assert (field.get_payload(decode=True), file.get_payload(decode=True)) == (value.encode(), content)
    assert file.keys() == ["Content-Disposition", "Content-Type"]
    assert dict(file["content-disposition"].params).keys() == {"name", "filename"}
    assert not {"/", "\\"} & set(file.get_filename())


def test_structures_in_a_multipart_body():
    made = request({"v": {"x": [1]}, "w": ["a", "b"]}, multipart={"j": "{v}", "i": "{v|indexed}", "r": "{w}"})
    found = [(each["content-disposition"].params["name"], each.get_payload()) for each in parts(made)]
    assert found == [("j", '{"x":[1]}'), ("i[x][0]", "1"), ("r", "a"), ("r", "b")]


@quick
@given(TEXTS.filter(str.isprintable))
def test_a_value_in_markup_is_escaped(value):
    made = request({"v": value}, text="<a b='{v}'>{v}</a>", headers={"Content-Type": "text/xml"})
    element = ElementTree.fromstring(made.body)
    assert (element.text or "", element.attrib, len(element)) == (value, {"b": value}, 0)


@pytest.mark.parametrize(
    ("template", "value", "query"),
    [
        ("{v}", ["a", "b"], "p=a&p=b"),
        ("{v}", [], ""),
        ("{v}", None, ""),
        ("{v}", False, "p=false"),
        ("{v}", 2**70, "p=1180591620717411303424"),
        ("{v}", 1e-7, "p=0.0000001"),
        ("{v}", 19.99, "p=19.99"),
        ("{v}", {"a": 1, "b": {"c": ["x"]}}, "p[a]=1&p[b][c][0]=x"),
        ("{v}", [{"a": 1}], "p[0][a]=1"),
        ("{v|comma}", ["a", 1], "p=a,1"),
        ("{v|comma}", {"R": 1, "G": 2}, "p=R,1,G,2"),
        ("{v|space}", ["a", "b"], "p=a b"),
        ("{v|pipe}", ["a", "b,c"], "p=a|b,c"),
        ("{v|json}", {"a": ["b"]}, 'p={"a":["b"]}'),
        ("{v|json}", "a", 'p="a"'),
        ("{v|indexed}", ["a", "b"], "p[0]=a&p[1]=b"),
        ("{v|spread}", {"R": 1, "G": [2, 3]}, "R=1&G=2&G=3"),
    ],
)
def test_styles(template, value, query):
    assert unquote(urlsplit(request({"v": value}, query={"p": template}).url).query) == query


@pytest.mark.parametrize(
    ("url", "value", "path"),
    [
        ("/{v}", ["a", "b/c"], "/a,b%2Fc"),
        ("/{v}", "a,b", "/a%2Cb"),
        ("/{v|slashes}:run", "a/b c", "/a/b%20c:run"),
        ("/é/{{v}}/{v}.json", 0, "/%C3%A9/%7Bv%7D/0.json"),
    ],
)
def test_paths(url, value, path):
    assert request({"v": value}, url).url == API + path


@pytest.mark.parametrize(
    ("http", "value"),
    [
        *(({"url": "/a/{v}"}, value) for value in ("", " ", ".", "..", "../b", "%2e%2e", "/", [], None)),
        *(({"url": "/a/{v|slashes}"}, value) for value in ("b/../c", "/b", "b//c", "b/")),
        ({"url": "/a?b={v}"}, None),
        ({"query": {"v": "{v|comma}"}}, ["a,b"]),
        ({"query": {"v": "{v}"}}, {"a][admin": 1}),
        *(({"query": {"v": "{v|spread}", "user_id": "{w}"}}, {key: 1}) for key in ("user_id", "User.id[]")),
        ({"url": "/?mode=safe", "query": {"v": "{v|spread}"}}, {"mode": "any"}),
        ({"headers": {"X-A": "{v}"}}, ["a\r\nX-B: b"]),
        ({"base64": "{v}"}, "not base64!"),
    ],
)
def test_values_that_would_change_the_request_are_refused(http, value):
    with pytest.raises(Invalid) as raised:
        request({"v": value}, **http)
    assert raised.value.faults[0].field == "v"


def test_what_was_left_out_is_left_out_and_null_is_sent_in_json():
    members = {"a": "{v}", "b": "x{v}", "c": "{w}"}
    made = request({"w": None}, query=members, headers=members, cookies=members, json=members)
    assert made == ("POST", API + "/", {"content-type": "application/json"}, b'{"c":null}')
    assert request({}, json="{v}").body == b""
    assert request({}, json={}).body == b"{}"


def answer(body, kind="application/json", status=200):
    return Response(status, {"content-type": kind}, body)


@pytest.mark.parametrize(
    ("response", "select", "output"),
    [
        (answer(b'{"a": 0.12345678901234567890}'), None, b'{"a": 0.12345678901234567890}'),
        (answer(b'{"a":[12345678901234567.89,1.5]}'), "a", b"[12345678901234567.89,1.5]"),
        (answer(b'{"a":[12345678901234567.89,1.5]}'), "{top: max(a)}", b'{"top":12345678901234567.89}'),
        (answer(b'{"a":123456789012345678901234567890}'), "a", b"123456789012345678901234567890"),
        (answer(b'\xef\xbb\xbf{"a":1}'), None, b'{"a":1}'),
        (answer(b'["cut \\ud83d"]'), None, b'["cut ?"]'),
        (answer(b'["\xe9"]', 'Application/JSON; charset="ISO-8859-1"'), None, '["é"]'.encode()),
        (answer(b'{\n  "a": 0.12345678901234567890\n}'), None, b'{"a":0.12345678901234567890}'),
        (answer(b"NaN"), None, b'"NaN"'),
        (answer(b"<html>"), None, b'"<html>"'),
        (answer(b'{"a":1}', "text/plain"), "a", b"1"),
        (answer(b"", status=204), "a", b'{"status":204}'),
    ],
)
def test_outputs(response, select, output):
    assert output_of(response, select) == output


@pytest.mark.parametrize(
    ("body", "select", "code"), [(b"<html>", "a", "unreadable_response"), (b"1", "keys(@)", "invalid_output")]
)
def test_an_answer_that_does_not_fit_the_selection_says_that_the_request_succeeded(body, select, code):
    with pytest.raises(Failed, match="succeeded") as raised:
        output_of(answer(body), select)
    assert raised.value.code == code


def test_a_status_outlives_an_unreadable_explanation():
    assert error_of(answer(b"x", "text/plain; charset=nonsense", 404)).code == "not_found"


def test_waits():
    assert 28 < seconds_to_wait(formatdate(time.time() + 30, usegmt=True)) <= 30
    assert 28 < seconds_to_wait(time.asctime(time.gmtime(time.time() + 30))) <= 30
    given = ["7", "1.5", "9" * 400, "-1", "soon", "", formatdate(0), "Mon, 01 Jan 99999999999 00:00:00 GMT"]
    assert list(map(seconds_to_wait, given)) == [7, 1.5, 86_400, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("lines", "line", "cure"),
    [
        ('url: "https://{host}/a"', 5, "one tool for each host"),
        ('url: "https://api.test{path}"', 5, "one tool for each host"),
        ("url: api.test/a", 5, "begin with https://"),
        ("url: https://me:word@api.test/", 5, "under secrets"),
        ("url: https://api.test/a/../b", 5, "without . or .."),
        ("url: https://api.test:0/", 4, "a port from 1 to 65535"),
        ("url: https://a.test\nquery: {q: {q}}", 6, 'Write "{q}"'),
        ("url: https://a.test\nmethod: post\nform: {body}", 7, 'Write "{body}"'),
        ("url: https://a.test\njson: {a: 1}", 4, "Set method: POST"),
        ("url: https://a.test\nmethod: put\njson: 1\ntext: a", 4, "only one of json and text"),
        ("url: https://a.test\nmethod: put\nform: a={a}", 4, "as a map"),
        ("url: https://a.test\nselect: a[", 6, "not JMESPath"),
        ("url: https://a.test\nheader: {A: b}", 6, "Did you mean 'headers'"),
        ("url: https://a.test\nheaders: {Host: b}", 6, "leave it out"),
        ("url: https://a.test\nheaders: {Cookie: 'a={a}'}", 6, "under cookies"),
        ("url: https://a.test\nquery: {a: '{a|csv}'}", 4, "the styles are comma"),
        ("url: https://a.test\nquery: {a: '{a|slashes}'}", 4, "only in the url's path"),
        ("url: https://a.test/{a|spread}", 4, "under query or form"),
        ("url: https://a.test\nmethod: put\nfiles: {a: {name: b}}", 7, "either text or base64"),
        ("url: http://a.test\nmethod: put\nheaders: {Content-Type: text/json}\ntext: '[{a}]'", 4, "Use json"),
    ],
)
def test_a_faulty_declaration_gets_its_file_line_and_cure(lines, line, cure):
    text = "tools:\n- name: a\n  risk: low\n  http:\n    " + lines.replace("\n", "\n    ")
    with pytest.raises(SetupError) as raised:
        YamlFile("tools/a.yaml", text.encode()).parse(ToolsFile)
    assert str(raised.value).startswith(f"tools/a.yaml:{line}: ")
    assert cure in str(raised.value)


def test_a_null_in_json_is_sent_unless_it_is_a_placeholder_without_quotes():
    http = Http.model_validate({"method": "PUT", "url": API, "json": {"owner": None}})
    http.check_against({"properties": {"id": {}}}, ())
    assert build(http.spec, {}).body == b'{"owner":null}'
    with pytest.raises(ValueError, match="with the quotes"):
        http.check_against({"properties": {"owner": {}}}, ())
