"""The demo with every extra. test_distribution.py runs it from a plain wheel."""

from datetime import date, timedelta

import duckdb
import pytest
from pypdf import PdfReader

from callwarden.demo.shop import write_shop
from callwarden.workspace.example import write_example
from tests.support.service import cli


@pytest.mark.timeout(300)
def test_one_plan_says_why_sales_fell(tmp_path):
    done = cli("demo", "--keep", tmp_path / "shop")
    report = tmp_path / "shop/why-sales-fell.pdf"
    assert done.returncode == 0, done.stderr
    for shown in ("egress_denied", "Sales fell", "region = east accounts", "webhook received", str(report)):
        assert shown in done.stdout
    text = "".join(page.extract_text() for page in PdfReader(report).pages)
    assert all(words in text for words in ("Why did sales fall last month?", "Sales by region", "east"))


@pytest.mark.parametrize("today", ["2026-10-01", "2026-12-31", "2027-01-01", "2027-04-15", "2028-03-01"])
def test_the_east_falls_on_any_date_and_the_examples_rows_stay(tmp_path, today):
    write_shop(shop := tmp_path / "shop", "http://127.0.0.1:1", today := date.fromisoformat(today))
    write_example(tmp_path / "plain")
    for name in ("data/shop/orders.csv", "data/shop/customers.csv"):
        assert (shop / name).read_text().startswith((tmp_path / "plain" / name).read_text())
    last = (today.replace(day=1) - timedelta(1)).replace(day=1)
    query = """
        SELECT region, sum(total) FILTER (month = $last) / sum(total) FILTER (month = $last - INTERVAL 1 MONTH)
        FROM (SELECT *, date_trunc('month', ordered_on) AS month FROM read_csv($orders))
        JOIN read_csv($customers) USING (customer_id) WHERE status <> 'cancelled' GROUP BY region
    """
    files = {name: str(shop / f"data/shop/{name}.csv") for name in ("orders", "customers")}
    with duckdb.connect() as connection:
        ratios = dict(connection.execute(query, files | {"last": last}).fetchall())
    assert ratios.pop("east") < 0.5
    assert all(0.9 < each < 1.1 for each in ratios.values())
