"""Names, parameters, caps and errors, on both engines."""

import json
import random
import re

import pytest

from callwarden_policy.errors import CallError, Invalid
from callwarden_policy.sql.text import quote_name
from tests.sql.accepted import ACCEPTED
from tests.sql.shop import ACME, by_dialect, error, mask, rows, rules, table

CUSTOMERS = "card id name region tenant"
TOUCHED = by_dialect(
    [
        ("SELECT 1", {}),
        ("SELECT count(*) FROM ORDERS", {"orders": ""}),
        ("SELECT count(*) AS orders FROM orders ORDER BY orders", {"orders": ""}),
        ("SELECT * FROM customers", {"customers": CUSTOMERS}),
        ("SELECT c.* FROM customers c, products", {"customers": CUSTOMERS, "products": ""}),
        ("SELECT c FROM customers c", {"customers": CUSTOMERS}),
        ("SELECT (SELECT c.* IS NULL) FROM customers c", {"customers": CUSTOMERS}),
        ("SELECT name FROM customers ORDER BY card", {"customers": "card name"}),
        ("SELECT name AS card FROM customers ORDER BY card || ''", {"customers": "card name"}),
        ("(SELECT name FROM customers) ORDER BY card", {"customers": "card name"}),
        ("SELECT d FROM customers AS c(a, b, c1, d)", {"customers": "card"}),
        ("SELECT id FROM archive.orders", {"archive.orders": "id"}),
        ("SELECT 1 FROM lines JOIN products USING (sku)", {"lines": "sku", "products": "sku"}),
        ("SELECT 1 FROM lines NATURAL JOIN products", {"lines": "sku", "products": "sku"}),
        ("WITH orders AS (SELECT sku FROM lines) SELECT * FROM orders", {"lines": "sku"}),
        ("WITH a AS (SELECT id FROM orders), orders AS (SELECT 1) SELECT * FROM a", {"orders": "id"}),
        ("SELECT id FROM (WITH orders AS (SELECT 1) SELECT 2) s, orders", {"orders": "id"}),
        (
            "SELECT (SELECT max(id) FROM orders WHERE card = '') FROM customers",
            {"customers": "card", "orders": "id"},
        ),
        (
            "SELECT * FROM top_spend",
            {
                "top_spend": "most",
                "spend": "total",
                "customers": "card id name",
                "orders": "customer_id total",
            },
        ),
    ],
    [
        ("SELECT * EXCLUDE (card) FROM customers", {"customers": "id name region tenant"}),
        ("SELECT COLUMNS('ca.*') FROM customers", {"customers": CUSTOMERS}),
        ("SELECT #4 FROM customers", {"customers": CUSTOMERS}),
        ("SELECT c.card.upper() FROM customers c", {"customers": "card"}),
        ("SELECT (SELECT card FROM customers).upper()", {"customers": "card"}),
        ("SELECT upper(card -> 'a') FROM customers", {"customers": "card"}),
        ("SELECT [card FOR card IN [1]] FROM customers ORDER BY card", {"customers": "card"}),
        ("PIVOT customers ON id IN (1) USING count(*)", {"customers": CUSTOMERS}),
        ("WITH RECURSIVE orders AS (SELECT id FROM orders UNION FROM orders) FROM orders", {"orders": "id"}),
    ],
    [
        ("SELECT (c).card FROM customers c", {"customers": CUSTOMERS}),
        ("SELECT upper(card -> 'a') FROM customers", {"customers": "card"}),
        ("SELECT (SELECT x FROM orders o, (SELECT id AS x) s) FROM lines", {"lines": "id", "orders": "id"}),
        (
            "SELECT (SELECT c.row_to_json FROM customers c) FROM unnest('{}'::int[]) c",
            {"customers": CUSTOMERS},
        ),
    ],
)


@pytest.mark.parametrize(("engine", "sql", "expected"), TOUCHED)
def test_touched(sessions, engine, sql, expected):
    touched = sessions[engine].check(sql)
    assert touched.tables == sorted(expected)
    assert touched.columns == {name: columns.split() for name, columns in expected.items()}


