"""The analysis tools as an agent meets them, on a shop with a planted cause, outage and lag, on both engines."""

import duckdb
import pytest

from tests.analytics.trade import computed, dimension, document, ours
from tests.support.postgres import postgres_server
from tests.support.service import serving, write

# In May 2025, tea in the east sells half as much. March 12 is a spike, February 10 and 11 are missing, and
# sales follow the advertising of two days before.
SCRIPT = """
CREATE TABLE sales AS
SELECT DATE '2025-01-01' + CAST(d AS INT) AS day, region, product, shop, 'c' || ((d + shop) % 300) AS customer,
       CAST((100 + d * 0.05 + (d * d * 31 + shop * 17 + length(concat(region, product)) * 7) % 5)
            * (1 + 0.004 * (((d + 8) * (d + 8) * (d + 8)) % 101 / 10.0))
            * CASE WHEN d % 7 IN (3, 4) THEN 0.6 ELSE 1 END * CASE WHEN d = 70 THEN 2 ELSE 1 END
            * CASE WHEN d >= 120 AND region = 'east' AND product = 'tea' THEN 0.5 ELSE 1 END
            AS DECIMAL(12, 2)) AS amount,
       ((d + 10) * (d + 10) * (d + 10)) % 101 AS ads,
       CASE WHEN shop = 1 AND d >= 120 THEN 300 ELSE 100 END AS visits,
       CASE WHEN shop = 1 THEN CASE WHEN d >= 120 THEN 3 ELSE 1 END ELSE 5 END AS buys
FROM generate_series(0, 150) AS days(d), generate_series(1, 3) AS shops(shop),
     (VALUES ('east'), ('west'), ('north'), (NULL)) AS regions(region),
     (VALUES ('tea'), ('cups'), ('pots')) AS products(product)
WHERE d NOT IN (40, 41);
CREATE TABLE pings AS
SELECT TIMESTAMP '2025-05-01' + m * INTERVAL '1 minute' AS seen, m % 150 AS a, m / 150.0 - m % 150 / 150.0 AS b,
       100 + (m * CAST(m AS BIGINT)) % 11 + CASE WHEN m = 9000 THEN 60 ELSE 0 END AS load
FROM generate_series(0, 14399) AS minutes(m);
"""
RULES = """
package callwarden.rules

has(role) if role in input.caller.roles

row_filters contains {"source": s, "table": "sales", "column": "region", "value": "west"} if {
    has("west")
    some s in ["duck", "pg"]
}

masks contains {"source": s, "table": "sales", "column": "region", "mask": "deny"} if {
    has("blind")
    some s in ["duck", "pg"]
}

limits contains {"rows": 200} if has("few_rows")
"""


def model(source):
    sales = [dimension("day", is_time=True), *map(dimension, ("region", "product", "shop", "customer"))]
    pings = [dimension("seen", is_time=True), dimension("a"), dimension("b")]
    return {
        "name": source,
        **ours(source=source),
        "datasets": [
            {"name": name, "source": name, "fields": each}
            for name, each in (("sales", sales), ("pings", pings))
        ],
        "metrics": [
            computed("revenue", "SUM(sales.amount)", **ours(unit="USD")),
            computed("advertising", "SUM(sales.ads)", **ours(unit="USD")),
            computed("conversion", "100.0 * SUM(sales.buys) / SUM(sales.visits)", **ours(unit="%")),
            computed("buyers", "COUNT(DISTINCT sales.customer)"),
            computed("latency", "AVG(pings.load)", **ours(unit="ms")),
        ],
    }


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    root = write(tmp_path_factory.mktemp("analysis") / "workspace", {})
    with duckdb.connect(root / "shop.duckdb") as connection:
        connection.execute(SCRIPT)
    with postgres_server() as server:
        files = {
            "callwarden.yaml": f"""
                sources:
                  duck: {{path: shop.duckdb, tenants: [acme]}}
                  pg: {{postgres: "{server.create_database("shop", SCRIPT)}", tenants: [acme]}}
            """,
            "models/shop.json": document(model("duck"), model("pg")),
            "rego/rules.rego": RULES,
        }
        with serving(root, files) as service:
            assert service.health()["problems"] == []
            yield service


