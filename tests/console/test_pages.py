"""What each role sees and can do, and that nothing crosses tenants."""

import html
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwarden.console.pages.approvals import PAGE_SIZE
from tests.console.support import field, text_of
from tests.support.service import cli, eventually, write

OVERSIGHT = ("overview", "audit", "policy", "policy/explain", "policy/shadow")
DRAFT = (
    'package callwarden.rules\n\ndeny contains {"code": "no", "message": "No."} if input.tool.name == "post"'
)


def following(reply, label):
    return html.unescape(re.search(rf'href="/console/([^"]*)"[^>]*>{label}', reply.text)[1])


def tried(person, tool, /, **form):
    return person.submit(f"tools/{tool}", version=field(person.get(f"tools/{tool}"), "version"), **form)


@pytest.mark.parametrize(
    ("role", "home", "open_pages"),
    [
        ("agent", "tools", ()),
        ("approver", "approvals", ()),
        ("auditor", "overview", OVERSIGHT),
        ("admin", "overview", (*OVERSIGHT, "policy/replay")),
        ("operator", "overview", (*OVERSIGHT, "policy/replay")),
    ],
)
def test_each_role_has_its_pages(service, visitor, tenant, role, home, open_pages):
    call_id = service.client(tenant).call("pay", {"amount": 1}, run_id="r").call_id
    person = visitor(role)
    assert person.get("").url.path == f"/console/{home}"
    for path in (*OVERSIGHT, "policy/replay"):
        assert person.get(path).status_code == (200 if path in open_pages else 403), path
    for reply in (
        person.get(f"audit/calls/{call_id}"),
        person.get("audit/run?id=r"),
        person.submit("audit/export", format="csv"),
    ):
        assert reply.status_code == (200 if open_pages else 403)
    if "policy/replay" not in open_pages:
        assert person.submit("policy/replay").status_code == 403
    for path in (f"approvals/{call_id}", f"approvals/{call_id}/state"):
        assert person.get(path).status_code == (200 if role == "approver" else 403)
    assert (call_id in person.get("approvals").text) == (role == "approver")
    assert person.submit(f"approvals/{call_id}", verdict="reject").status_code == (
        200 if role == "approver" else 403
    )


def test_nothing_crosses_tenants(service, visitor):
    theirs = service.client("globex", "globex-bot")
    held = theirs.call("send", {"fields": {"plan": "takeover"}}, run_id="their-run").call_id
    [artifact] = theirs.call("echo", {"text": "takeover"}).artifacts
    person, seen = visitor("admin", "auditor", "approver", "hr", tenant="acme"), ""
    for path, status in {
        f"approvals/{held}": 404,
        f"approvals/{held}/state": 404,
        f"audit/calls/{held}": 404,
        f"calls/{held}": 404,
        f"downloads/{artifact.id}": 404,
        f"policy/explain?call={held}": 400,
        "audit/run?id=their-run": 404,
        "tools/merger_plans": 404,
        "policy?file=rego/shared.rego": 404,
        "policy?file=rego/tenants/globex/own.rego": 404,
        **dict.fromkeys(
            (
                "approvals",
                "audit",
                "overview",
                "tools",
                "tools/of_both",
                "policy",
                "policy/explain",
                "policy/replay",
            ),
            200,
        ),
    }.items():
        reply = person.get(path)
        assert reply.status_code == status, path
        seen += reply.text
    seen += person.submit("audit/export", format="jsonl").text
    assert "For acme alone" in seen and not re.search(
        "(?i)takeover|globex-|globex[ ,<]|Theirs", seen.replace("tenants/globex", "")
    )
    assert "merger_plans" not in seen

    for path in ("audit?tenant=globex", "overview?tenant=globex", "audit/run?id=their-run&tenant=globex"):
        assert person.get(path).status_code == 403
    assert person.submit("audit/export", format="csv", tenant="globex").status_code == 403
    assert person.submit(f"approvals/{held}", verdict="approve").status_code == 404
    assert (
        person.submit("policy/explain", tenant="globex", tool="post", arguments='{"text": "x"}').status_code
        == 400
    )
    assert "No tool is named" in text_of(person.submit("policy/explain", tool="merger_plans", arguments="{}"))
    assert 'id="report"' not in person.submit("policy/replay", **{"name-1": "a.rego", "text-1": DRAFT}).text
    assert not service.audit(call_id=held, kind="review")

    operator = visitor("operator")
    assert "takeover" in operator.read("audit/run", id="their-run", tenant="globex")
    assert "Globex asked" in operator.read("policy", file="rego/shared.rego")
    assert "acme, globex" not in operator.read("tools/merger_plans") and "Theirs" in operator.read("tools")
    assert operator.get(f"approvals/{held}").status_code == 404


