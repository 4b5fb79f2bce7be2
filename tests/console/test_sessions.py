"""Signing in and out, and the guards in front of every page."""

import json
import ssl
import time
from datetime import timedelta

import pytest

from callwarden.console.sessions import MAX_PER_PERSON
from callwarden.identity.keys import id_of
from callwarden.store.tables import now
from tests.console.support import Visitor, field, text_of
from tests.service.test_transport import certificate
from tests.support.issuer import http_server
from tests.support.service import cli, eventually, serving

PAGES = [
    "overview",
    "approvals",
    "approvals/x",
    "approvals/x/state",
    "audit",
    "audit/calls/x",
    "audit/run",
    "tools",
]
PAGES += [
    "tools/echo",
    "calls/x",
    "downloads/x",
    "policy",
    "policy/explain",
    "policy/replay",
    "policy/shadow",
]
FORMS = [
    "sign-out",
    "approvals/x",
    "audit/export",
    "tools/echo",
    "tools/post/run",
    "policy/explain",
    "policy/replay",
]


def test_a_stranger_gets_only_the_sign_in_page(service, visitor):
    stranger = visitor()
    assert stranger.get(f"http://{service.http}/").url.path == "/console/sign-in"
    for path in PAGES:
        assert field(stranger.get(path), "next") == f"/console/{path}"
    stranger.csrf = field(stranger.get("sign-in"), "csrf")
    for path in FORMS:
        assert stranger.submit(path).url.path == "/console/sign-in"
    for path, status in (
        ("sign-in", 200),
        ("nowhere", 404),
        ("static/console.js", 200),
        ("static/..%2Fapp.py", 404),
    ):
        reply = stranger.get(path)
        assert (reply.status_code, reply.headers["x-content-type-options"]) == (status, "nosniff")
        policy = reply.headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )


def test_signing_in_leads_on_only_within_the_console(service, visitor, tenant):
    key, person = service.key(tenant, "ann", ["auditor"]), visitor()
    assert (
        person.sign_in(f" {key}\n", "/console/audit?tool=a%20b").url.raw_path == b"/console/audit?tool=a%20b"
    )
    person.follow_redirects = False
    for outside in (
        "//evil.invalid/console/",
        "https://evil.invalid",
        "/console/../metrics",
        "/console/%2e%2e/x",
        "/\\x",
    ):
        person.csrf = field(person.get("sign-in"), "csrf")
        assert person.submit("sign-in", key=key, next=outside).headers["location"] == "/console/"


def test_the_cookie_is_new_unreadable_and_dead_after_signing_out(service, visitor, tenant):
    key, person, thief = service.key(tenant, "ann", ["agent"]), visitor(), visitor()
    person.get("sign-in")
    thief.cookies.update(person.cookies)
    cookie = person.sign_in(key).history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and key[-64:] not in cookie
    assert person.is_signed_in and not thief.is_signed_in
    thief.cookies.update(person.cookies)
    assert thief.is_signed_in
    person.submit("sign-out")
    assert not thief.is_signed_in and not person.is_signed_in
    assert [each["kind"] for each in service.audit(tenant=tenant, subject="ann")] == [
        "signed_in",
        "signed_out",
    ]


def test_a_session_ends_with_its_key(service, visitor, tenant):
    revoked, disabled, expiring = visitor("agent"), visitor("agent", subject="bob"), visitor()
    expiring.sign_in(service.key(tenant, "eve", expires_at=now(timedelta(seconds=3))))
    assert expiring.is_signed_in
    assert cli("keys", "revoke", "-w", service.root, revoked.key).returncode == 0
    assert "Your session has ended" in text_of(revoked.get("tools"))
    assert cli("disable", "key", id_of(disabled.key), "-w", service.root).returncode == 0
    assert disabled.get("tools").status_code == 403
    assert disabled.submit("sign-out").url.path == "/console/sign-in"
    eventually(lambda: not expiring.is_signed_in)


def test_sessions_are_bounded_in_time_and_number(service, visitor, setting):
    first, other = visitor("agent"), visitor("agent", subject="bob")
    for _ in range(MAX_PER_PERSON):
        (last := visitor()).sign_in(first.key)
    assert last.is_signed_in and other.is_signed_in and not first.is_signed_in
    setting("console:", "console:\n  session_hours: 0.00001")
    assert not last.is_signed_in