@pytest.fixture(scope="module", params=["duck", "pg"])
def ask(request, shop):
    clients = {}

    def call(tool, *, role="agent", refused=False, **arguments):
        if role not in clients:
            clients[role] = shop.client("acme", role, sorted({"agent", role}))
        result = clients[role].call(tool, {"model": request.param, **arguments})
        assert result.status == ("invalid" if refused else "ok"), (result, shop.log[-1500:])
        return result.error if refused else result.output

    return call


def records(table):
    assert all("unit" in column for column in table["columns"] if column["role"] == "metric")
    return [
        dict(zip((column["name"] for column in table["columns"]), row, strict=True)) for row in table["rows"]
    ]


def direct(sql):
    with duckdb.connect() as connection:
        return connection.execute(f"{SCRIPT}; {sql}").fetchall()


def test_the_cause_of_a_fall_is_found_and_contributions_add_up(ask):
    output = ask("root_cause_analysis", metric="revenue", period="May 1-28 2025", baseline="April 3-30 2025")
    [(change,)] = direct(
        "SELECT sum(IF(day >= '2025-05-01', amount, -amount)) FROM sales "
        "WHERE day BETWEEN '2025-04-03' AND '2025-05-28'"
    )
    assert output["causes"] == [{"region": "east", "product": "tea"}]
    assert sum(row["contribution"] for row in records(output)) == pytest.approx(float(change))
    assert output["totals"]["change"] == {"value": pytest.approx(float(change)), "unit": "USD"}
    assert (output["baseline"]["start"], output["period"]["last_day"]) == ("2025-04-03", "2025-05-28")
    assert "Revenue fell" in output["summary"] and "sales.customer" in output["notes"][0]


def test_a_ratio_that_falls_by_mix_alone(ask):
    output = ask("root_cause_analysis", metric="conversion", period="May 2025")
    assert output["causes"] == [{"shop": 1}]
    assert output["totals"]["rate_effect"]["value"] == pytest.approx(0, abs=1e-9)
    assert output["totals"]["mix_effect"] == {
        "value": pytest.approx(2.6 - 11 / 3),
        "unit": "percentage points",
    }


def test_an_even_change_has_no_cause(ask):
    output = ask("root_cause_analysis", metric="revenue", period="2025-03-12", baseline="2025-03-05")
    assert output["causes"] == [] and "No segment stands out" in output["summary"]
    assert sum(row["share_of_change"] for row in records(output)) == pytest.approx(100, abs=0.05)


def test_a_longer_baseline_is_scaled(ask):
    output = ask("root_cause_analysis", metric="revenue", period="May 1-7 2025", baseline="April 3-30 2025")
    assert output["causes"] == [{"region": "east", "product": "tea"}]
    assert -10 < output["totals"]["change_percent"]["value"] < 0 and "scaled" in str(output["notes"])


def test_analyses_see_only_the_callers_rows_and_columns(ask):
    asked = {"metric": "revenue", "period": "May 1-28 2025", "baseline": "April 3-30 2025"}
    assert "east" not in str(ask("root_cause_analysis", role="west", **asked))
    blind = ask("root_cause_analysis", role="blind", **asked)
    assert blind["causes"] == [{"product": "tea"}] and "region" not in str(blind)


