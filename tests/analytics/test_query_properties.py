"""Random questions, answered by both engines and by plain Python that knows no SQL."""

from collections import defaultdict
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analytics import trade
from tests.analytics.trading import ask, company  # noqa: F401

# ruff: noqa: F811

PARENTS = {
    "lines": {"orders": "order_id", "products": "product_id"},
    "orders": {"customers": "customer_id"},
    "refunds": {"orders": "order_id"},
}
VALUES = {
    "customers.region": ["east_china"],
    "customers.vip": [True, False],
    "orders.status": ["open", "paid"],
    "products.category": ["tea", "cups"],
}
STARTS = {
    "day": lambda day: day,
    "week": lambda day: day - timedelta(day.weekday()),
    "month": lambda day: day.replace(day=1),
    "quarter": lambda day: date(day.year, (day.month - 1) // 3 * 3 + 1, 1),
    "fiscal_year": lambda day: date(day.year - (day.month < 2), 2, 1),
}


def with_parents(tables, table, row):
    wide = {f"{table}.{name}": value for name, value in row.items()}
    for parent, key in PARENTS.get(table, {}).items():
        for match in (each for each in tables[parent] if each[key] == row[key]):
            wide |= with_parents(tables, parent, match)
    return wide


WIDE = {
    tenant: {table: [with_parents(tables, table, row) for row in rows] for table, rows in tables.items()}
    for tenant, tables in trade.ROWS.items()
}


def total(values):
    present = [each for each in values if each is not None]
    return sum(present) if present or not values else None


def ratio(top, bottom):
    return None if top is None or not bottom else float(Fraction(top) / bottom)


def column(rows, name):
    return [row[name] for row in rows if row.get(name) is not None]


def revenue(g):
    return total([row["lines.quantity"] * row["lines.price"] for row in g["lines"]])


def margin(row):
    return (
        row["lines.quantity"] * (row["lines.price"] - row["products.cost"])
        if "products.cost" in row
        else None
    )


METRICS = {
    "revenue": (["lines"], revenue),
    "margin": (["lines"], lambda g: total([*map(margin, g["lines"])])),
    "freight": (["orders"], lambda g: total([row["orders.freight"] for row in g["orders"]])),
    "order_count": (["orders"], lambda g: len(g["orders"])),
    "buyers": (["orders"], lambda g: len(set(column(g["orders"], "orders.customer_id")))),
    "order_value": (["lines", "orders"], lambda g: ratio(revenue(g), len(g["orders"]))),
    "items": (["lines"], lambda g: ratio(sum(column(g["lines"], "lines.quantity")), len(g["lines"]))),
    "average_freight": (["orders"], lambda g: ratio(sum(f := column(g["orders"], "orders.freight")), len(f))),
    "top_price": (["lines"], lambda g: max(column(g["lines"], "lines.price"), default=None)),
    "net": (
        ["lines", "orders", "refunds"],
        lambda g: revenue(g) - sum(column(g["refunds"], "refunds.amount")) - len(g["orders"]),
    ),
    "paid_share": (
        ["orders"],
        lambda g: ratio(100 * column(g["orders"], "orders.status").count("paid"), len(g["orders"])),
    ),
}


def day_of(row):
    placed = row.get("orders.placed_at")
    return row.get("refunds.refunded_on") or (placed and placed.astimezone(ZoneInfo(trade.ZONE)).date())


def expected(tenant, metrics, dimensions, filters, span, grain=None):
    groups = defaultdict(lambda: defaultdict(list))
    for table in {table for metric in metrics for table in METRICS[metric][0]}:
        for row in WIDE[tenant][table]:
            day, views = day_of(row), [row]
            if span and not (day and span[0] <= day < span[1]):
                continue
            if table == "orders" and "products.category" in [*dimensions, *(f["dimension"] for f in filters)]:
                views = [
                    line for line in WIDE[tenant]["lines"] if line["lines.order_id"] == row["orders.order_id"]
                ]
                if not views and all(f["dimension"] != "products.category" for f in filters):
                    views = [row]
            time = [day and STARTS[grain](day).isoformat()] if grain else []
            for key in {
                (*time, *map(view.get, dimensions))
                for view in views
                if all((view.get(f["dimension"]) in f["values"]) == (f["op"] == "in") for f in filters)
            }:
                groups[key][table].append(row)
    if not (dimensions or grain):
        groups[()]
    return {key: [METRICS[metric][1](rows) for metric in metrics] for key, rows in groups.items()}


def same(got, wanted):
    """Only a quotient may be inexact."""
    if got is None or wanted is None:
        return got is wanted
    return (
        float(got) == pytest.approx(wanted, 1e-12, 1e-9)
        if isinstance(wanted, float)
        else Decimal(got) == wanted
    )


def all_same(got, wanted):
    return got.keys() == wanted.keys() and all(
        same(*pair) for key in wanted for pair in zip(got[key], wanted[key], strict=True)
    )


def written(span):
    return f"{span[0]} to {span[1] - timedelta(1)}"


spans = st.tuples(st.dates(date(2024, 9, 1), date(2025, 5, 1)), st.integers(1, 200)).map(
    lambda pair: (pair[0], pair[0] + timedelta(pair[1]))
)


@st.composite
def questions(draw, most_metrics):
    metrics = draw(st.lists(st.sampled_from([*METRICS]), min_size=1, max_size=most_metrics, unique=True))
    names = st.sampled_from([name for name in VALUES if "net" not in metrics or name != "products.category"])
    filters = [
        {
            "dimension": name,
            "op": draw(st.sampled_from(["in", "not_in"])),
            "values": [draw(st.sampled_from(VALUES[name]))],
        }
        for name in draw(st.lists(names, max_size=2))
    ]
    return (
        draw(st.sampled_from(trade.TENANTS)),
        metrics,
        draw(st.lists(names, max_size=2, unique=True)),
        filters,
    )


@settings(max_examples=70)
@given(questions(4), st.none() | spans, st.none() | st.sampled_from([*STARTS]))
def test_aggregates_and_their_totals(ask, question, span, grain):
    tenant, metrics, dimensions, filters = question
    optional = ({"period": written(span)} if span else {}) | ({"grain": grain} if grain else {})
    output = ask(
        "aggregate_metric",
        tenant=tenant,
        metrics=metrics,
        dimensions=dimensions,
        filters=filters,
        totals=True,
        **optional,
    )
    got = {tuple(row[: -len(metrics)]): row[-len(metrics) :] for row in output["rows"]}
    assert len(got) == len(output["rows"])
    assert all_same(got, expected(*question, span, grain))
    totals = [output["totals"][name]["value"] for name in metrics]
    assert all_same({(): totals}, expected(tenant, metrics, [], filters, span))


@settings(max_examples=25)
@given(questions(1), spans, spans)
def test_comparisons(ask, question, span, earlier):
    tenant, [metric], dimensions, filters = question
    output = ask(
        "compare_periods",
        tenant=tenant,
        metric=metric,
        dimensions=dimensions,
        filters=filters,
        period=written(span),
        baseline=written(earlier),
    )
    sides, empty = (
        [expected(*question, each) for each in (span, earlier)],
        [METRICS[metric][1](defaultdict(list))],
    )
    wanted = {}
    for key in {*sides[0], *sides[1]}:
        [now], [before] = (side.get(key, empty) for side in sides)
        change = None if None in (now, before) else now - before
        wanted[key] = [
            now,
            before,
            change,
            None if change is None or not before else float(100 * change / abs(before)),
        ]
    assert all_same({tuple(row[:-4]): row[-4:] for row in output["rows"]}, wanted)
    if "totals" in output:
        for name, each in ((metric, span), ("baseline", earlier)):
            assert same(output["totals"][name]["value"], expected(tenant, [metric], [], filters, each)[()][0])


@settings(max_examples=15)
@given(questions(1).filter(lambda question: question[2]), st.sampled_from(["top", "bottom"]))
def test_rankings(ask, question, order):
    tenant, [metric], [dimension, *_], filters = question
    output = ask(
        "rank_entities",
        tenant=tenant,
        metric=metric,
        dimension=dimension,
        filters=filters,
        order=order,
        limit=2,
    )
    wanted = {
        key: value for (key,), [value] in expected(tenant, [metric], [dimension], filters, None).items()
    }
    best = sorted((value for value in wanted.values() if value is not None), reverse=order == "top")
    assert len(output["rows"]) == len(best[:2])
    for (rank, entity, value, *_), ranked in zip(output["rows"], best, strict=False):
        assert same(value, ranked) and same(value, wanted[entity])
        assert rank == best.index(ranked) + 1
