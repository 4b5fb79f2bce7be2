import asyncio
from types import SimpleNamespace

import pytest

from callwarden import programs
from tests.support.service import serving
from tests.workbench.shop import FILES, SECRET


@pytest.fixture(scope="session")
def opa():
    return asyncio.run(programs.opa())


@pytest.fixture(scope="session")
def past(tmp_path_factory):
    """A workspace whose service has stopped, and the ids of the calls that it served under two revisions."""
    with serving(tmp_path_factory.mktemp("past"), FILES) as service:
        acme, globex = service.client(), service.client("globex")
        calls = {
            "small": acme.call("pay", {"amount": 50}),
            "medium": acme.call("pay", {"amount": 300}),
            "large": acme.call("pay", {"amount": 900}),
            "theirs": globex.call("pay", {"amount": 301, "note": "globex-canary"}),
            "invalid": acme.call("pay", {"amount": "much"}),
            "login": acme.call("login", {"user": "ann", "password": SECRET}),
            "hidden": service.client(roles=["agent", "intern"]).call("pay"),
            "held": acme.call("wire", {"amount": 5}),
            "report": acme.call("report"),
        }
        service.client(subject="boss", roles=["approver"]).approve(calls["held"].call_id)
        assert acme.wait(calls["held"].call_id).status == "ok"
        first = service.health()["policy_revision"]
        service.edit({"rego/rules.rego": FILES["rego/rules.rego"].replace("rules\n", "rules\n\n\n", 1)})
        calls["later"] = acme.call("pay", {"amount": 901})
        assert [calls[name].status for name in ("login", "report", "later")] == ["ok", "ok", "denied"]
    ids = {name: result.call_id for name, result in calls.items()}
    return SimpleNamespace(root=service.root, state=service.state, ids=ids, first=first)
