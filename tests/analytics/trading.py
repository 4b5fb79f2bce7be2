"""Fixtures: one service on the trading company, in DuckDB and in PostgreSQL."""

import duckdb
import pytest

from tests.analytics import trade
from tests.support.postgres import postgres_server
from tests.support.service import serving, write

RULES = """
package callwarden.rules

has(role) if role in input.caller.roles

row_filters contains {"source": s, "table": "customers", "column": "region", "value": "North"} if {
    has("north")
    some s in ["duck", "pg"]
}

masks contains {"source": s, "table": "*", "column": "card", "mask": "last4"} if {
    has("masked")
    some s in ["duck", "pg"]
}

masks contains {"source": s, "table": "products", "column": "cost", "mask": "deny"} if {
    has("masked")
    some s in ["duck", "pg"]
}

masks contains {"source": s, "table": "*", "column": "customer_id", "mask": "null"} if {
    has("keyless")
    some s in ["duck", "pg"]
}

deny contains "Refunds are for finance." if {
    has("no_refunds")
    "refunds" in input.query.tables
}

deny contains "Not that region." if {
    has("no_east")
    some condition in input.arguments.filters
    "east_china" in condition.values
}

require_approval contains "Costs need approval." if {
    has("careful")
    "products.cost" in input.query.columns
}

limits contains {"rows": 20} if has("few_rows")
"""


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    root = write(tmp_path_factory.mktemp("trade") / "workspace", {})
    with duckdb.connect(root / "trade.duckdb") as connection:
        connection.execute(trade.script())
    with postgres_server() as server:
        files = {
            "callwarden.yaml": f"""
                sources:
                  duck: {{path: trade.duckdb, tenant_column: tenant}}
                  pg: {{postgres: "{server.create_database("trade", trade.script())}", tenant_column: tenant}}
            """,
            "models/trade.json": trade.document(trade.model("duck"), trade.model("pg")),
            "rego/rules.rego": RULES,
        }
        with serving(root, files) as service:
            assert service.health()["problems"] == []
            yield service


@pytest.fixture(scope="module", params=["duck", "pg"])
def ask(request, company):
    """Calls a tool on one engine's model. It gives the output, or with `refused` the error."""
    clients = {}

    def call(tool, *, tenant="acme", role="agent", refused=None, **arguments):
        if (tenant, role) not in clients:
            clients[tenant, role] = company.client(tenant, role, sorted({"agent", role}))
        result = clients[tenant, role].call(tool, {"model": request.param, **arguments})
        assert result.status == (refused or "ok"), (result, company.log[-1500:])
        return result.error if refused else result.output

    call.model = request.param
    return call
