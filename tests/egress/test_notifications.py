"""Channels: a signed webhook, a Slack-like webhook and real SMTP servers, all on loopback."""

import base64
import contextlib
import email
import email.policy
import json
import socket
from types import SimpleNamespace

import openai
import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.service import eventually, serving
from tests.support.sites import COMPANY, HANG_UP, site

SIGNING = "whsec_" + base64.b64encode(b"0123456789abcdef01234567").decode()
SLACK_PATH = "/services/T0/B0/very-secret-path"
TOOLS = """
    from callwarden_sandbox import tool

    @tool(risk="high")
    def refund(card: str): return card
"""


class Mailbox:
    def __init__(self):
        self.mail = []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mail.append((envelope.rcpt_tos, message))
        if message["subject"] == "drop":
            server.transport.abort()
        return "250 OK"


@contextlib.contextmanager
def mail_server(mailbox, **options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    controller = Controller(mailbox, "127.0.0.1", port, **options)
    controller.start()
    yield port
    controller.stop()


def login(server, session, envelope, mechanism, given):
    return AuthResult(success=(given.login, given.password) == (b"bot", b"mail-password"), handled=False)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    box, tls = Mailbox(), COMPANY.context("localhost")
    with (
        site() as web,
        mail_server(
            box, tls_context=tls, require_starttls=True, authenticator=login, auth_required=True
        ) as starttls,
        mail_server(box, ssl_context=tls) as implicit,
        mail_server(box) as plain,
    ):

        def smtp(port, tenant, host="localhost", **more):
            server = {"server": f"{host}:{port}", "sender": "bot@acme.example", **more}
            return {"smtp": server, "to": "team@acme.example", "tenants": [tenant], "use": "agents"}

        hook = {"signing_secret": {"env": "SIGNING"}, "tenants": ["acme"]}
        channels = {
            "hook": {"webhook": f"{web.url}/hook", "use": "agents", **hook},
            "chat": {"slack": {"env": "SLACK"}, "tenants": ["acme", "narrow"], "use": "agents"},
            "mail": smtp(starttls, "acme", user="bot", password={"env": "MAIL"})
            | {"recipients": "*@acme.example"},
            "approvers": {"webhook": f"{web.url}/approvers", "use": "approvals", **hook},
            "implicit": smtp(implicit, "globex", tls="implicit"),
            "plain": smtp(plain, "odd", tls="none"),
            "downgraded": smtp(plain, "odd"),
            "misnamed": smtp(starttls, "odd", host="127.0.0.1"),
            "locked_out": smtp(starttls, "odd", user="bot", password={"env": "SIGNING"}),
            "inside": smtp(plain, "odd", host="mail.test", tls="none"),
        }
        settings = {
            "channels": channels,
            "public_url": "https://callwarden.example/",
            "network": {"ca_bundle": "company.pem", "addresses": {"mail.test": "127.0.0.1"}},
            "egress_by_tenant": {"narrow": [f"{web.url}/other"]},
        }
        files = {
            "callwarden.yaml": json.dumps(settings),
            "company.pem": COMPANY.authority.decode(),
            "tools/t.py": TOOLS,
        }
        env = {"SIGNING": SIGNING, "SLACK": web.url + SLACK_PATH, "MAIL": "mail-password"}
        with serving(tmp_path_factory.mktemp("notices"), files, env) as service:
            yield SimpleNamespace(
                web=web, mail=box.mail, service=service, client=service.client(), files=files, env=env
            )


@pytest.fixture
def w(world):
    world.web.reset()
    world.mail.clear()
    return world


def send(client, subject, text="Hello.", **more):
    return client.call("send_notification", {"subject": subject, "text": text, **more})


def verified(asked):
    """By another implementation of the same signatures."""
    openai.OpenAI(api_key="unused").webhooks.verify_signature(asked.body, asked.headers, secret=SIGNING)
    return json.loads(asked.body)


def test_a_webhook_is_signed_and_sent_once(w):
    first, again = (send(w.client, "Sales", "华东 fell", channel="hook") for _ in range(2))
    assert (first.output, again.replayed) == ({"sent": True, "channel": "hook"}, True)
    [asked] = w.web.asked
    assert (
        verified(asked)["data"].items()
        >= {"tenant": "acme", "text": "华东 fell", "call_id": first.call_id}.items()
    )


def test_chat_text_stays_text_and_the_url_stays_secret(w):
    sent = send(w.client, "<!channel> @all", "<https://a.example|click> & ann@acme.example", channel="chat")
    assert json.loads(w.web.asked[0].body) == {
        "text": "&lt;!channel&gt; @\u2060all\n&lt;https://a.example|click&gt; &amp; ann@acme.example",
        **dict.fromkeys(("mrkdwn", "unfurl_links", "unfurl_media"), False),
    }
    w.web.on(SLACK_PATH, 404, f"no {SLACK_PATH}")
    failed, denied = send(w.client, "Again", channel="chat"), send(w.service.client("narrow"), "Narrow")
    assert [each.status for each in (sent, failed, denied)] == ["ok", "failed", "denied"]
    assert "very-secret" not in repr([failed, denied, w.service.audit()]) + w.service.log


def test_mail_goes_over_tls_and_its_text_stays_text(w):
    subject, text = (
        "=?utf-8?q?a=0D=0ABcc:_x@evil.example?= 销售\r\nBcc: y@evil.example",
        ".\n<b>Ωmega</b>\n" + "x" * 3000,
    )
    assert send(w.client, subject, text, channel="mail").status == "ok"
    [(recipients, message)] = w.mail
    assert (recipients, message["bcc"]) == (["team@acme.example"], None)
    assert message["subject"].replace("\u2060", "") == subject.replace("\r\n", " ")
    assert (message.get_content_type(), message.get_content().splitlines()) == (
        "text/plain",
        text.splitlines(),
    )
    assert send(w.service.client("globex"), "Implicit").output["channel"] == "implicit"


def test_recipients_that_the_model_chose_need_approval(w):
    held = send(w.client, "Report", channel="mail", to=["Ann@Acme.example", "nobody@acme.example"])
    assert (held.status, held.arguments["to"], w.mail) == (
        "pending_approval",
        ["ann@acme.example", "nobody@acme.example"],
        [],
    )
    w.service.client("acme", "boss", ["approver"]).approve(held.call_id)
    assert w.client.wait(held.call_id).output["refused_recipients"] == ["nobody@acme.example"]
    assert w.mail[0][0] == ["ann@acme.example"]


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({}, "channel"),
        ({"channel": "approvers"}, "channel"),
        ({"channel": "implicit"}, "channel"),
        ({"channel": "chat", "to": ["ann@acme.example"]}, "to"),
        ({"channel": "mail", "to": ["ann@acme.example.evil.example"]}, "to[0]"),
        ({"channel": "mail", "to": ["x%evil.example@acme.example"]}, "to[0]"),
        ({"channel": "mail", "to": ["ann@acme.example\n"]}, "to[0]"),
        ({"channel": "mail", "to": ["ann..lee@acme.example"]}, "to[0]"),
        ({"channel": "mail", "to": ["ann.@acme.example"]}, "to[0]"),
    ],
)
def test_a_model_has_only_its_tenants_channels_and_recipients(w, arguments, field):
    result = send(w.client, "Hello", **arguments)
    assert (result.status, result.error.field) == ("invalid", field)
    assert field != "channel" or result.error.accepted == ["hook", "chat", "mail"]
    assert w.web.asked == w.mail == []