def test_another_node_knows_the_session(service, visitor):
    person = visitor("agent")
    with serving(service.root) as second, Visitor(second) as there:
        there.cookies, there.csrf = person.cookies, person.csrf
        assert there.is_signed_in
        there.submit("sign-out")
    assert not person.is_signed_in


def test_failed_sign_ins_are_recorded_without_what_was_typed(service, visitor, tenant):
    key, stranger = service.key(tenant), visitor()
    for wrong in (key[:-4] + "zzzz", "hunter2", ""):
        reply = stranger.sign_in(wrong)
        assert reply.status_code == 403 and 'role="alert"' in reply.text and not stranger.is_signed_in
    [failed] = eventually(lambda: service.audit(tenant=tenant, kind="login_failed"))
    assert failed["keys"] == {id_of(key): 1} and failed["details"]["peers"] == {"127.0.0.1": 1}
    assert "no_credential" in str(eventually(lambda: service.audit(tenant="", kind="login_failed")))
    assert "hunter2" not in str(service.audit())


def test_forms_need_the_token_and_our_origin(service, visitor, tenant):
    person, other = visitor("admin", "approver"), visitor("admin", subject="bob")
    held = service.client(tenant).call("pay", {"amount": 1})
    foreign = [{"origin": "http://evil.invalid"}, {"origin": "null"}, {"origin": "http://127.0.0.1:1"}]
    foreign += [{"sec-fetch-site": "cross-site"}, {"sec-fetch-site": "same-site"}]
    for path in [*FORMS, f"approvals/{held.call_id}", "sign-in"]:
        form = {"verdict": "approve", "key": other.key}
        for token in ({}, {"csrf": ""}, {"csrf": other.csrf}, {"csrf": "é"}):
            assert person.post(path, data=form | token).status_code == 403
        for headers in foreign:
            assert person.post(path, data=form | {"csrf": person.csrf}, headers=headers).status_code == 403
    assert "pay" in person.read("approvals") and not service.audit(tenant=tenant, kind="review")


def test_bad_requests_get_a_reason(visitor):
    person = visitor("admin")
    assert person.get("tools", headers={"host": "evil.invalid"}).status_code == 403
    assert person.get("audit/run").status_code == 404
    assert person.post("sign-in", content=b"k" * 20_000).status_code == 413
    assert person.post("tools/echo", content=b"k" * 5_000_000).status_code == 413
    assert person.post("tools/echo", content=b"a=%ff").status_code == 400
    assert person.post("tools/echo", content=b"a=1&" * 2000).status_code == 400
    for path in (
        "audit?since=soon",
        "audit?page=x",
        "audit?tool=%00",
        "overview?period=x",
        "audit/calls/%00",
    ):
        assert person.get(path).status_code == 400


def test_behind_a_proxy_the_public_address_counts(service, visitor, issuer, setting, tenant):
    setting("console:", "public_url: https://warden.example.com\nconsole:")
    person = visitor()
    person.follow_redirects, person.headers["host"] = False, "warden.example.com"
    page = person.get("sign-in")
    cookie = page.headers["set-cookie"]
    assert cookie.startswith("__Host-") and "Secure" in cookie and "Path=/;" in cookie
    assert 'href="https://warden.example.com/console/oidc/start?' in page.text
    away = person.get("oidc/start", params={"issuer": issuer.url, "client": "the-console"}).headers[
        "location"
    ]
    assert "redirect_uri=https%3A%2F%2Fwarden.example.com%2Fconsole%2Foidc%2Fcallback" in away
    headers = {"cookie": cookie.partition(";")[0], "origin": "https://warden.example.com"}
    form = {"csrf": field(page, "csrf"), "key": service.key(tenant)}
    assert person.post("sign-in", data=form, headers=headers).status_code == 303