@pytest.mark.parametrize(
    ("sql", "code", "nearest"),
    [
        ("SELECT * FROM ordrs", "unknown_table", "orders"),
        ("SELECT totl FROM orders", "unknown_column", "total"),
        ("SELECT o.totl FROM orders o", "unknown_column", "total"),
        ("SELECT cust.id FROM customers", "unknown_table", "customers"),
        ("SELECT amont FROM (SELECT total AS amount FROM orders) s", "unknown_column", "amount"),
        ("SELECT ctid FROM products", "unknown_column", ""),
        ("SELECT 1::nothing", "unknown_type", ""),
        ("SELECT note::int FROM orders", "conversion_error", ""),
        ("SELECT id, count(*) FROM orders", "invalid_query", ""),
    ],
)
def test_repairable_errors(session, sql, code, nearest):
    refused = error(session, sql)
    assert isinstance(refused, Invalid)
    assert (refused.code, refused.faults[0].nearest, refused.faults[0].field) == (code, nearest, "sql")
    assert rows(session, "SELECT 1") == [[1]]


@pytest.mark.parametrize(
    ("condition", "value", "ids"),
    [
        ("id = :v", 10, [10]),
        ("note = :v", "1' OR '1' = '1", []),
        ("placed > :v", "2025-02-01", [12, 13]),
        ("total = :v", 20.5, [10]),
        ("id < :v", 2**70, [10, 11, 12, 13]),
        ("(id > 12) = :v", True, [13]),
        ("placed + :v = DATE '2025-01-06'", 1, [10]),
        ("note LIKE concat('%', :v, '%')", "nary", [12]),
        ("position('y' IN :v) > 0 AND id = 10", "xyz", [10]),
        (":v IS NULL OR placed = :v", None, [10, 11, 12, 13]),
        (":v IS NULL OR placed = :v", "2025-01-05", [10]),
        (":v IS NULL OR id IN (:v)", [11], [11]),
        ("id IN (:v)", [10, 12], [10, 12]),
        ("id IN (:v)", 10, [10]),
        ("id IN :v", [10, None], [10]),
        ("id = ANY(:v)", [11], [11]),
        ("placed IN (:v)", ["2025-01-05"], [10]),
        ("note IN (:v)", ['a"b', "{1,2}", "NULL", "2"], [11]),
        ("id IN (:v)", [], []),
        ("note NOT IN (:v)", [], [10, 11, 12, 13]),
        ("id NOT IN :v", [10, 11], [12, 13]),
        ("id NOT IN (:v)", [10, None], []),
        ("id <> ALL(:v)", [10, 11], [12, 13]),
        ("total > ALL(:v)", [7.25, 5], [10, 12]),
        ("id IN (:v, 13)", 10, [10, 13]),
        ("id IN (SELECT unnest(:v::int[]))", [10], [10]),
    ],
)
def test_parameters(session, condition, value, ids):
    found = rows(session, f"SELECT id FROM orders WHERE {condition} ORDER BY id", v=value, unused=object())
    assert found == [[n] for n in ids]


def test_parameters_keep_their_case_and_can_be_grouped_by(session):
    assert rows(session, "SELECT :a, :A, '%s' LIMIT :n", a=1, A="x", n=1) == [[1, "x", "%s"]]
    sql = "SELECT count(date_trunc(:unit, placed)) FROM orders GROUP BY date_trunc(:unit, placed)"
    assert rows(session, sql, unit="year") == [[4]]


def test_bad_parameters(session):
    missing = error(session, "SELECT :customer, :other", custmer=1)
    assert [(fault.code, fault.field) for fault in missing.faults] == [
        ("missing_parameter", "parameters.customer"),
        ("missing_parameter", "parameters.other"),
    ]
    for value in (object(), "\ud800", [[1]], [0] * 10_001, "x"):
        assert isinstance(error(session, "SELECT 1 FROM orders WHERE id IN (:v)", v=value), Invalid)


