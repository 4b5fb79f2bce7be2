"""A PostgreSQL table can gain a repeated key at any moment, and no row may then count twice."""

import pytest

from tests.support.postgres import postgres_server
from tests.support.service import serving

PARENTS = {
    "plain": "CREATE TABLE {0} (id INT, name TEXT)",
    "partial": "CREATE TABLE {0} (id INT, name TEXT); CREATE UNIQUE INDEX ON {0} (id) WHERE name = 'A'",
    "wider": "CREATE TABLE {0} (id INT, name TEXT, UNIQUE (id, name))",
    "inherited": "CREATE TABLE {0} (id INT PRIMARY KEY, name TEXT); CREATE TABLE heir () INHERITS ({0})",
    "dropped": "CREATE TABLE {0} (id INT CONSTRAINT single UNIQUE, name TEXT)",
    "keyed": "CREATE TABLE {0} (id INT PRIMARY KEY, name TEXT)",
    "spare": "CREATE TABLE {0} (id INT, name TEXT)",
}
CHANGES = {
    "inherited": "INSERT INTO heir VALUES (1, 'B')",
    "dropped": "ALTER TABLE dropped DROP CONSTRAINT single; INSERT INTO dropped VALUES (1, 'B')",
}
DATASETS = ", ".join(
    f"{{name: {name}, source: {name}, fields: [{{name: name, expression: name}}]}}" for name in PARENTS
)
JOINS = ", ".join(
    f"{{name: to_{name}, from: sales, to: {name}, from_columns: [owner], to_columns: [id]}}"
    for name in PARENTS
)
MODEL = f"""
version: "0.2.0"
semantic_model:
  - name: shop
    datasets: [{{name: sales, source: sales}}, {DATASETS}]
    relationships: [{JOINS}]
    metrics: [{{name: total, expression: SUM(sales.amount)}}, {{name: kinds, expression: COUNT(DISTINCT sales.amount)}}]
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    script = "CREATE TABLE sales AS SELECT 1 AS owner, 10 AS amount;" + "".join(
        f"{sql.format(name)}; INSERT INTO {name} VALUES (1, 'A');" for name, sql in PARENTS.items()
    )
    with postgres_server() as server:
        source = f'{{postgres: "{server.create_database("shop", script)}", shared: true}}'
        files = {"callwarden.yaml": f"sources: {{shop: {source}}}", "models/shop.yaml": MODEL}
        with serving(tmp_path_factory.mktemp("keys") / "workspace", files) as service:
            assert service.health()["problems"] == []
            yield server, service


@pytest.mark.parametrize("parent", [name for name in PARENTS if name not in ("keyed", "spare")])
def test_a_key_that_has_just_begun_to_repeat_is_refused(shop, parent):
    server, service = shop
    client, split = service.client(), {"dimensions": [f"{parent}.name"]}
    assert client.call("aggregate_metric", {"metrics": ["total"], **split}).output["rows"] == [["A", "10"]]
    server.execute("shop", CHANGES.get(parent, f"INSERT INTO {parent} VALUES (1, 'B')"))
    for tool, arguments in (
        ("aggregate_metric", {"metrics": ["total"], "limit": 5, **split}),
        ("aggregate_metric", {"metrics": ["total", "kinds"], **split}),
        ("query_dataset", {"dataset": "sales", "fields": split["dimensions"]}),
    ):
        result = client.call(tool, arguments)
        assert result.error and result.error.code == "key_not_unique", result


@pytest.mark.parametrize(("parent", "checks"), [("keyed", False), ("spare", True)])
def test_only_a_key_without_a_constraint_is_checked_in_every_query(shop, parent, checks):
    _, service = shop
    result = service.client().call(
        "aggregate_metric", {"metrics": ["total"], "dimensions": [f"{parent}.name"]}
    )
    assert result.output["rows"] == [["A", "10"]]
    assert ("HAVING COUNT(*) > 1" in str(service.audit(call_id=result.call_id))) == checks
