"""HTTP tools in a real service, against loopback sites."""

import gzip
import json
import time
import uuid
from email.utils import formatdate

import pytest

from tests.support.sites import HANG_UP

FILES = {
    "tools/http.yaml": """
        tools:
          - name: get
            risk: read
            parameters: &id {type: object, properties: {id: {type: string}, value: {}}, required: [id]}
            http: {url: "http://127.0.0.1:$plain/things/{id}", query: {q: "{value}"}}
          - name: pick
            risk: read
            parameters: *id
            http:
              url: http://127.0.0.1:$plain/things/{id}
              select: "items[?price > `1`].id"
              keep_headers: [Link]
          - name: post
            risk: low
            parameters: *id
            http: {method: POST, url: "http://127.0.0.1:$plain/things/{id}", json: {value: "{value}"}}
          - name: put
            risk: low
            idempotent: true
            parameters: *id
            http: {method: PUT, url: "http://127.0.0.1:$plain/things/{id}", idempotency_header: X-Request-Id}
          - name: upload
            risk: low
            parameters: *id
            http:
              method: POST
              url: http://127.0.0.1:$plain/files
              multipart: {id: "{id}"}
              files: {file: {name: a.png, type: image/png, base64: "{value}"}}
          - name: mine
            risk: read
            bind: {id: subject}
            parameters: *id
            http: {url: "http://127.0.0.1:$plain/users/{id}"}
          - name: secure
            risk: read
            secrets: [shop]
            egress: [{host: "other.shop.test:$other", private: true}]
            parameters: *id
            http: {url: "https://api.shop.test:$api/{id}", private: true, headers: {X-Note: "{value}"}}
          - name: keyed
            risk: read
            secrets: [maps]
            parameters: *id
            http: {url: "http://127.0.0.1:$plain/{id}", query: {key: "{value}"}}
          - {name: inside, risk: read, http: {url: "http://inside.test:$plain/"}}
          - {name: disguised, risk: read, http: {method: DELETE, url: "http://127.0.0.1:$plain/"}}
          - {name: untrusted, risk: low, http: {method: POST, url: "https://api.shop.test:$untrusted/", private: true}}
    """
}


@pytest.fixture
def client(w):
    """In a tenant of its own, so that one test's failures do not open another's circuit."""
    return w.service.client(f"t{uuid.uuid4().hex}")


def in_turn(*answers):
    waiting = list(answers)
    return lambda _: waiting.pop(0) if waiting[1:] else waiting[0]


def test_arguments_reach_their_places_and_the_request_is_audited(w):
    result = w.client.call("get", {"id": "a/b?c#d", "value": "x&y=1"})
    assert result.output["target"] == "/things/a%2Fb%3Fc%23d?q=x%26y%3D1"
    assert "idempotency-key" not in result.output["headers"]
    [attempt] = w.attempts(result)
    assert (attempt["method"], attempt["path"], attempt["status"]) == ("GET", "/things/a%2Fb%3Fc%23d", 200)
    assert w.client.call("mine", {}).output["target"] == "/users/bot"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"id": ".."}, "invalid_value"),
        ({"id": "1", "url": "x"}, "unknown_field"),
        ({"id": "1" * 200_000}, "arguments_too_large"),
    ],
)
def test_unfit_arguments_send_nothing(w, arguments, code):
    result = w.client.call("post", arguments)
    assert (result.status, result.error.code, w.plain.asked) == ("invalid", code, [])


def test_numbers_stay_exact_both_ways(w):
    w.plain.on("/things/n", lambda asked: (200, asked.body))
    value = [2**64 + 1, -(10**30), 19.99]
    assert w.client.call("post", {"id": "n", "value": value}).output == {"value": value}


def test_selection_and_kept_headers_of_a_compressed_answer(w):
    items = {"items": [{"id": 2**60 + 1, "price": 2}, {"id": 2, "price": 1}]}
    headers = {"Content-Encoding": "gzip", "Link": "<next>", "Set-Cookie": "a=b"}
    w.plain.on("/things/all", 200, gzip.compress(json.dumps(items).encode()), headers)
    assert w.client.call("pick", {"id": "all"}).output == {"body": [2**60 + 1], "headers": {"Link": "<next>"}}
    assert "cookie" not in w.client.call("get", {"id": "1"}).output["headers"]


def test_a_file_goes_up(w):
    assert w.client.call("upload", {"id": "7", "value": "iVBORw=="}).status == "ok"
    assert b'filename="a.png"\r\nContent-Type: image/png\r\n\r\n\x89PNG\r\n' in w.plain.asked[0].body