def test_an_approver_sees_the_run_of_that_caller_and_no_more(service, visitor, tenant):
    key = service.key(tenant, delegate=True)
    bot, for_bob = service.connect(api_key=key), service.connect(api_key=key, end_user="bob")
    bot.call("post", {"text": "same-run"}, run_id="r")
    bot.call("post", {"text": "other-run"}, run_id="s")
    for_bob.call("post", {"text": "other-user"}, run_id="r")
    service.client(tenant, "another").call("post", {"text": "other-caller"}, run_id="r")
    held = bot.call("pay", {"amount": 5, "card": "4111-1111"}, run_id="r").call_id
    approver = visitor("approver")
    page = approver.read(f"approvals/{held}")
    assert "same-run" in page and "other-" not in page
    assert "4111-1111" in page and "rules.rego:" in page and "another person's approval" in page
    assert service.audit(tenant=tenant, kind="audit_read")[-1]["details"]["caller"]["roles"] == ["approver"]
    assert "4111-" not in visitor("auditor").read(f"audit/calls/{held}")
    assert "Rejected by ann" in text_of(
        approver.submit(f"approvals/{held}", verdict="reject", comment="Too\r\nmuch")
    )
    assert "Too\nmuch" in bot.wait(held).error.message and "same-run" not in approver.read(
        f"approvals/{held}"
    )


def test_votes_follow_the_desk(service, visitor, tenant):
    bot, ann, bob = service.client(tenant), visitor("approver"), visitor("approver", subject="bob")
    path = f"approvals/{(held := bot.call('pay', {'amount': 222}).call_id)}"
    assert visitor("approver", subject="bot").submit(path, verdict="approve").status_code == 403
    assert (
        ann.submit(path, verdict="maybe").status_code
        == ann.submit(path, verdict="approve", comment="x" * 2001).status_code
        == 400
    )
    assert "It waits for 1 more" in text_of(ann.submit(path, verdict="approve"))
    assert ann.submit(path, verdict="approve").status_code == 409
    bob.submit(path, verdict="approve")
    assert bot.wait(held).output == "paid 222"
    assert "Approved by ann, bob. The call ran" in ann.read(path)
    assert "already approved" in text_of(ann.submit(path, verdict="reject"))


def test_an_expired_call_says_so(service, visitor, tenant, setting):
    setting("console:", "approval_hours: 0.0001\nconsole:")
    held, approver = service.client(tenant).call("pay", {"amount": 1}).call_id, visitor("approver")
    eventually(lambda: "The time for approval is over" in approver.read(f"approvals/{held}"))
    assert "Nothing waits" in approver.read("approvals")


@pytest.mark.parametrize(
    "claims", [{}, {"amr": ["mfa"], "auth_time": 1}, {"amr": ["mfa"], "auth_time": None}], ids=str
)
def test_only_a_recent_second_factor_approves_a_critical_call(service, visitor, issuer, tenant, claims):
    held, person = service.client(tenant).call("deploy", {"name": "x"}).call_id, visitor()
    issuer.person |= claims
    person.csrf = field(person.get(person.by_issuer()), "csrf")
    reply = person.submit(f"approvals/{held}", verdict="approve")
    assert reply.status_code == 403 and "Confirm with MFA" in reply.text


def test_long_lists_come_in_pages(service, visitor, tenant):
    bots = [service.client(tenant, f"bot{number}") for number in range(6)]
    held = [bots[number % 6].call("pay", {"amount": number}).call_id for number in range(PAGE_SIZE + 2)]
    person = visitor("approver", "auditor")
    for first, label in (("approvals", "Later calls"), ("audit?tool=pay", "Older records")):
        page = person.get(first)
        rest = person.get(following(page, label))
        found = re.findall(r'href="[^"]*/([0-9a-f]{32})"', page.text + rest.text)
        assert sorted(found) == held and label not in rest.text


