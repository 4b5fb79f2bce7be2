"""The console in Chromium. Each page is watched for CSP violations, script errors and requests to other hosts."""

import base64
import time
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from playwright.sync_api import expect

from tests.console.support import HOSTILE, INVISIBLE, MARKED
from tests.support.browser import chromium, watched_page
from tests.support.service import cli

expect.set_options(timeout=30_000)
UNLABELLED = """[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]
    .filter(control => !control.labels[0]?.textContent.trim()).map(control => control.name)"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, service, issuer):
    """At localhost, so that the issuer at 127.0.0.1 is another site, as a real one is."""
    origin = f"http://localhost:{service.http.partition(':')[2]}"
    with watched_page(browser, [origin, issuer.url], base_url=f"{origin}/console/") as page:
        yield page


def sign_in(page, key, path=""):
    page.goto(path)
    page.get_by_label("API key").fill(key)
    press(page, "Sign in")


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def test_the_inbox_is_live_and_works_by_keyboard(page, service, tenant):
    bot, key = service.client(tenant), service.key(tenant, "ann", ["approver"])
    sign_in(page, key)
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    first = bot.call("pay", {"amount": 7}).call_id
    page.get_by_role("link", name="pay").focus()
    second = bot.call("deploy", {"name": "x"}).call_id
    expect(page).to_have_title("(2) Approvals · Callwarden")
    expect(page.get_by_text("expires in 24 hours").first).to_be_visible()
    page.keyboard.press("Enter")
    page.get_by_label("Comment").press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The call ran and succeeded.")).to_be_visible()
    assert bot.wait(first).output == "paid 7"

    page.goto(f"approvals/{second}")
    page.route("**/state", lambda route: route.abort())
    expect(page.get_by_text("The service does not answer")).to_be_visible()
    page.unroute("**/state")
    service.client(tenant, "bob", ["approver"]).reject(second)
    expect(page.get_by_text("Rejected by bob")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    expect(page.get_by_text("The service does not answer")).to_be_hidden()

    page.goto("approvals")
    cli("keys", "revoke", "-w", service.root, key)
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_link_survives_signing_in_and_a_code_approves(page, service, tenant):
    bot, key = service.client(tenant), service.key(tenant, "ann", ["approver"])
    held = bot.call("deploy", {"name": "x"}).call_id
    uri = cli("keys", "totp", "-w", service.root, key).stdout.strip()
    codes = TOTP(base64.b32decode(parse_qs(urlsplit(uri).query)["secret"][0]), 6, SHA1(), 30)
    sign_in(page, key, f"approvals/{held}")
    assert page.evaluate("document.cookie") == ""
    page.get_by_label("Comment").fill("Checked.")
    page.get_by_label("authenticator app").fill("wrong")
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("The code is wrong")
    expect(page.get_by_label("Comment")).to_have_value("Checked.")
    page.get_by_label("authenticator app").fill(codes.generate(time.time()).decode())
    page.keyboard.press("Enter")  # It must not decide, or the code would be spent below.
    press(page, "Approve")
    expect(page.get_by_text("Approved by ann with MFA.")).to_be_visible()
    assert bot.wait(held).status == "ok"


def test_the_issuer_signs_in_and_steps_up(page, service, issuer, tenant):
    bot = service.client(tenant)
    held = bot.call("deploy", {"name": "x"}).call_id
    page.goto(f"approvals/{held}")
    page.get_by_role("link", name="Sign in with Example ID").click()
    expect(page.get_by_role("button", name="Reject")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    page.get_by_role("link", name="Confirm with MFA").click()
    expect(page.get_by_text("Your recent sign-in with MFA counts")).to_be_visible()
    press(page, "Approve")
    assert bot.wait(held).status == "ok" and issuer.sign_ins[-1]["max_age"] == "0"
    assert service.audit(tenant=tenant, kind="review")[0]["details"]["mfa"] is True


def test_another_sites_form_does_nothing(page, service, issuer, tenant):
    bot = service.client(tenant)
    held = bot.call("pay", {"amount": 7}).call_id
    sign_in(page, service.key(tenant, "ann", ["approver"]), f"approvals/{held}")
    token = page.locator("#ballot [name=csrf]").input_value()
    form = f'<form method=post action="{page.url}"><input name=csrf value={token}><button name=verdict value=approve>Go'
    page.route(f"{issuer.url}/prize", lambda route: route.fulfill(body=form, content_type="text/html"))
    page.goto(f"{issuer.url}/prize")
    press(page, "Go")
    expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    assert not service.audit(call_id=held, kind="review")


def test_a_tried_call_is_confirmed_and_followed(page, service, tenant):
    sign_in(page, service.key(tenant, "dana", ["admin"]), "tools/pay")
    page.get_by_label("amount").fill("12")
    press(page, "Review the call")
    press(page, "Ask for approval")
    approver = service.client(tenant, "ann", ["approver"])
    approver.approve(service.audit(tenant=tenant, kind="decision")[0]["call_id"])
    expect(page.get_by_text("paid 12")).to_be_visible()


def test_hostile_text_stays_text_on_every_page(page, service, tenant):
    text, name = HOSTILE + INVISIBLE, HOSTILE
    bot = service.connect(
        api_key=service.key(tenant, name, ["agent", name], delegate=True), end_user=f"{name}."
    )
    run = {"run_id": name, "tool_call_id": name}
    failed = bot.call("echo", {"text": text, "fail": True}, **run).call_id
    unknown = bot.call(name, {}, **run).call_id
    invalid = bot.call("echo", {text: text}, **run).call_id
    query = bot.call("run_sql", {"sql": f"SELECT $x${text}$x$"}, **run).call_id
    rejected = bot.call("send", {"fields": {"a": text}}, **run).call_id
    service.client(tenant, f"{name}!", ["approver"]).reject(rejected, comment=text)
    bot.report_usage(name, model=name)
    held = bot.call("send", {"fields": {text: text, "long": "W" * 3000}}, **run).call_id
    sign_in(page, service.key(tenant, f"{name}?", ["operator", "admin", "approver"]))

    def check(*shown):
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
        content = page.locator("main").text_content()
        assert all(each in content for each in shown), (page.url, content)
        assert not set(INVISIBLE[1::2]) & set(page.locator("main").inner_text()), page.url
        assert not page.locator("#pwned, main script, main img").count() and not page.evaluate(UNLABELLED)

    tag = "<script>alert(1)</script>{{7*7}}"
    for path, shown in {
        "approvals": [name, MARKED],
        f"approvals/{held}": [name + MARKED, "Read with care", "W" * 3000],
        f"approvals/{rejected}": [f"Rejected by {name}!"],
        f"audit?{urlencode({'run_id': name, 'subject': name})}": [name],
        f"audit?{urlencode({'since': name})}": ["is not a time"],
        f"audit/run?{urlencode({'id': name})}": [name + MARKED, f"model {name}"],
        **{f"audit/calls/{each}": [tag + MARKED] for each in (failed, invalid, query, rejected)},
        f"audit/calls/{unknown}": [name],
        f"policy/explain?call={held}": [name + MARKED],
        f"overview?{urlencode({'tenant': name})}": [name],
        "overview": ["Denials"],
        "policy": ["package callwarden.rules"],
        f"tools?{urlencode({'q': name})}": [name + MARKED],
        "tools/echo": [name + MARKED],
    }.items():
        page.goto(path)
        check(*shown)

    page.locator("[name=field-0]").fill(text)
    press(page, "Run")
    expect(page.locator("#result td").first).to_have_text(name + MARKED)
    expect(page.locator("[name=field-0]")).to_have_value(text)
    check()
    page.goto("tools/post")
    page.locator("[name=field-0]").fill(text)
    press(page, "Review the call")
    check(name + MARKED)
    page.goto("policy/replay")
    page.get_by_label("Text of the new file").fill(f"package callwarden.rules\n\n# {name}\n")
    press(page, "Replay")
    check("would change")


def test_the_policy_would_stop_what_slipped_through(page):
    page.goto("sign-in")
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<img src=x>'")
    page.evaluate("document.body.setAttribute('style', 'display: none')")
    expect(page.get_by_label("API key")).to_be_visible()
    assert any("Content Security Policy" in each for each in page.complaints)
    page.complaints.clear()
