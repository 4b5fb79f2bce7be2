"""A small database that both engines can load, and short ways to write rules and read answers."""

import pytest

from callwarden_policy.data_rules import DataRules, Mask, Parent, RowFilter, Tenancy
from callwarden_policy.errors import CallError

SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, tenant VARCHAR, name VARCHAR, card VARCHAR, region VARCHAR);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, tenant VARCHAR, customer_id INTEGER,
    total DECIMAL(10, 2), placed DATE, note VARCHAR
);
CREATE TABLE lines (id INTEGER, order_id INTEGER, sku VARCHAR, qty INTEGER);
CREATE TABLE parcels (line_id INTEGER, code VARCHAR);
CREATE TABLE products (sku VARCHAR, title VARCHAR);
CREATE TABLE payroll (person VARCHAR, salary INTEGER);
CREATE SCHEMA archive;
CREATE TABLE archive.orders (id INTEGER, tenant VARCHAR);
CREATE VIEW spend AS
    SELECT c.name, c.card AS pan, sum(o.total) AS total
    FROM customers c JOIN orders o ON o.customer_id = c.id GROUP BY c.name, c.card;
CREATE VIEW top_spend AS SELECT max(total) AS most FROM spend;
COMMENT ON TABLE customers IS 'People who buy';
COMMENT ON COLUMN customers.card IS 'Card number';
INSERT INTO customers VALUES
    (1, 'acme', 'Ada', '4111111111111234', 'EU'), (2, 'acme', 'Bo', NULL, 'US'),
    (3, 'globex', 'canary-name', '5500000000009876', 'EU'), (4, 'acme', 'Cy', '123', NULL);
INSERT INTO orders VALUES
    (10, 'acme', 1, 20.50, '2025-01-05', '1'), (11, 'acme', 2, 5.00, '2025-02-01', '2'),
    (12, 'globex', 3, 999.00, '2025-02-02', 'canary-note'), (13, 'acme', 1, 7.25, '2025-03-09', NULL);
INSERT INTO lines VALUES (100, 10, 'a', 1), (101, 11, 'b', 2), (102, 12, 'canary-sku', 3);
INSERT INTO parcels VALUES (100, '7'), (102, 'canary-code');
INSERT INTO products VALUES ('a', 'Anvil'), ('b', 'Bolt');
INSERT INTO payroll VALUES ('canary-person', 1);
INSERT INTO archive.orders VALUES (1, 'acme'), (2, 'globex');
"""

ACME = Tenancy(
    column="tenant",
    tenant="acme",
    shared_tables=("products",),
    parents={
        "lines": Parent(column="order_id", parent="orders", parent_column="id"),
        "parcels": Parent(column="line_id", parent="lines", parent_column="id"),
    },
)


def keep(table, column, op, value=None):
    return RowFilter(source="shop", table=table, column=column, op=op, value=value)


def mask(table, column, kind):
    return Mask(source="shop", table=table, column=column, mask=kind)


def rules(*items):
    return DataRules(
        tenancy=next((item for item in items if isinstance(item, Tenancy)), None),
        row_filters=tuple(item for item in items if isinstance(item, RowFilter)),
        masks=tuple(item for item in items if isinstance(item, Mask)),
    )


def table(session, sql, **parameters):
    return session.query(sql, parameters, 10_000, 10_000_000)


def rows(session, sql, **parameters):
    return table(session, sql, **parameters)["rows"]


def error(session, sql, **parameters):
    with pytest.raises(CallError) as caught:
        table(session, sql, **parameters)
    return caught.value


def names(session):
    return [entry["name"] for entry in session.list_tables()["tables"]]


def by_dialect(both, duckdb, postgres):
    """Rows for `parametrize`, each led by its dialect."""
    cases = [("duckdb", case) for case in (*both, *duckdb)] + [
        ("postgres", case) for case in (*both, *postgres)
    ]
    return [(dialect, *case) if isinstance(case, tuple) else (dialect, case) for dialect, case in cases]