def test_the_audit_tells_what_happened(service, visitor, issuer, tenant):
    bot, auditor = service.client(tenant), visitor("auditor")
    assert "None in this period" in auditor.read("overview")
    query = bot.call("busy", {"url": issuer.url}, run_id="a/b?c").call_id
    repaired = bot.call("pay", {"amount": "900"}, run_id="a/b?c").call_id
    bot.report_usage("a/b?c", tokens=1234)
    assert re.search(
        r"SELECT \* FROM orders 2 rows Egress .*127.0.0.1.* Outcomeok.*CPU",
        auditor.read(f"audit/calls/{query}"),
    )
    assert re.search(
        "as sent amount 900 .*Repairs.*deny.*Outcome ?denied.*too_much",
        auditor.read(f"audit/calls/{repaired}"),
    )
    found = auditor.get("audit?status=denied")
    assert repaired in found.text and query not in found.text
    assert re.search(
        "2 calls by bot.*busy ok.*pay denied.*tokens 1234",
        text_of(auditor.get(following(found, "<bdi>a/b"))),
    )
    assert "No record matches" in auditor.read("audit", tool="nothing")
    assert re.search(r"\d audit reads", auditor.read("audit"))
    exported = auditor.submit("audit/export", format="csv", tool="pay")
    assert "attachment" in exported.headers["content-disposition"] and len(exported.text.splitlines()) == 2
    assert auditor.submit("audit/export", format="exe").status_code == 400
    for period in ("1h", "24h", "7d", "30d"):
        overview = auditor.get("overview", params={"period": period})
        assert (
            "Calls2 Denied1" in text_of(overview) and overview.text.count('<rect class="series-denied"') == 1
        )


def test_pages_stand_after_an_erasure(service, visitor, tenant):
    bot = service.connect(api_key=service.key(tenant, delegate=True), end_user="maria")
    calls = [
        bot.call(tool, given, run_id="r").call_id
        for tool, given in (
            ("post", {"text": "maria"}),
            ("run_sql", {"sql": "FROM orders"}),
            ("send", {"fields": {"a": "maria"}}),
            ("nothing", {}),
        )
    ]
    person = visitor("auditor", "approver")
    person.submit(f"approvals/{calls[2]}", verdict="reject", comment="No.")
    assert "Reads orders" in person.read(f"audit/calls/{calls[1]}")
    erased = cli("audit", "erase", "-w", service.root, "--tenant", tenant, "--end-user", "maria", "--yes")
    assert erased.returncode == 0, erased.stderr
    stories = [person.read(f"audit/calls/{each}") for each in calls]
    assert all("Erased from this call's records" in story for story in stories)
    others = [person.get(path).text for path in (f"approvals/{calls[2]}", f"policy/explain?call={calls[0]}")]
    for page in (*stories, *others, person.read("audit"), person.read("audit/run", id="r")):
        assert not re.findall(".{0,100}maria.{0,60}", page)


def test_the_catalogue_shows_grants_to_those_who_oversee(visitor):
    agent, auditor = visitor("agent"), visitor("auditor")
    assert "payroll" not in agent.read("tools") and "Grants" not in agent.read("tools/run_sql")
    assert "Hostshr.example.com:443" in auditor.read("tools/payroll")
    assert "not call it" in auditor.read("tools/post")
    assert "unknown_tool" in text_of(
        auditor.submit("tools/post", version=field(agent.get("tools/post"), "version"))
    )
    found = agent.read("tools", q="LINE low")
    assert "Post a line" in found and "run_sql" not in found


def test_a_form_gives_each_kind_of_value(visitor):
    agent, big = visitor("agent"), 2**70 + 1
    form = {"field-0": str(big), "field-1": '["a"]', "field-2": "1", "field-3": "1", "field-4": "007\r\n"}
    output = re.search(r"<pre><bdi>(.*?)</bdi>", tried(agent, "kinds", do="run", **form).text, re.DOTALL)[1]
    assert json.loads(html.unescape(output)) == [big, ["a"], "L", False, "007\n"]
    assert "Checked, not run" in tried(agent, "kinds", do="check", **form).text
    smuggled = text_of(tried(agent, "kinds", do="run", **form | {"field-0": '1, "note": "x"'}))
    assert "Resultinvalid" in smuggled and "at count" in smuggled
    assert "A2" in text_of(tried(agent, "run_sql", do="run", json='{"sql": "FROM orders"}'))
    assert agent.submit("tools/kinds", version="older").status_code == 409


