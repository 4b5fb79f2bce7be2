"""What happens at an alert's times."""

import io
import re
import time
import urllib.error
import urllib.request

import pytest
from pypdf import PdfReader

from tests.alerts.conftest import RULES, checks, create, is_checked_again, listed, reaches, rule
from tests.support.service import cli, eventually
from tests.support.sites import HANG_UP


def subjects(world, alert):
    return [each["subject"].partition(":")[0] for each in world.told(alert)]


def test_a_breach_is_told_once_and_again_only_after_a_recovery(service, world, admin):
    alert = create(admin, name="Low sales", filters=[{"dimension": "shop", "values": ["north"]}])
    reaches(admin, alert, "ok")
    world.set_takings(40)
    reaches(admin, alert, "breached")
    is_checked_again(service)
    [told] = world.told(alert)
    assert told["subject"] == "Alert: Low sales"
    assert re.match(r"Sales: 40 EUR for \S+ to \S+ \(UTC\)\.\nWhere takings.shop in North", told["text"])
    assert "below 50 EUR" in told["text"]

    world.set_takings(50)
    reaches(admin, alert, "ok")
    world.set_takings(10)
    reaches(admin, alert, "breached")
    assert subjects(world, alert) == ["Alert", "Alert"]

    assert admin.call("delete_alert", {"id": alert["id"]}).status == "ok"
    time.sleep(1)
    before = checks(service)
    time.sleep(2)
    assert checks(service) == before


def test_a_change_from_the_previous_period(world, admin):
    world.set_takings(80)
    fall = create(admin, condition="falls_by_percent", threshold=20)
    rise = create(admin, condition="rises_by", threshold=20)
    reaches(admin, fall, "breached")
    reaches(admin, rise, "ok")
    [told] = world.told(fall)
    assert "a change of -20 EUR (-20%)" in told["text"]
    assert not world.told(rise)


def test_a_failed_check_is_told_once_and_is_no_recovery(service, world, admin):
    world.set_takings(10)
    alert = create(admin, metric="average")
    reaches(admin, alert, "breached")
    world.set_takings(None)
    assert reaches(admin, alert, "failing")["code"] == "no_value"
    is_checked_again(service)
    world.set_takings(10)
    reaches(admin, alert, "breached")
    assert subjects(world, alert) == ["Alert", "Alert failing"]


def test_a_notice_that_was_refused_is_sent_by_a_later_check(world, admin):
    world.hook.on("/team", 400, {})
    world.set_takings(10)
    alert = create(admin)
    assert "notified_at" not in reaches(admin, alert, "failing")
    world.hook.answers.clear()
    assert "notified_at" in reaches(admin, alert, "breached")


def test_a_notice_that_may_have_arrived_is_not_sent_again(service, world, admin):
    world.hook.on("/team", lambda _: HANG_UP)
    world.set_takings(10)
    alert = create(admin)
    reaches(admin, alert, "breached")
    is_checked_again(service)
    assert len(world.told(alert)) == 1


def test_a_revoked_key_stops_it_until_it_is_made_again(service, world):
    key, asked = service.key("acme", "rotating", ("admin",)), rule(name="Private words")
    alert = service.connect(api_key=key).call("create_alert", asked).output
    renewed = service.client("acme", "rotating", ("admin",))
    assert cli("keys", "revoke", key, "-w", service.root).returncode == 0
    world.set_takings(10)
    stopped = reaches(renewed, alert, "stopped")
    assert (stopped["code"], stopped.get("next_at")) == ("credential_revoked", None)
    [told] = eventually(lambda: world.told(alert))
    assert told["subject"] == "An alert has stopped"
    assert "Private" not in str(told)
    assert service.audit(kind="alert", status="stopped")

    assert renewed.call("create_alert", asked).output["id"] == alert["id"]
    reaches(renewed, alert, "breached")


@pytest.mark.parametrize(
    ("lost", "code"),
    [
        ('deny contains "No." if "takings" in input.query.tables', "policy_denied"),
        ('hide contains "No." if input.tool.name == "create_alert"', "not_permitted"),
    ],
)
def test_a_lost_right_pauses_it(service, world, admin, lost, code):
    alert = create(admin)
    service.edit({"rego/own.rego": f"{RULES}\n{lost}\n"})
    assert reaches(admin, alert, "denied")["code"] == code
    world.set_takings(10)
    first = listed(admin, alert)["checked_at"]
    eventually(lambda: time.sleep(0.3) or listed(admin, alert)["checked_at"] > first)
    assert subjects(world, alert) == ["An alert is paused"]
    service.edit({"rego/own.rego": RULES})
    reaches(admin, alert, "breached")


def test_it_reads_under_the_row_filters_of_the_day(service, world, admin):
    alert = create(admin)
    reaches(admin, alert, "ok")
    narrowed = (
        'row_filters contains {"source": "tills", "table": "takings", "column": "shop", "value": "South"}'
    )
    service.edit({"rego/own.rego": f"{RULES}\n{narrowed}\n"})
    reaches(admin, alert, "breached")
    assert "Sales: 0 EUR" in world.told(alert)[0]["text"]


def test_a_token_makes_alerts_only_where_allowed_and_for_a_time(service, world):
    person = service.connect(api_key=world.issuer.token(sub="pat", roles=["admin"]))
    assert person.call("create_alert", rule()).error.code == "alert_needs_key"
    service.edit({"callwarden.yaml": world.settings(token_days=7)})
    alert = create(person)
    assert reaches(person, alert, "ok")["ends_at"] > alert["next_at"]
    service.edit({"callwarden.yaml": world.settings(token_days=1e-6)})
    assert reaches(person, alert, "stopped")["code"] == "token_too_old"


def test_a_report_is_sent_each_time_as_a_link_for_its_subscriber(service, world):
    key = service.key("acme", "reader", ("admin",))
    report = {"condition": None, "threshold": None, "report": "pdf", "dimensions": ["shop"]}
    alert = create(service.connect(api_key=key), name="Weekly takings", **report)
    first, second, *_ = eventually(lambda: len(told := world.told(alert)) > 1 and told, 90)
    assert first["subject"] == second["subject"] == "Report: Weekly takings"
    path = re.search(r"https://callwarden.example(/downloads/\S+)", first["text"])[1]

    def fetch(credential):
        asked = urllib.request.Request(f"http://{service.http}{path}")
        asked.add_header("Authorization", f"Bearer {credential}")
        with urllib.request.urlopen(asked) as reply:
            return reply.read()

    text = PdfReader(io.BytesIO(fetch(key))).pages[0].extract_text()
    assert all(words in text for words in ("Weekly takings", "North", "100"))
    with pytest.raises(urllib.error.HTTPError, match="404") as refused:
        fetch(service.key("acme", "other", ("admin",)))
    refused.value.close()
