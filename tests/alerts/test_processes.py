"""Several services on one state, and outages."""

import contextlib
import time
from collections import Counter
from datetime import datetime, timedelta

import pytest

from callwarden.alerts import rows
from callwarden.audit.journal import Journal
from callwarden.store.store import Store
from callwarden.store.tables import now
from tests.alerts.conftest import SELDOM, World, checks, create, is_checked_again, reaches
from tests.support.service import eventually, serving


@pytest.fixture
def shared(place_state, world, tmp_path):
    place_state(tmp_path / "workspace")
    return World(tmp_path / "workspace", world.hook, world.issuer)


def test_two_services_fire_once_and_either_goes_on_alone(shared):
    with serving(shared.root) as first, serving(shared.root) as second:
        key = first.key("acme", "boss", ("admin",))
        clients = [each.connect(api_key=key) for each in (first, second)]
        shared.set_takings(10)
        # Each hears of the alert at once, so they race for all of its times.
        alert, _ = (create(client, name="Raced", schedule="*/2 * * * * *") for client in clients)
        reaches(clients[1], alert, "breached")
        is_checked_again(first)
        assert len(shared.told(alert)) == 1
        fired = [datetime.fromisoformat(each["time"]) for each in first.audit(kind="task", status="queued")]
        assert len(fired) >= 4
        assert set(Counter(each.timestamp() // 2 for each in fired).values()) == {1}

        first.process.kill()
        first.process.wait()
        is_checked_again(second)
        assert len(shared.told(alert)) == 1


def test_times_that_were_missed_fire_once(world):
    with serving(world.root) as service:
        key = service.key("acme", "boss", ("admin",))
        alert = create(service.connect(api_key=key), schedule=SELDOM)
    with contextlib.closing(Store(service.state, "cli")) as store, (journal := Journal(store)).transaction():
        rows.change(journal.connection, alert["id"], next_at=now(-timedelta(days=20 * 365)))
    with serving(world.root) as service:
        assert reaches(service.connect(api_key=key), alert, "ok")["next_at"] == alert["next_at"]
        eventually(lambda: checks(service))
        time.sleep(1)
        assert checks(service) == 1
