"""Tenancy, and Rego's row filters, masks and denials, on every way to the data and on both engines."""

import pytest

from tests.data.support import ask, make_duckdb, output, refusal, rows, sql_tool, table_names, workspace
from tests.support.service import serving

SCRIPT = """
CREATE TABLE customers (id INT, tenant TEXT, region TEXT, card TEXT, diagnosis TEXT, password_hash TEXT);
INSERT INTO customers VALUES
    (1, 'acme', 'eu', 'canary-1111', 'canary', 'canary'), (2, 'acme', 'us', 'canary-2222', 'canary', 'canary'),
    (3, 'globex', 'canary', 'canary-3333', 'canary', 'canary');
CREATE TABLE orders (id INT, customer INT);
INSERT INTO orders VALUES (10, 1), (20, 2), (30, 3);
CREATE TABLE countries AS SELECT 'fr' AS code;
CREATE TABLE unowned AS SELECT 'canary' AS note;
CREATE TABLE salaries AS SELECT 'acme' AS tenant, 5 AS amount;
CREATE VIEW cards AS SELECT id, card AS number FROM customers;
CREATE VIEW payroll AS SELECT sum(amount) AS total FROM salaries;
"""
TENANCY = {
    "tenant_column": "tenant",
    "shared_tables": ["countries"],
    "parents": {"orders": {"column": "customer", "parent": "customers", "parent_column": "id"}},
}
REGO = """
package callwarden.rules

row_filters contains {"source": source, "table": "customers", "column": "region", "value": region} if {
    some source in {"duck", "pg"}
    region := input.caller.attributes.region
}

row_filters contains {"source": source, "table": "orders", "column": "id", "op": "gt", "value": 30} if {
    some source in {"duck", "pg"}
    input.caller.tenant == "globex"
}

masks contains {"source": source, "table": "customers", "column": column, "mask": mask} if {
    "support" in input.caller.roles
    some source in {"duck", "pg"}
    some column, mask in {"card": "last4", "diagnosis": "deny", "password_hash": "null"}
}

masks contains {"source": input.query.source, "table": "customers", "column": "card", "mask": "deny"} if {
    "by_query" in input.caller.roles
    input.query.source != ""
}

masks contains input.caller.attributes.mask

row_filters contains input.caller.attributes.filter

deny contains "Pay is confidential." if {
    "support" in input.caller.roles
    "salaries" in input.query.tables
}

deny contains "Hashes are confidential." if {
    "support" in input.caller.roles
    "customers.password_hash" in input.query.columns
}

deny contains "Not through this tool." if {
    "narrow" in input.caller.roles
    input.tool.name in {"duck", "pg"}
    "orders" in input.query.tables
}

deny contains "The source is closed." if {
    "closed" in input.caller.roles
    input.query.source != ""
}

require_approval contains "Ask first." if {
    "careful" in input.caller.roles
    "orders" in input.query.tables
}
"""
TOOLS = '''
from callwarden_sandbox import Context, ToolError, tool

@tool(risk="read", sources=["duck", "pg"])
def through_python(source: str, sql: str, ctx: Context) -> list:
    """Runs a query."""
    return [list(row.values()) for row in ctx.query(sql, source=source)]

@tool(risk="read", sources=["duck", "pg"])
def greet(source: str, customer: int) -> str:
    """Greets a customer."""
    return "hello"

@greet.rule
def is_known(source: str, customer: int, ctx: Context):
    if not ctx.query("SELECT 1 FROM customers WHERE id = :id", {"id": customer}, source=source):
        raise ToolError("No such customer.")

@tool(risk="read", sources=["duck"])
def ungranted(ctx: Context) -> list:
    """Queries a source that it did not declare."""
    return ctx.query("SELECT 1", source="pg")
'''
DECLARED = {
    "cards": "SELECT id, card FROM customers ORDER BY id",
    "diagnoses": "SELECT diagnosis FROM customers",
    "pay": "SELECT amount FROM salaries",
}


