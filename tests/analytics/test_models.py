"""Loading models: what is refused, who sees which, reloading, and drafting."""

import json

import duckdb
import pytest

from callwarden.bi.building import models_in
from callwarden.bi.folder import ModelFolder, read_models
from callwarden.lint import duplicates, schemas, wording
from callwarden.lint.finding import RULES
from callwarden.workspace.example import write_example
from callwarden.workspace.layout import Workspace
from callwarden.workspace.settings import Settings
from callwarden_policy.errors import SetupError
from tests.analytics import trade
from tests.analytics.trade import computed, dimension, document, ours, relationship
from tests.support.service import cli, serving, write

SETTINGS = Settings.model_validate({"sources": {"duck": {"path": "a.duckdb", "shared": True}}})
QUERY_TOOLS = {"describe_model", "query_dataset", "aggregate_metric", "compare_periods", "rank_entities"}


def loaded(text):
    return models_in("models/m.yaml", text if isinstance(text, bytes) else text.encode(), SETTINGS)


def with_metric(sql):
    model = trade.model("duck")
    model["metrics"].append(computed("tried", sql))
    return document(model)


def test_every_layout_of_the_standard_gives_the_same_model():
    model = trade.model("duck")
    common = json.dumps({"callwarden": json.loads(model["custom_extensions"][0]["data"])})
    others = [{"vendor_name": "DBT", "data": "not ours"}, {"vendor_name": "COMMON", "data": common}]
    texts = [
        json.dumps({"version": "0.2.0.dev0", "semantic_model": model}),
        json.dumps({"version": "0.2.0", **model, "a_later_addition": 1}),
        document(model | {"custom_extensions": others}),
        b"\xef\xbb\xbf" + document(model).replace("\n", "\r\n").encode(),
    ]
    assert [loaded(text) for text in texts] == [loaded(document(model))] * len(texts)


@pytest.mark.parametrize(
    ("sql", "kind", "unit"),
    [
        ("SUM(orders.freight) - 2 * SUM(refunds.amount)", "sum", "unspecified"),
        ("COALESCE(SUM(orders.freight), 0) + revenue", "sum", "USD"),
        ("SUM(lines.quantity) / 100", "sum", "unspecified"),
        ("ROUND(CAST(revenue AS DOUBLE) / NULLIF(order_count, 0), 2)", "ratio", "USD"),
        ("SUM(refunds.amount) / revenue", "ratio", "ratio"),
        ("SUM(refunds.amount) / revenue * 100", "ratio", "unspecified"),
        ("AVG(freight)", "ratio", "USD"),
        ("revenue / buyers", "other", "USD"),
        ("revenue + 1", "other", "unspecified"),
        ("SUM(DISTINCT orders.freight)", "other", "USD"),
        ("PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY orders.freight)", "other", "unspecified"),
    ],
)
def test_a_metric_knows_whether_it_adds_up_and_its_unit(sql, kind, unit):
    metric = loaded(with_metric(sql))[0].metrics["tried"]
    assert (metric.kind, metric.unit) == (kind, unit)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (with_metric("orders.freight"), "inside an aggregate"),
        (with_metric("SUM(order.freight)"), "Did you mean 'orders'"),
        (with_metric("SUM(amount)"), "say which dataset"),
        (with_metric("COUNT(*)"), "whose rows"),
        (with_metric("tried + revenue"), "defined by itself"),
        (with_metric("SUM(refunds.amount * lines.quantity)"), "no one dataset"),
        (with_metric("MAX(SUM(orders.freight))"), "nested"),
        (with_metric("SUM(orders.freight) OVER ()"), "window"),
        (with_metric("SUM(orders.freight"), "not valid SQL"),
        (with_metric("SUM(orders.freight); DROP TABLE orders"), "one expression"),
        (with_metric("1").replace('"tried"', '"Revenue"'), "aggregate|twice"),
        (with_metric("revenue").replace("ANSI_SQL", "MDX"), "ANSI_SQL"),
        (with_metric("revenue").replace("0.1.1", "0.3"), "0.1 and 0.2"),
        (with_metric("revenue").replace("New_York", "NewYork"), "Did you mean 'America/New_York'"),
        (with_metric("revenue").replace("time_zone", "timezone"), "timezone is not a known key"),
        (with_metric("revenue").replace("relationships", "relationship"), "Did you mean 'relationships'"),
        (document(trade.model("other")), "no source"),
        ("", "required"),
        ("- a list", "dictionary"),
    ],
    ids=lambda given: given[-30:],
)
def test_a_bad_model_is_refused_with_its_place(text, said):
    with pytest.raises(SetupError, match=rf"^models/m.yaml:\d+: .*({said})"):
        loaded(text)