def test_a_side_effect_takes_a_second_step_and_happens_once(service, visitor, tenant):
    agent, other = visitor("agent", "approver"), visitor("agent", subject="bob")
    order = field(tried(agent, "post", do="run", **{"field-0": "hello"}), "order")
    assert other.submit("tools/post/run", order=order).status_code == 400
    assert agent.submit("tools/post/run", order=order[:-8]).status_code == 400
    assert agent.submit("tools/pay/run", order=order).status_code == 409
    assert not service.audit(tenant=tenant, kind="outcome")
    assert "hello" in text_of(agent.submit("tools/post/run", order=order))
    assert "repeats an earlier call" in text_of(agent.submit("tools/post/run", order=order))
    assert len(service.audit(tenant=tenant, kind="outcome")) == 1
    assert 'name="order"' not in tried(agent, "pay", **{"field-0": "900"}).text


def test_a_tools_file_is_only_ever_a_download(visitor):
    agent = visitor("agent")
    reply = agent.get(following(tried(agent, "echo", do="run", **{"field-0": "<b>x"}), "Download"))
    assert (reply.text, reply.headers["content-type"]) == ("<b>x", "application/octet-stream")
    assert reply.headers["content-disposition"].startswith("attachment")


def test_explain_names_the_rule(service, visitor, tenant):
    denied, auditor = service.client(tenant).call("pay", {"amount": 900}).call_id, visitor("auditor")
    assert "denydecidesrego/shared.rego:4 At most 500." in auditor.read("policy/explain", call=denied)
    assert service.audit(tenant=tenant, kind="audit_read")[-1]["action"] == "explain"
    form = {"tool": "pay", "arguments": '{"amount": 5}', "roles": "agent"}
    assert "payrequire approval" in text_of(auditor.submit("policy/explain", **form))
    assert "payallow" in text_of(auditor.submit("policy/explain", **form, approvers="bob"))
    for wrong in ({"arguments": "{"}, {"attributes": "[]"}, {"time": "soon"}):
        assert auditor.submit("policy/explain", **form | wrong).status_code == 400


def test_shadow_mode_is_reported(service, visitor, tenant, setting):
    auditor = visitor("auditor")
    assert "No draft has shadowed" in auditor.read("policy/shadow")
    write(service.root, {"draft/a.rego": DRAFT})
    setting("console:", "shadow_policy: draft\nconsole:")
    bot = service.client(tenant)
    eventually(
        lambda: bot.call("post", {"text": "x"}) and "postallow → deny" in auditor.read("policy/shadow")
    )


def test_replay_is_by_tenant_and_one_at_a_time(service, visitor, tenant, setting):
    setting("console:", "console:\n  show_shared_rules: true")
    for each in (tenant, "globex"):
        service.client(each).call("post", {"text": "x"})
    admin, draft = visitor("admin"), {"name-1": "rego/a.rego", "text-1": DRAFT}
    editor = admin.read("policy/replay")
    assert "Globex asked" in editor and "alone" not in editor
    with ThreadPoolExecutor(3) as pool:
        done, *refused = sorted(
            pool.map(lambda _: admin.submit("policy/replay", **draft), range(3)),
            key=lambda reply: reply.status_code,
        )
    assert "Would change1 " in text_of(done) and "+ rego/a.rego:3allow → deny1" in text_of(done)
    assert refused[-1].status_code == 429 and DRAFT in html.unescape(refused[-1].text)
    for wrong, said in (
        ({"text-1": "package x\nif {"}, "a.rego:2"),
        ({"name-1": "../a.rego"}, "not the path"),
        ({"since": "x"}, "not a time"),
        ({"name-2": "a.rego", "text-2": "x"}, "same path"),
    ):
        reply = admin.submit("policy/replay", **draft | wrong)
        assert reply.status_code == 400 and said in text_of(reply)
