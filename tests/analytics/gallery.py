"""A workspace with a small semantic model, and tools whose results can be drawn."""

import duckdb

from tests.analytics.trade import computed, dimension, document, ours
from tests.support.service import write

ORDERS = """
CREATE TABLE orders AS SELECT
    n AS id,
    DATE '2024-01-01' + (n % 731)::INTEGER AS day,
    ['East', 'North', 'South', 'West', 'Central'][1 + (n * n + n // 7) % 5] AS region,
    ['Online', 'Retail', 'Partner'][1 + n % 3] AS channel,
    ((100 + n * 37 % 900) * (1 + n % 731 / 900))::DECIMAL(12, 2) AS amount
FROM range(10000) AS numbers(n)
"""
TOOLS = """
tools:
  - {name: run_sql, description: Run one read-only query on the shop., risk: read, sql: {source: shop, free_form: true}}
  - name: payroll
    description: Pay of each team.
    risk: read
    labels: [confidential]
    sql: {source: shop, query: "SELECT * FROM salaries"}
"""
ECHO = '''
from typing import Annotated, Any

from callwarden_sandbox import tool

@tool(risk="read")
def echo(value: Any) -> Any:
    """Give back the value that was sent."""
    return value
'''


def workspace(root, files=None):
    fields = [dimension("day", is_time=True), dimension("region"), dimension("channel"), computed("id")]
    model = {
        "name": "shop",
        "datasets": [
            {
                "name": "orders",
                "source": "orders",
                "primary_key": ["id"],
                "fields": [*fields, computed("amount")],
            }
        ],
        "metrics": [computed("sales", "SUM(orders.amount)", **ours(unit="USD"))],
        **ours(source="shop"),
    }
    write(
        root,
        {
            "callwarden.yaml": "sources: {shop: {path: shop.duckdb, shared: true}}",
            "models/shop.json": document(model),
            "tools/shop.yaml": TOOLS,
            "tools/echo.py": ECHO,
            **(files or {}),
        },
    )
    with duckdb.connect(root / "shop.duckdb") as connection:
        connection.execute(ORDERS)
        connection.execute(
            "CREATE TABLE salaries AS FROM (VALUES ('Sales', 5), ('Legal', 7)) AS t(team, pay)"
        )
    return root


def content(client, result, suffix):
    [file] = [each for each in result.output["files"] if each["name"].endswith(suffix)]
    return b"".join(client.download(file["id"]))
