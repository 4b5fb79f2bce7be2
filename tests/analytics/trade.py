"""A small trading company with every trap of a join in it, for two tenants whose keys overlap."""

import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

ZONE = "America/New_York"
TENANTS = ("acme", "globex")
REGIONS = {"acme": ["east_china", "North", "O'Hare", None], "globex": ["east_china", "secret_isle"]}
SCHEMA = {
    "customers": "customer_id INT, name TEXT, region TEXT, credit DECIMAL(10,2), card TEXT, vip BOOLEAN",
    "products": "product_id INT, name TEXT, category TEXT, cost DECIMAL(10,2)",
    "orders": "order_id INT, customer_id INT, placed_at TIMESTAMPTZ, status TEXT, freight DECIMAL(10,2)",
    "lines": "order_id INT, product_id INT, quantity INT, price DECIMAL(10,2)",
    "refunds": "order_id INT, refunded_on DATE, amount DECIMAL(10,2)",
}


def _rows(tenant):
    pick = random.Random(tenant)

    def money():
        return Decimal(pick.randrange(1, 20_000)) / 100

    def record(table, *values):
        return dict(zip((part.split()[0] for part in SCHEMA[table].split(", ")), values, strict=True))

    regions, start = REGIONS[tenant], datetime(2024, 10, 1, tzinfo=UTC)
    # Customer 13, product 7 and order 121 do not exist. Customers 11 and 12 never order.
    return {
        "customers": [
            record(
                "customers", n, f"{tenant} {n}", regions[n % len(regions)], money(), f"4000{n:04}", n % 3 == 0
            )
            for n in range(1, 13)
        ],
        "products": [
            record("products", n, f"P{n}", ["tea", "cups", None][n % 3], money()) for n in range(1, 7)
        ],
        "orders": [
            record(
                "orders",
                n,
                pick.choice([*range(1, 11), 13, None]),
                None
                if n == 7
                else start + timedelta(days=pick.randrange(240), hours=pick.choice([0, 3, 4, 5, 15])),
                pick.choice(["open", "paid", "paid", None]),
                None if n % 9 == 0 else money(),
            )
            for n in range(1, 121)
        ],
        "lines": [
            record("lines", pick.randrange(1, 122), pick.randrange(1, 8), pick.randrange(1, 6), money())
            for _ in range(300)
        ],
        "refunds": [
            record(
                "refunds", pick.randrange(1, 122), date(2024, 10, 1) + timedelta(pick.randrange(240)), money()
            )
            for _ in range(50)
        ],
    }


ROWS = {tenant: _rows(tenant) for tenant in TENANTS}


def script():
    def literal(value):
        return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"

    statements = []
    for table, columns in SCHEMA.items():
        values = ", ".join(
            f"({', '.join(map(literal, (tenant, *row.values())))})"
            for tenant in TENANTS
            for row in ROWS[tenant][table]
        )
        statements += [
            f"CREATE TABLE {table} (tenant TEXT, {columns})",
            f"INSERT INTO {table} VALUES {values}",
        ]
    return ";".join(statements)


def ours(**data):
    return {"custom_extensions": [{"vendor_name": "CALLWARDEN", "data": json.dumps(data)}]}


def computed(name, sql=None, **more):
    return {
        "name": name,
        "expression": {"dialects": [{"dialect": "ANSI_SQL", "expression": sql or name}]},
        **more,
    }


def dimension(name, sql=None, *, is_time=False, **more):
    return computed(name, sql, dimension={"is_time": is_time}, **more)


def relationship(child, parent, column, to=None):
    keys = {"from_columns": [column], "to_columns": [to or column]}
    return {"name": f"{child}_{column}", "from": child, "to": parent, **keys}


def document(*models):
    return json.dumps({"version": "0.1.1", "semantic_model": models}, indent=1)


def model(source):
    aliases = {"east_china": ["华东", "EC"], "secret_isle": ["the island"]}
    fields = {
        "customers": [
            dimension("name"),
            dimension("region", ai_context={"synonyms": ["area", "地区"]}, **ours(aliases=aliases)),
            dimension("card"),
            dimension("vip"),
            computed("credit", **ours(unit="USD")),
        ],
        "products": [dimension("name"), dimension("category")],
        "orders": [
            computed("order_id"),
            dimension("placed_at", is_time=True),
            dimension("status"),
            computed("freight", **ours(unit="USD")),
        ],
        "lines": [computed("amount", "quantity * price", **ours(unit="USD")), computed("quantity")],
        "refunds": [dimension("refunded_on", is_time=True), computed("amount", **ours(unit="USD"))],
    }
    keys = {"customers": ["customer_id"], "products": ["product_id"], "orders": ["order_id"]}
    metrics = {
        "revenue": "SUM(lines.amount)",
        "margin": "SUM(lines.amount - lines.quantity * products.cost)",
        "freight": "SUM(orders.freight)",
        "order_count": "COUNT(orders.*)",
        "buyers": "COUNT(DISTINCT orders.customer_id)",
        "order_value": "revenue / order_count",
        "items": "SUM(lines.quantity) / COUNT(*)",
        "average_freight": "AVG(orders.freight)",
        "top_price": "MAX(lines.price)",
        "net": "revenue - SUM(refunds.amount) - COUNT(orders.*)",
        "paid_share": "100 * COUNT(*) FILTER (WHERE orders.status = 'paid') / COUNT(*)",
        "middle_freight": "MEDIAN(orders.freight)",
        "rounded": "ROUND(AVG(CAST(orders.freight AS DOUBLE)), 1)",
        "credit": "SUM(customers.credit)",
        "cards": "COUNT(DISTINCT customers.card)",
    }
    more = {"revenue": {"ai_context": {"synonyms": ["sales", "销售额"]}}, "paid_share": ours(unit="%")}
    return {
        "name": source,
        **ours(source=source, time_zone=ZONE, fiscal_year_start_month=2),
        "datasets": [
            {"name": name, "source": name, "primary_key": keys.get(name, []), "fields": each}
            for name, each in fields.items()
        ],
        "relationships": [
            relationship("lines", "orders", "order_id"),
            relationship("lines", "products", "product_id"),
            relationship("orders", "customers", "customer_id"),
            relationship("refunds", "orders", "order_id"),
        ],
        "metrics": [computed(name, sql, **more.get(name, {})) for name, sql in metrics.items()],
    }