def test_a_tenant_without_a_channel_has_no_such_tool(w):
    assert [each.name for each in w.service.client("initech").list_tools()] == ["refund"]


@pytest.mark.parametrize(
    ("channel", "code"),
    [
        ("downgraded", "tls_failed"),
        ("misnamed", "tls_failed"),
        ("locked_out", "channel_failed"),
        ("inside", "egress_denied"),
    ],
)
def test_mail_is_not_sent_unsafely(w, channel, code):
    result = send(w.service.client("odd"), "Hello", channel=channel)
    assert (result.error.code, w.mail) == (code, [])
    assert result.status != "unknown"


def test_a_notice_without_an_answer_is_unknown_and_a_refused_one_can_be_sent_again(w):
    odd = w.service.client("odd")
    assert [send(odd, "drop", channel="plain").status for _ in range(2)] == ["unknown"] * 2
    w.web.on("/hook", HANG_UP)
    assert [send(w.client, "Lost", channel="hook").status for _ in range(2)] == ["unknown"] * 2
    assert (len(w.mail), len(w.web.asked)) == (1, 1)
    w.web.on("/hook", 429, None, {"Retry-After": "7"})
    assert send(w.client, "Busy", channel="hook").error.retry_after_seconds == 7
    w.web.reset()
    assert send(w.client, "Busy", channel="hook").status == "ok"