def test_the_tools_pass_the_lint(tmp_path):
    write_example(tmp_path)
    tools = read_models(tmp_path, Workspace(tmp_path).settings(), ModelFolder()).tools
    rules = (wording.remarks, schemas.remarks, schemas.provider_remarks)
    assert {tool.name for tool in tools} >= QUERY_TOOLS
    remarks = [(tool.name, each) for tool in tools for rule in rules for each in rule(tool.listing)]
    assert [each for name, each in remarks if name in QUERY_TOOLS or RULES[each.rule] != "note"] == []
    assert list(duplicates.remarks(tools)) == []


def sales(name, source, **more):
    fields = [dimension("day", "sold_on", is_time=True), computed("amount", **ours(unit="EUR"))]
    return {
        "name": name,
        **ours(source=source),
        "datasets": [{"name": "sales", "source": "sales", "fields": fields}],
        "metrics": [computed(f"{name}_total", "SUM(amount)")],
        **more,
    }


EDGES = """
CREATE TABLE events AS FROM (VALUES
  (TIMESTAMP '2025-03-31 15:59:59.9995', 1, 1, 1), (TIMESTAMP '2025-03-31 16:00:00', 10, 1, 2),
  (TIMESTAMP '2025-05-31 23:59:59.9995', 100, 2, 2)) AS t(moment, cents, here, there);
CREATE TABLE places AS FROM (VALUES (1, 'a'), (2, 'b')) AS t(id, name);
CREATE TABLE owners AS FROM (VALUES (1, 'x'), (1, 'y')) AS t(id, owner);
"""


def edges():
    times = [
        dimension("local", "moment", is_time=True),
        dimension("utc", "moment", is_time=True, **ours(stored_in="UTC")),
    ]
    return {
        "name": "edges",
        **ours(source="edges", time_zone="Asia/Shanghai"),
        "datasets": [
            {"name": "events", "source": "anything.main.events", "fields": times},
            {"name": "places", "source": "places", "fields": [dimension("place", "name")]},
            {
                "name": "targets",
                "source": "SELECT id, upper(name) AS name FROM places;",
                "fields": [dimension("target", "name")],
            },
            {"name": "owners", "source": "owners", "fields": [dimension("owner")]},
        ],
        "relationships": [
            relationship("events", "places", "here", "id"),
            relationship("events", "places", "there", "id"),
            relationship("events", "targets", "there", "id") | {"name": "aim"},
            relationship("events", "owners", "here", "id") | {"name": "owning"},
        ],
        "metrics": [computed("money", "SUM(events.cents) / 100")],
    }


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    root = write(tmp_path_factory.mktemp("models") / "workspace", {})
    with duckdb.connect(root / "edges.duckdb") as connection:
        connection.execute(EDGES)
    files = {
        "callwarden.yaml": """
            sources:
              a: {path: a/sales.csv, tenants: [acme]}
              g: {path: g/sales.csv, tenants: [globex]}
              edges: {path: edges.duckdb, tenants: [acme]}
        """,
        "a/sales.csv": "sold_on,amount\n2025-01-05,0.10\n2025-01-06,0.20\n",
        "g/sales.csv": "sold_on,amount\n2025-01-05,7\n",
        "models/a.yaml": document(sales("alpha", "a"), edges()),
        "models/more/g.yml": document(sales("gamma", "g")),
    }
    with serving(root, files) as service:
        assert service.health()["problems"] == []
        yield service