@pytest.mark.parametrize(
    "kind", ["image/png", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"]
)
def test_a_binary_answer_becomes_an_artifact(w, kind):
    w.plain.on("/things/file", 200, bytes(range(256)), {"Content-Type": kind})
    result = w.client.call("get", {"id": "file"})
    [artifact] = result.artifacts
    assert (artifact.media_type, result.output["id"]) == (kind, artifact.id)
    assert b"".join(w.client.download(artifact.id)) == bytes(range(256))


def test_an_answer_past_the_limit_is_refused(w, client):
    w.plain.on("/things/big", 200, gzip.compress(bytes(70 << 20), 1), {"Content-Encoding": "gzip"})
    assert client.call("get", {"id": "big"}).error.code == "egress_limit"


@pytest.mark.parametrize(
    ("status", "ending", "code", "sent"),
    [
        (400, "invalid", "request_rejected", 1),
        (401, "failed", "upstream_forbidden", 1),
        (404, "failed", "not_found", 1),
        (409, "failed", "conflict", 1),
        (429, "failed", "upstream_rate_limited", 3),
        (500, "failed", "upstream_error", 1),
        (503, "failed", "upstream_unavailable", 3),
    ],
)
def test_statuses_become_errors(w, client, status, ending, code, sent):
    w.plain.on("/things/1", status, {"why": "the reason"})
    result = client.call("get", {"id": "1"})
    assert (result.status, result.error.code, len(w.plain.asked)) == (ending, code, sent)
    assert result.error.retryable == (sent > 1)
    assert "the reason" in result.error.message


@pytest.mark.parametrize("tool", ["get", "put"])
def test_a_short_wait_is_made(w, client, tool):
    w.plain.on("/things/1", in_turn((429, {}, {"Retry-After": "1"}), (200, "done")))
    began = time.monotonic()
    assert client.call(tool, {"id": "1"}).output == "done"
    assert time.monotonic() - began >= 1
    first, second = w.plain.asked
    assert first.headers == second.headers
    assert ("x-request-id" in first.headers) == (tool == "put")


@pytest.mark.parametrize("as_date", [False, True])
@pytest.mark.parametrize("tool", ["get", "post"])
def test_a_long_wait_is_the_callers(w, client, tool, as_date):
    wait = formatdate(time.time() + 60, usegmt=True) if as_date else "60"
    w.plain.on("/things/1", 503, {}, {"Retry-After": wait})
    error = client.call(tool, {"id": "1"}).error
    assert (error.code, error.retryable, len(w.plain.asked)) == ("upstream_unavailable", True, 1)
    assert 45 < error.retry_after_seconds <= 60


@pytest.mark.parametrize("status", [400, 403, 409, 429])
def test_a_refused_write_gives_up_its_claim(w, client, status):
    w.plain.on("/things/1", in_turn((status, {}), (201, "made")))
    first, second, third = (client.call("post", {"id": "1"}, idempotency_key="k") for _ in range(3))
    assert first.status in ("invalid", "failed")
    assert (second.output, second.replayed, third.replayed, len(w.plain.asked)) == ("made", False, True, 2)


def test_a_write_that_was_never_sent_gives_up_its_claim(client):
    for _ in range(2):
        result = client.call("untrusted", {}, idempotency_key="k")
        assert (result.status, result.error.code, result.replayed) == ("failed", "tls_failed", False)


@pytest.mark.parametrize(
    ("answer", "ending"),
    [(HANG_UP, "unknown"), ((502, {}), "unknown"), ((504, {}), "unknown"), ((500, {}), "failed")],
)
def test_a_write_that_may_have_happened_is_never_sent_again(w, client, answer, ending):
    w.plain.on("/things/1", in_turn(answer, (201, "made")))
    first, second = (client.call("post", {"id": "1"}, idempotency_key="k") for _ in range(2))
    assert (first.status, second.status, second.replayed, len(w.plain.asked)) == (ending, ending, True, 1)
    assert not first.error.retryable


def test_an_idempotent_write_is_sent_again_under_its_key(w, client):
    w.plain.on("/things/1", in_turn(HANG_UP, (200, "done")))
    assert client.call("put", {"id": "1"}).output == "done"
    first, second = (asked.headers["x-request-id"] for asked in w.plain.asked)
    assert first == second


def test_a_refused_retry_does_not_hide_that_the_first_try_may_have_happened(w, client):
    w.plain.on("/things/1", in_turn(HANG_UP, (409, "still running")))
    assert client.call("put", {"id": "1"}).status == "unknown"


def test_equal_keys_of_different_callers_do_not_meet(w):
    w.plain.on("/things/1", 400, {})
    ann = w.service.client("acme", "ann")
    for each in (ann, ann, w.service.client("acme", "bob"), w.service.client("globex", "ann")):
        each.call("post", {"id": "1"}, idempotency_key="order-1")
    keys = [asked.headers["idempotency-key"] for asked in w.plain.asked]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def test_credentials_and_headers_do_not_follow_a_redirect_to_another_host(w):
    w.api.on("/a", 302, b"", {"Location": "b"})
    w.api.on("/b", 307, b"", {"Location": w.filled("https://other.shop.test:$other/c d")})
    result = w.client.call("secure", {"id": "a", "value": "private"})
    assert result.output["target"] == "/c%20d"
    assert [asked.headers["authorization"] for asked in w.api.asked] == [
        f"Bearer {w.secrets['ACME_KEY']}"
    ] * 2
    assert not {"authorization", "x-note"} & w.other.asked[0].headers.keys()
    assert [attempt["status"] for attempt in w.attempts(result)] == [302, 307, 200]


@pytest.mark.parametrize(
    ("tool", "location", "code"),
    [
        ("get", "http://127.0.0.1:$stranger/", "egress_denied"),
        ("post", "/admin", "egress_denied"),
        ("get", "ftp://127.0.0.1:$stranger/", "upstream_error"),
        ("get", "/things/1", "upstream_error"),
    ],
)
def test_every_redirect_is_judged(w, client, tool, location, code):
    w.plain.on("/things/1", 307, b"", {"Location": w.filled(location)})
    assert client.call(tool, {"id": "1"}).error.code == code
    assert ({asked.path for asked in w.plain.asked}, w.stranger.asked) == ({"/things/1"}, [])


def test_redirected_writes(w, client):
    w.plain.on("/things/moved", 308, b"", {"Location": "/things/moved/"})
    assert client.call("post", {"id": "moved", "value": 1}).output["body"] == '{"value":1}'
    w.plain.on("/things/made", 303, b"", {"Location": "/receipt"})
    assert client.call("post", {"id": "made"}).output["method"] == "GET"
    w.plain.on("/things/away", 303, b"", {"Location": w.stranger.url})
    assert client.call("post", {"id": "away"}).output == {"status": 303, "location": w.stranger.url}
    w.plain.on("/things/login", 302, b"", {"Location": "/login"})
    assert client.call("post", {"id": "login"}).error.code == "upstream_error"


@pytest.mark.parametrize("tool", ["inside", "disguised"])
def test_the_url_grants_neither_private_addresses_nor_writes_to_a_read_tool(w, tool):
    result = w.client.call(tool, {})
    assert (result.status, result.error.code, w.plain.asked) == ("denied", "egress_denied", [])


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize(
    "spelt",
    [
        str,
        lambda text: text.replace("+", "\\u002B"),
        lambda text: text.replace("/", "%2f").replace("+", "%2b"),
    ],
)
def test_secrets_never_come_back(w, status, spelt):
    w.api.on("/echo", lambda asked: (status, f'["{spelt(asked.headers["authorization"])}"]'.encode()))
    result = w.client.call("secure", {"id": "echo"})
    assert "Bearer ***" in repr(result)
    assert "0123456789" not in f"{result} {w.service.audit(call_id=result.call_id)} {w.service.log}"


def test_an_argument_cannot_replace_a_secret(w):
    result = w.client.call("keyed", {"id": "a", "value": "mine"})
    assert w.plain.asked[0].target == "/a?key=map%20key%265555555"
    assert "5555555" not in repr(result)


@pytest.mark.parametrize(
    ("http", "cure"),
    [('"https://a.test/{idd}"', "Did you mean 'id'?"), ('"https://a.test/{id}"', "make it required")],
)
def test_a_url_must_fit_the_parameters(w, http, cure):
    tool = f"{{name: a, risk: read, parameters: {{type: object, properties: {{id: {{}}}}}}, http: {{url: {http}}}}}"
    [problem] = w.service.edit({"tools/new.yaml": f"tools:\n- {tool}"})["problems"]
    assert problem.startswith("tools/new.yaml:2: a: ")
    assert cure in problem
    assert w.service.edit({"tools/new.yaml": None})["problems"] == []