def test_a_2xx_answer_is_enough_whatever_its_body(w):
    w.web.on("/hook", 200, bytes(5_000_000), {"Content-Encoding": "br"})
    assert send(w.client, "Taken", channel="hook").status == "ok"


def test_a_notice_that_waits_does_not_follow_its_channel_to_another_tenant(w):
    w.web.on("/approvers", 503, None, {"Retry-After": "4"})
    held = w.client.call("refund", {"card": "moved"})
    eventually(lambda: w.web.asked)
    settings = json.loads(w.files["callwarden.yaml"])
    settings["channels"]["approvers"] |= {"tenants": ["globex"], "webhook": f"{w.web.url}/globex"}
    try:
        w.service.edit({"callwarden.yaml": json.dumps(settings)})
        [record] = eventually(lambda: w.service.audit(kind="notice", call_id=held.call_id))
        assert (record["status"], {each.path for each in w.web.asked}) == ("failed", {"/approvers"})
    finally:
        w.service.client("acme", "boss", ["approver"]).reject(held.call_id)
        w.service.edit({"callwarden.yaml": w.files["callwarden.yaml"]})


def test_tries_are_audited_even_if_the_service_stops_between_them(w, start):
    w.web.on("/approvers", 503, None, {"Retry-After": "60"})
    service = start(w.files, w.env)
    service.client().call("refund", {"card": "4111"})
    eventually(lambda: "did not reach" in service.log)
    service.process.terminate()
    service.process.wait()
    [record] = service.audit(kind="notice")
    assert (record["status"], [each["status"] for each in record["details"]["egress"]]) == ("failed", [503])


def test_approvers_are_told_once_even_across_an_outage_and_a_restart(w, start):
    w.web.on("/approvers", 503, None)
    service = start(w.files, w.env)
    held = service.client().call("refund", {"card": "4111-secret"})
    service.client("globex").call("refund", {"card": "of another tenant"})
    eventually(lambda: len(w.web.asked) >= 2)
    service.process.kill()
    service.process.wait()
    before = w.web.asked[0]
    w.web.reset()

    service = start(env=w.env)
    [record] = eventually(lambda: service.audit(kind="notice"))
    assert (record["call_id"], record["status"]) == (held.call_id, "ok")
    service.process.terminate()
    service.process.wait()
    later = start(env=w.env).client().call("refund", {"card": "later"})
    eventually(lambda: len(w.web.asked) >= 2)
    assert [verified(each)["data"]["call_id"] for each in w.web.asked] == [held.call_id, later.call_id]
    assert w.web.asked[0].headers["webhook-id"] == before.headers["webhook-id"]
    assert (
        f"https://callwarden.example/console/approvals/{held.call_id}"
        in verified(w.web.asked[0])["data"]["text"]
    )
    assert b"4111" not in w.web.asked[0].body