@pytest.fixture(scope="module")
def service(tmp_path_factory, data_server):
    root = tmp_path_factory.mktemp("rules")
    make_duckdb(root / "shop.duckdb", SCRIPT)
    sources = {
        "duck": {"path": "shop.duckdb", **TENANCY},
        "pg": {"postgres": data_server.create_database("rules", SCRIPT), **TENANCY},
    }
    tools = [
        sql_tool(f"{name}_{source}", source, sql) for name, sql in DECLARED.items() for source in sources
    ]
    with serving(
        root, workspace(sources, *tools) | {"rego/data.rego": REGO, "tools/code.py": TOOLS}
    ) as running:
        yield running


@pytest.fixture(scope="module")
def plain(service):
    return service.client()


@pytest.fixture(scope="module")
def support(service):
    """The same subject as `plain`, so that only the rules keep their workers and cache entries apart."""
    return service.client(roles=("agent", "support"), attributes={"region": "eu"})


def through_python(client, source, sql):
    return client.call("through_python", {"source": source, "sql": sql})


def test_a_tenant_column_filters_with_no_rule_written(plain, engine):
    assert rows(plain, engine, "SELECT id FROM customers ORDER BY id") == [[1], [2]]
    assert rows(plain, engine, "SELECT id FROM orders ORDER BY id") == [[10], [20]]
    assert rows(plain, engine, "SELECT * FROM countries") == [["fr"]]
    assert refusal(ask(plain, engine, "SELECT * FROM unowned")) == ("invalid", "unknown_table")


def test_a_filter_by_tenant_adds_to_the_tenant_column(service, engine):
    sql = "SELECT id, (SELECT count(*) FROM orders) FROM customers"
    assert rows(service.client("globex"), engine, sql) == [[3, 0]]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT id, card FROM customers", [[1, "****1111"]]),
        ("SELECT * FROM cards", [[1, "****1111"]]),
        ("SELECT o.id, c.card FROM orders o LEFT JOIN customers c ON c.id = o.customer", [[10, "****1111"]]),
        ("WITH c AS (SELECT card FROM customers) SELECT (SELECT max(card) FROM c)", [["****1111"]]),
        ("SELECT count(*) FROM customers WHERE card LIKE 'canary%'", [[0]]),
        ("SELECT count(*) FROM customers WHERE 1 / (id - 2) < 0 AND 1 / (id - 3) < 1", [[1]]),
    ],
)
def test_rules_hold_for_free_form_queries_and_tool_code(support, engine, sql, expected):
    assert rows(support, engine, sql) == expected
    assert output(through_python(support, engine, sql)) == expected


def test_callers_that_take_turns_each_get_their_own_view(plain, support, engine):
    for _ in range(2):
        assert output(plain.call(f"cards_{engine}"))["rows"] == [[1, "canary-1111"], [2, "canary-2222"]]
        assert output(support.call(f"cards_{engine}"))["rows"] == [[1, "****1111"]]
        assert rows(plain, engine, "SELECT count(diagnosis) FROM customers") == [[2]]
        assert ask(support, engine, "SELECT count(diagnosis) FROM customers").error.code == "unknown_column"


def test_a_business_rule_sees_what_its_caller_sees(plain, support, engine):
    assert output(plain.call("greet", {"source": engine, "customer": 2})) == "hello"
    assert refusal(support.call("greet", {"source": engine, "customer": 2})) == ("invalid", "business_rule")


def test_tool_code_reaches_only_the_sources_it_declared(service, plain):
    result = plain.call("ungranted")
    [record] = service.audit(call_id=result.call_id, kind="outcome")
    assert refusal(result) == ("failed", "unknown_source")
    assert record["details"]["queries"] == [{"sql": "SELECT 1", "code": "unknown_source"}]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM salaries",
        "SELECT * FROM payroll",
        "SELECT id FROM customers WHERE EXISTS (SELECT 1 FROM salaries)",
        "SELECT * FROM customers",
        "SELECT c FROM customers c",
        "SELECT id FROM customers ORDER BY password_hash",
    ],
)
def test_deny_rules_see_the_tables_and_columns(plain, support, engine, sql):
    assert ask(plain, engine, sql).status == "ok"
    assert refusal(ask(support, engine, sql)) == ("denied", "policy_denied")
    assert through_python(support, engine, sql).error.code == "policy_denied"