def test_a_tenant_sees_only_models_on_its_sources(service):
    acme, globex, other = (service.client(tenant) for tenant in ("acme", "globex", "initech"))
    assert [each["name"] for each in globex.call("describe_model").output["models"]] == ["gamma"]
    assert acme.call("aggregate_metric", {"metrics": ["alpha total"]}).output["rows"] == [["0.30"]]
    assert globex.call("aggregate_metric", {"metrics": ["gamma_total"]}).output["rows"] == [[7]]
    for arguments in ({"metrics": ["alpha_total"]}, {"metrics": ["alpha_total"], "model": "alpha"}):
        error = globex.call("aggregate_metric", arguments).error
        assert error.accepted in (["gamma_total"], ["gamma"])
    assert other.list_tools() == []
    assert other.call("describe_model").error.code == "unknown_tool"


@pytest.mark.parametrize(
    ("time", "rows"),
    [("local", [["2025-05-01", "1.00"]]), ("utc", [["2025-04-01", "0.10"]])],
)
def test_a_period_ends_exactly_in_the_models_zone(service, time, rows):
    arguments = {
        "metrics": ["money"],
        "period": "2025-04-01 to 2025-05-31",
        "grain": "month",
        "time_dimension": time,
    }
    assert service.client().call("aggregate_metric", arguments).output["rows"] == rows


def test_a_join_that_could_mislead_is_refused(service):
    def by(name):
        return service.client().call("aggregate_metric", {"metrics": ["money"], "dimensions": [name]})

    assert by("target").output["rows"] == [["A", "0.01"], ["B", "1.10"]]
    error = by("place").error
    assert (
        error.code == "ambiguous_join" and "events_here" in error.message and "events_there" in error.message
    )
    assert by("owner").error.code == "key_not_unique"
    checked = cli("model", "check", "-w", service.root)
    assert checked.returncode == 1
    assert [line for line in checked.stdout.splitlines() if "FAIL" in line] == [
        "FAIL  models/a.yaml: relationship owning: keys of owners repeat."
    ]


def test_edits_reload_and_a_broken_file_keeps_its_model(service):
    client = service.client("globex")

    def total():
        return client.call("aggregate_metric", {"metrics": ["gamma_total"]}).output["rows"]

    assert total() == [[7]]
    doubled = sales("gamma", "g", metrics=[computed("gamma_total", "SUM(2 * amount)")])
    service.edit({"models/more/g.yml": document(doubled)})
    assert total() == [[14]]
    [problem] = service.edit({"models/more/g.yml": "semantic_model: ["})["problems"]
    assert problem.startswith("models/more/g.yml:1") and total() == [[14]]
    own = "tools: [{name: rank_entities, risk: read, description: Ours., command: [echo, '1']}]"
    assert service.edit({"models/more/g.yml": None, "tools/own.yaml": own})["problems"] == []
    assert [(tool.name, tool.description) for tool in client.list_tools()] == [("rank_entities", "Ours.")]
    service.edit({"models/more/g.yml": document(sales("gamma", "g")), "tools/own.yaml": None})


def test_a_drafted_model_answers_questions(start, tmp_path):
    files = {
        "callwarden.yaml": "sources: {shop: {path: data, tenants: [acme]}}",
        "data/Customers.csv": "ID,Company Name,地区,Email\n1,Ann,华东,a@a.example\n2,Bo,华北,b@b.example\n",
        "data/order.csv": "OrderID,CustomerID,Date,Total,group\n"
        "1,1,2025-01-05,1.50,x\n2,1,2025-02-05,2.25,y\n3,2,2025-02-06,4,y\n",
    }
    root = write(tmp_path / "workspace", files)
    assert "relationships: 1" in cli("model", "init", "-w", root, "--currency", "CNY").stdout
    draft = (root / "models/shop.yaml").read_text()
    assert "Ann" not in draft and "name: email" not in draft
    assert "there already" in cli("model", "init", "-w", root).stderr
    arguments = {
        "metrics": ["order_total", "order_count"],
        "dimensions": ["地区", "group"],
        "period": "2025年2月",
    }
    output = start().client().call("aggregate_metric", arguments).output
    assert output["rows"] == [["华东", "y", "2.25", 1], ["华北", "y", "4.00", 1]]
    assert output["columns"][2]["unit"] == "CNY"