@pytest.mark.parametrize("cap", [0, 5, 15, 16, 17, 3000])
def test_rows_are_capped_at_the_cursor(session, cap):
    sql = "/* kpi */ WITH s AS (SELECT * FROM generate_series(1, :n) g(n) LIMIT 9999) SELECT * FROM s -- end"
    for count, truncated in ((cap, False), (cap + 1, True)):
        result = session.query(sql, {"n": count}, cap, 10**6)
        assert (result["rows"], result["truncated"]) == ([[n + 1] for n in range(cap)], truncated)


def test_a_huge_result_is_not_computed(session):
    sql = "SELECT a FROM generate_series(1, 30000) a(a), generate_series(1, 30000) b(b)"
    assert len(session.query(sql, {}, 10, 10**6)["rows"]) == 10


@pytest.mark.parametrize("count", [1, 16, 40])
def test_bytes_are_capped_exactly(session, count):
    sql = f"SELECT repeat('é\"', 50) AS s FROM generate_series(1, {count})"
    whole = table(session, sql)
    size = len(json.dumps(whole, separators=(",", ":"), ensure_ascii=False).encode())
    assert session.query(sql, {}, 100, size) == whole
    assert session.query(sql, {}, 100, size - 1) == whole | {"rows": whole["rows"][1:], "truncated": True}


def test_lists_and_describes(session):
    listed = session.list_tables()["tables"]
    assert {"name": "customers", "kind": "table", "comment": "People who buy"} in listed
    assert {"name": "archive.orders", "kind": "table"} in listed
    assert {"name": "spend", "kind": "view"} in listed
    card = {"name": "card", "type": "VARCHAR", "comment": "Card number"}
    assert session.describe_table("Customers")["columns"][3] == card
    assert session.describe_table("orders")["columns"][3] == {"name": "total", "type": "DECIMAL(10,2)"}
    with pytest.raises(Invalid) as caught:
        session.describe_table("custmers")
    assert (caught.value.faults[0].field, caught.value.faults[0].nearest) == ("table", "customers")


def test_columns_named_like_keywords_of_other_dialects(make_source, dialect):
    columns = ["force", "if", "interval", "map", "regexp", "values", "xor"]
    with make_source(
        dialect, f"CREATE TABLE install ({' INT, '.join(map(quote_name, columns))} INT)"
    ).open() as session:
        sql = f"SELECT {' + 1, '.join(columns)} FROM install"
        assert session.check(sql).columns == {"install": columns}
        assert rows(session, sql) == []


def mutations(dialect, seed, count):
    """Accepted queries with tokens dropped, repeated, or taken from other queries."""
    chance = random.Random(seed)
    queries = [re.findall(r"\s*(?:\w+|\S)", sql) for engine, sql in ACCEPTED if engine == dialect]
    queries = [tokens for tokens in queries if "RECURSIVE" not in "".join(tokens)]  # These could run forever.
    odd = [
        "'",
        '"',
        "\\",
        "$$",
        "--",
        "/*",
        "*/",
        "\n",
        "\r",
        " :v",
        ".",
        "E'",
        "é",
        "\u2003",
        " payroll",
        " card",
    ]
    for _ in range(count):
        tokens = list(chance.choice(queries))
        for _ in range(chance.randint(1, 2)):
            at, donor = chance.randrange(len(tokens) + 1), chance.choice(queries)
            start = chance.randrange(len(donor))
            piece = chance.choice([[], [chance.choice(odd)], donor[start : start + chance.randint(1, 6)]])
            tokens[at : at + chance.randint(0, 2)] = piece
        yield "".join(tokens)


def test_any_text_gives_a_result_or_a_call_error(shop):
    with shop.open(rules(ACME, mask("customers", "card", "redact"))) as session:
        for sql in mutations(shop.dialect, seed=1, count=1500):
            try:
                seen = json.dumps(session.query(sql, {"v": 1}, 50, 10**5), allow_nan=False)
            except CallError as refused:
                assert isinstance(refused, Invalid), sql
                seen = repr(refused.faults)
            assert not re.search("canary|4111|salary|source_", seen), sql