def test_what_cannot_be_analysed_says_what_to_change(ask):
    def refusal(tool, **arguments):
        error = ask(tool, refused=True, **arguments)
        return error.code, error.field

    why = "root_cause_analysis"
    assert refusal(why, metric="buyers", period="May 2025", dimensions=["region"]) == (
        "not_additive",
        "metric",
    )
    assert refusal(why, metric="revenue", period="January 2025") == ("no_data", "baseline")
    assert refusal(why, metric="revenue", period="2019") == ("no_data", "period")
    assert refusal("detect_anomaly", metric="revenue", grain="month") == ("too_few_points", "period")
    assert refusal("detect_anomaly", role="few_rows", metric="latency", grain="minute") == (
        "too_many_points",
        "grain",
    )
    assert refusal("segment_analysis", role="few_rows", metric="latency", dimensions=["a", "b"]) == (
        "too_many_segments",
        "dimensions",
    )
    assert refusal("find_correlation", metrics=["revenue", "Revenue"]) == ("invalid_value", "metrics")


def test_a_spike_and_a_gap_among_weekends(ask):
    output = ask("detect_anomaly", metric="revenue", period="Jan to April 2025")
    assert [(row["day"], row["kind"]) for row in records(output)] == [("2025-03-12", "spike")]
    assert records(output)[0]["deviation_percent"] == pytest.approx(100, abs=8)
    assert (output["seasonality"], output["points"]) == ("weekly", 118)
    assert output["gaps"]["longest"] == [{"first": "2025-02-10", "last": "2025-02-11", "length": 2}]


def test_a_short_period_is_judged_by_the_weeks_before_it(ask):
    output = ask("detect_anomaly", metric="revenue", period="March 10-16 2025", table="series")
    assert [row["anomaly"] for row in records(output)] == [None, None, "spike", None, None, None, None]
    assert output["gaps"]["count"] == 0 and len(output["anomalies"]["rows"]) == 1


def test_part_of_a_week_is_no_dip(ask):
    output = ask(
        "detect_anomaly",
        metric="advertising",
        grain="week",
        period="2024-06-01 to 2025-04-29",
        table="series",
    )
    assert output["rows"][-1][0] == "2025-04-21" and "2025-04-28" in output["notes"][0]


def test_more_points_and_leaves_than_the_row_limit(ask):
    output = ask("detect_anomaly", metric="latency", grain="minute")
    assert output["points"] == 14_400 and [row[0] for row in output["rows"]] == ["2025-05-07T06:00:00"]
    output = ask("segment_analysis", metric="latency", dimensions=["a", "b"], limit=2)
    assert output["segment_count"] >= 14_400 and len(output["rows"]) == 3


def test_a_lag_is_found(ask):
    output = ask("find_correlation", metrics=["revenue", "advertising"], period="Jan to April 2025")
    [row] = records(output)
    assert (row["metric"], row["lag"], row["significant"]) == ("advertising", 2, True)
    assert row["correlation"] > 0.3 and 100 < row["sample_size"] < 118
    assert "revenue is higher 2 days later" in output["summary"]


def test_segments_against_sql(ask):
    output = ask(
        "segment_analysis",
        metric="revenue",
        dimensions=["product"],
        period="May 2025",
        baseline="previous_period",
    )
    expected = direct(
        "SELECT product, sum(amount) FILTER (month(day) = 5) AS now, sum(amount) FILTER (month(day) = 4) FROM sales "
        "GROUP BY 1 ORDER BY now DESC, 1"
    )
    rows = records(output)
    assert [(row["product"], row["revenue"], row["baseline"]) for row in rows] == [
        (name, float(now), float(before)) for name, now, before in expected
    ]
    assert rows[0]["share"] == pytest.approx(
        float(100 * expected[0][1] / sum(row[1] for row in expected)), abs=0.01
    )
    assert rows[-1]["cumulative_share"] == 100 and output["concentration"]["segments_for_80_percent"] == 3


def test_distinct_counts_and_ratios_get_no_shares(ask):
    output = ask("segment_analysis", metric="buyers", dimensions=["region"], period="April 2025")
    assert output["totals"]["buyers"]["value"] == 32 and "share" not in records(output)[0]
    rows = records(ask("segment_analysis", metric="conversion", dimensions=["shop"], period="May 2025"))
    assert [(row["shop"], row["conversion"], row["weight_share"]) for row in rows] == [
        (2, 5, 20),
        (3, 5, 20),
        (1, 1, 60),
    ]