def test_keys_and_the_console_can_be_turned_off(service, visitor, setting):
    person = visitor("agent")
    setting("console:", "console:\n  sign_in_by_key: false")
    assert "turned off" in text_of(person.submit("sign-in", key=person.key))
    assert not person.is_signed_in and "API key" not in person.read("sign-in")
    setting("console:", "console:\n  enabled: false")
    assert service.get("/console/sign-in")[0] == service.get("/")[0] == 404


def test_a_session_from_the_issuer_ends_with_its_token(visitor, issuer):
    issuer.person["exp"] = time.time() - 7  # Ten seconds are allowed for clocks that differ.
    person = visitor()
    assert person.get(person.by_issuer("/console/tools")).url.path == "/console/tools"
    assert all(len(value) == 64 for value in person.cookies.values())
    eventually(lambda: not person.is_signed_in)


def test_a_client_secret_is_sent(service, visitor, issuer, setting):
    issuer.client_secret, person = "s3cret: +/%", visitor()
    assert person.get(person.by_issuer()).status_code == 403
    (service.root / "client.secret").write_text(issuer.client_secret + "\n")
    setting("label:", "client_secret: {file: client.secret}, label:")
    person.get(person.by_issuer())
    assert person.is_signed_in


@pytest.mark.parametrize(
    "claims",
    [
        {"nonce": "other"},
        {"nonce": None},
        {"aud": "callwarden"},
        {"azp": "other"},
        {"exp": 1},
        {"tenant": None},
        {"iss": "https://other.invalid"},
    ],
    ids=str,
)
def test_a_token_for_something_else_is_refused(visitor, issuer, claims):
    issuer.person |= claims
    person = visitor()
    assert person.get(person.by_issuer()).status_code == 403 and not person.is_signed_in


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(service, visitor, issuer):
    person, victim = visitor(), visitor()
    back = person.by_issuer()
    assert victim.get(back).status_code == 403
    victim.by_issuer()
    assert victim.get(back).status_code == 403
    code, own = back.split("code=")[1].split("&")[0], victim.by_issuer()
    assert victim.get(f"{own}&code={code}").status_code == 403  # Its verifier does not fit that code.
    for change in (("iss=http", "iss=https"), ("code=", "error=access_denied&no=")):
        assert victim.get(victim.by_issuer().replace(*change)).status_code == 403
    assert not victim.is_signed_in

    back = person.by_issuer()
    victim.cookies.update(person.cookies)
    assert person.get(back).status_code == 200 and victim.get(back).status_code == 403
    eventually(lambda: "wrong_state" in str(service.audit(kind="login_failed")))


def test_a_new_issuer_is_trusted_only_after_a_restart(visitor, issuer, setting):
    stranger, other = visitor(), issuer.url + "/other"
    assert stranger.get("oidc/start", params={"issuer": other, "client": "the-console"}).status_code == 400
    trusted, offered = f"{{issuer: '{other}', audience: x}}", f"{{issuer: '{other}', client_id: the-console}}"
    setting("console:\n  sign_in:", f"  - {trusted}\nconsole:\n  sign_in:\n    - {offered}")
    reply = stranger.get("oidc/start", params={"issuer": other, "client": "the-console"})
    assert reply.status_code == 503 and "List it under `oidc`" in text_of(reply)


def test_tls_asks_for_a_certificate_and_an_outside_opa_shows_no_rules(start, tmp_path):
    server, client = certificate(tmp_path, "server"), certificate(tmp_path, "client")
    tls = {"certificate": str(server[0]), "key": str(server[1]), "client_ca": str(client[0])}
    with http_server(lambda *_: (500, {})) as broken:
        tools = {"tools/cat.yaml": "tools: [{name: cat, risk: read, command: [cat]}]"}
        service = start(tools | {"callwarden.yaml": json.dumps({"tls": tls, "opa": {"url": broken}})})
        trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusting.load_verify_locations(server[0])
        with Visitor(service, "https", verify=trusting) as stranger:
            assert "client certificate" in text_of(stranger.get("sign-in"))
        trusting.load_cert_chain(*client)
        with Visitor(service, "https", verify=trusting) as person:
            person.sign_in(service.key(roles=["admin"]))
            assert all(each.secure and each.name.startswith("__Host-") for each in person.cookies.jar)
            assert "An outside OPA decides" in person.read("policy")
            assert person.get("tools").status_code == 503