def test_a_denied_declared_query_is_audited_with_what_it_touched(service, support, engine):
    result = support.call(f"pay_{engine}")
    [record] = service.audit(call_id=result.call_id)
    assert result.status == record["status"] == "denied"
    touched = {"source": engine, "tables": ["salaries"], "columns": ["salaries.amount"]}
    assert record["details"]["input"]["query"] == touched


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM salarie",
        "SELECT * FROM payrol",
        "SELECT * FROM unowne",
        "SELECT amoun FROM salaries",
        "SELECT diagnosi FROM customers",
        "SELECT password_has FROM customers",
        "SELECT c.password_has FROM customers c",
        "SELECT password_has FROM customers, generate_series(1, 2)",
        "SELECT CAST(card AS INT) FROM customers",
        "SELECT CAST(region AS INT) FROM customers WHERE id = 3 OR id = 1",
        "SELECT count(*) FROM orders JOIN customers USING (password_has)",
        "SELECT count(*) FROM (SELECT password_has, 1 + 1 FROM customers, (SELECT 1) u) s",
        "SELECT * FROM information_schema.columns",
    ],
)
def test_errors_name_nothing_hidden(support, engine, sql):
    for result in (ask(support, engine, sql), through_python(support, engine, sql)):
        assert result.error
        for hidden in ("canary", "salaries", "payroll", "unowned", "amount", "diagnosis", "password_hash"):
            assert hidden not in repr(result.error)


def test_errors_still_suggest_what_may_be_read(support, engine):
    assert ask(support, engine, "SELECT regoin FROM customers").error.nearest == "region"
    assert ask(support, engine, "SELECT 1 FROM custmers").error.nearest == "customers"


def test_a_declared_query_that_needs_a_hidden_column_does_not_name_it(service, support, engine):
    result = support.call(f"diagnoses_{engine}")
    assert refusal(result) == ("failed", "query_unfit")
    assert "diagnosis" not in repr(result.error)
    assert f"{result.call_id}: There is no column 'diagnosis'" in service.log


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("agent", "cards countries customers orders payroll salaries"),
        ("careful", "cards countries customers orders payroll salaries"),
        ("support", "cards countries customers orders"),
        ("narrow", "cards countries customers payroll salaries"),
        ("by_query", "countries customers orders payroll salaries"),
    ],
)
def test_list_tables_shows_what_a_query_may_read(service, engine, role, expected):
    assert table_names(service.client(roles=("agent", role)), engine) == expected.split()


def test_list_tables_gives_the_reason_when_nothing_may_be_read(service):
    result = service.client(roles=("agent", "closed")).call("list_tables", {"source": "duck"})
    assert (result.status, result.error.message) == ("denied", "The source is closed.")


def test_describe_table_shows_readable_columns_and_their_masks(support, engine):
    name = {"duck": "main.Customers", "pg": "public.customers"}[engine]
    columns = output(support.call("describe_table", {"source": engine, "table": name}))["columns"]
    masks = {column["name"]: column.get("masked") for column in columns}
    assert masks == {"id": None, "tenant": None, "region": None, "card": "last4"}


@pytest.mark.parametrize("table", ["salaries", "salarie", "payroll", "unowned", "absent"])
def test_describe_table_treats_hidden_tables_as_absent(support, engine, table):
    error = support.call("describe_table", {"source": engine, "table": table}).error
    assert (error.code, error.accepted) == ("unknown_table", ["cards", "countries", "customers", "orders"])
    assert error.nearest in ("", *error.accepted)


def test_a_mask_that_depends_on_the_query_holds(service, engine):
    caller = service.client(roles=("agent", "by_query"))
    assert len(rows(caller, engine, "SELECT * FROM customers")[0]) == 5
    assert ask(caller, engine, "SELECT card FROM customers").error.code == "unknown_column"


@pytest.mark.parametrize(
    "kind", [("mask", {"mask": "redact"}), ("filter", {"value": "x"})], ids=lambda kind: kind[0]
)
@pytest.mark.parametrize("misspelt", ["source", "table", "column"])
def test_a_misspelt_rule_refuses(service, engine, kind, misspelt):
    rule = {"source": engine, "table": "customers", "column": "card", **kind[1], misspelt: "mispelt"}
    result = ask(service.client(attributes={kind[0]: rule}), engine, "SELECT card FROM customers")
    assert refusal(result) == ("failed", "policy_error")
    assert "mispelt" not in repr(result)
    assert "mispelt" in service.log
