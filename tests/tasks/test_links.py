"""Notices of ended tasks, and the downloads that they link to."""

import json
import re
from urllib.parse import unquote, urlsplit

import httpx
import pytest

from tests.support.service import eventually


@pytest.fixture
def browser(service):
    with httpx.Client(base_url=f"http://{service.http}", verify=False, trust_env=False) as client:
        yield client


def bearer(key, **more):
    return {"authorization": f"Bearer {key}", **more}


def notices(web, task):
    return [asked for asked in web.asked if asked.headers["webhook-id"] == task.id]


def test_an_export_sends_links_that_open_only_to_its_owner(service, client, key, web, browser):
    task = client.submit("export", {"name": "layoffs.csv", "text": "ann,bob"}, notify="team", run_id="linked")
    [asked] = eventually(lambda: notices(web, task))
    notice = json.loads(asked.body)
    [file] = notice["data"]["files"]
    assert (asked.path, notice["type"], notice["data"]["status"]) == ("/team", "task.ended", "ok")
    assert file["url"].startswith("http://callwarden.example/downloads/")
    assert file["url"] in notice["data"]["text"]
    assert not re.search(b"layoffs|bob", asked.body)

    output = browser.get(urlsplit(notice["data"]["output"]).path, headers=bearer(key))
    assert output.json() == client.get_task(task).result.output
    assert browser.get(urlsplit(file["url"]).path, headers=bearer(key)).text == "ann,bob"
    strangers = [service.key(subject="other", roles=("admin",)), service.key("globex")]
    for path in (urlsplit(file["url"]).path, output.url.path):
        assert browser.get(path).status_code == 401
        assert [browser.get(path, headers=bearer(each)).status_code for each in strangers] == [404, 404]
    assert eventually(lambda: service.audit(kind="notice", run_id="linked"))[0]["status"] == "ok"
    assert client.report_usage("linked").calls == 2


def test_a_failure_is_told_without_links(client, web):
    task = client.submit("fail", notify="team")
    data = json.loads(eventually(lambda: notices(web, task))[0].body)["data"]
    assert (data["status"], data["files"], data["output"]) == ("failed", [], None)


@pytest.mark.parametrize(
    ("subject", "channel", "code"),
    [
        ("bot", "theirs", "unknown_channel"),
        ("bot", "auditors", "unknown_channel"),
        ("muted", "team", "policy_denied"),
        ("watched", "team", "notice_needs_approval"),
    ],
)
def test_a_notice_needs_what_send_notification_needs(service, subject, channel, code):
    task = service.client(subject=subject).submit("export", notify=channel)
    assert (task.id, task.result.error.code) == ("", code)


def test_policy_judges_the_very_text(service, web):
    client = service.client(subject="linkless")
    task = client.submit("export", notify="team", run_id="linkless")
    assert eventually(lambda: service.audit(kind="notice", run_id="linkless"))[0]["status"] == "denied"
    assert (client.get_task(task).status, notices(web, task)) == ("ok", [])


def test_a_page_is_served_as_a_file_that_no_browser_runs(client, key, browser):
    page = {"name": 'q"; ü\u202e.html', "text": "<script>1</script>", "media_type": "text/html"}
    reply = browser.get(f"/downloads/{client.call('export', page).artifacts[0].id}", headers=bearer(key))
    assert reply.headers["content-type"] == "application/octet-stream"
    assert "sandbox" in reply.headers["content-security-policy"]
    disposition = unquote(reply.headers["content-disposition"])
    assert disposition == 'attachment; filename="q_____.html"; filename*=UTF-8\'\'q"; ü_.html'


def test_an_end_users_file_needs_their_name(service, browser):
    key = service.key(subject="portal", delegate=True)
    path = f"/downloads/{service.connect(api_key=key, end_user='uma').call('export').artifacts[0].id}"
    statuses = [
        browser.get(path, headers=bearer(key, **{"callwarden-end-user": name})).status_code
        for name in ("uma", "vic", "")
    ]
    assert statuses == [200, 404, 404]


def test_a_browser_signs_in_and_gets_the_file(service, client, key, browser):
    path = f"/downloads/{client.call('export').artifacts[0].id}"
    browser.follow_redirects, browser.headers["accept"] = True, "text/html"

    def open_as(who):
        browser.cookies.clear()
        form = browser.get(path)
        assert form.url.path == "/console/sign-in"
        fields = dict(re.findall(r'name="(csrf|next)" value="([^"]*)"', form.text))
        return browser.post(
            form.url.path, data=fields | {"key": who}, headers={"origin": f"http://{service.http}"}
        )

    assert open_as(service.key(subject="other")).status_code == 404
    reply = open_as(key)
    assert (reply.text, reply.headers["content-disposition"][:10]) == ("a,b", "attachment")


def test_a_plan_that_is_itself_held_sends_its_notice(service, client, approver, web):
    held = "tools: [{name: guarded, description: Held., risk: high, plan: {steps: [{id: a, value: 1}]}}]"
    service.edit({"tools/guarded.yaml": held})
    assert client.submit("guarded", notify="theirs").status == "invalid"
    task = client.submit("guarded", notify="team")
    held_call = next(each.call_id for each in client.watch_task(task) if each.status == "pending_approval")
    assert approver.approve(held_call).status == "ok"
    assert json.loads(eventually(lambda: notices(web, task))[0].body)["data"]["status"] == "ok"
    service.edit({"tools/guarded.yaml": None})
