"""A real Prometheus scrapes a real service, and evaluates the alert rules and the dashboard."""

import json
import re
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest
import yaml

from callwarden import CallwardenError
from tests.deploy.image import DEPLOY
from tests.support.service import eventually, serving

MONITORING = DEPLOY / "monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
TOOLS = '''
    import os, urllib.request
    from callwarden_sandbox import tool

    @tool(risk="read")
    def double(number: int) -> int:
        """Doubles."""
        return 2 * number

    @tool(risk="high")
    def pay() -> None:
        """Waits for approval."""

    @tool(risk="low")
    def die() -> None:
        """Ends without an answer."""
        os._exit(1)

    @tool(risk="read", egress=["granted.test"])
    def stray() -> None:
        """Asks the proxy for a host that it was not granted."""
        urllib.request.urlopen("http://other.test/")
'''


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Gives Prometheus's API, once it has seen one of each event."""
    folder = tmp_path_factory.mktemp("monitoring")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def ask(path, **query):
        try:
            with urllib.request.urlopen(
                f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
            ) as reply:
                return json.load(reply)["data"]
        except urllib.error.URLError as error:
            if getattr(error, "code", 503) != 503:  # Until it has started.
                raise

    with serving(folder / "workspace", {"tools/all.py": TOOLS}) as service:
        client = service.client()
        assert client.call("double", {"number": "2"}).output == 4
        assert client.call("die").status == "unknown"
        assert client.call("stray").status == "failed"
        service.client("acme", "boss", ["approver"]).reject(client.call("pay").call_id, "No.")
        with pytest.raises(CallwardenError):
            service.connect(api_key="wrong").call("double")

        settings = (MONITORING / "prometheus.yml").read_text()
        (folder / "prometheus.yml").write_text(
            settings.replace("callwarden:8080", service.http).replace("15s", "1s")
        )
        (folder / "alerts.yml").symlink_to(MONITORING / "alerts.yml")
        with subprocess.Popen(["prometheus", f"--web.listen-address={address}"], cwd=folder) as prometheus:
            try:
                eventually(
                    lambda: (ask("query", query="rate(callwarden_tokens_total[1m])") or {}).get("result"), 60
                )
                yield ask
            finally:
                prometheus.terminate()


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_every_panel_has_data_and_a_legend(ask, panel):
    for target in panel["targets"]:
        found = ask("query", query=target["expr"].replace("$__rate_interval", "1m"))["result"]
        assert found
        assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= found[0]["metric"].keys()


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_every_rule_names_metrics_and_labels_that_exist(ask, rule):
    named = re.findall(r"\b(up|callwarden_\w+)(?:{(\w+))?", rule["expr"])
    assert named
    for metric, label in named:
        assert ask("query", query=f'{metric}{{{label or "job"}!=""}}')["result"], metric


def test_the_alerts_of_what_happened_fire_and_no_others(ask):
    def firing():
        return {each["labels"]["alertname"] for each in ask("alerts")["alerts"] if each["state"] == "firing"}

    eventually(lambda: firing() == {"CallwardenOutcomeUnknown", "CallwardenEgressDenied"})
    [group] = ask("rules")["groups"]
    assert [rule["health"] for rule in group["rules"]] == ["ok"] * len(RULES)
