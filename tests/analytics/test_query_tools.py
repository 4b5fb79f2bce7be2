"""The query tools as an agent meets them: names, values, units, errors, and what policy lets through."""

import statistics
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.analytics import trade
from tests.analytics.trading import ask, company  # noqa: F401

# ruff: noqa: F811


def region(*values):
    return [{"dimension": "region", "values": list(values)}]


def values_of(described, name):
    return next(each for each in described["models"][0]["dimensions"] if each["name"] == name)


@pytest.mark.parametrize("said", ["East China", "华东", "EAST-CHINA", "ｅｃ", " east_china "])
def test_policy_sees_exact_names_values_and_dates(company, ask, said):
    given = {"metrics": ["销售额", "Order Value"], "filters": [{"dimension": "地区", "values": [said]}]}
    checked = company.client().check("aggregate_metric", given | {"model": ask.model, "period": "Q1 2025"})
    assert checked.arguments == {
        "model": ask.model,
        "metrics": ["revenue", "order_value"],
        "filters": [{"dimension": "customers.region", "op": "in", "values": ["east_china"]}],
        "period": "[2025-01-01, 2025-04-01)",
        "limit": 1000,
    }
    assert company.client().check("aggregate_metric", checked.arguments).arguments == checked.arguments
    assert ask("aggregate_metric", role="no_east", refused="denied", **given).message == "Not that region."


def test_cache_and_audit_see_the_exact_call(company, ask):
    client, common = company.client(subject="repeater"), {"model": ask.model, "dimension": "status"}
    first = client.call("rank_entities", common | {"metric": "sales", "period": "2025年3月"})
    again = client.call("rank_entities", common | {"metric": "销售额", "period": "March 2025"})
    assert first.cache_age_seconds is None and again.cache_age_seconds is not None
    assert again.output["rows"] == first.output["rows"] != []
    recorded = str(company.audit(call_id=first.call_id))
    assert "[2025-03-01, 2025-04-01)" in recorded and "lines.quantity" in recorded


def test_a_result_states_its_units_range_and_zone(ask):
    output = ask(
        "aggregate_metric", metrics=["sales", "order_value", "buyers"], grain="week", period="2025-02"
    )
    assert [(each["name"], each.get("unit")) for each in output["columns"]] == [
        ("week", None),
        ("revenue", "USD"),
        ("order_value", "USD"),
        ("buyers", "count"),
    ]
    assert output["period"] == {
        "start": "2025-02-01",
        "end": "2025-03-01",
        "last_day": "2025-02-28",
        "time_zone": trade.ZONE,
        "time_dimensions": ["orders.placed_at"],
    }
    assert list(output["totals"]) == ["revenue", "order_value"]  # Distinct counts do not add up.
    assert len(output["notes"]) == 2
    change = ask("compare_periods", metric="paid_share", period="2025-02")["columns"][2]
    assert change["unit"] == "percentage points"


@pytest.mark.parametrize(
    ("arguments", "code", "field", "accepted"),
    [
        ({"metrics": ["revenu"]}, "unknown_metric", "metrics[0]", "revenue"),
        ({"dimensions": ["colour"]}, "unknown_dimension", "dimensions[0]", "customers.region"),
        ({"dimensions": ["name"]}, "ambiguous_dimension", "dimensions[0]", "products.name"),
        ({"filters": region("North", "Atlantis")}, "unknown_value", "filters[0].values[1]", "O'Hare"),
        ({"filters": region("' OR 1=1 --")}, "unknown_value", "filters[0].values[0]", "North"),
        (
            {"filters": [{"dimension": "vip", "values": ["maybe"]}]},
            "unknown_value",
            "filters[0].values[0]",
            True,
        ),
        ({"filters": region()}, "invalid_value", "filters[0].values", None),
        (
            {"filters": [{"dimension": "freight", "op": "gt", "values": ["x"]}]},
            "invalid_value",
            "filters[0].values[0]",
            None,
        ),
        ({"period": "2025-13"}, "invalid_period", "period", None),
        ({"period": "[2025-02-01, 2025-01-01)"}, "invalid_period", "period", None),
        ({"period": "2025", "time_dimension": "status"}, "not_a_time", "time_dimension", None),
        (
            {"metrics": ["credit"], "period": "2025"},
            "no_time_dimension",
            "time_dimension",
            "orders.placed_at",
        ),
        ({"metrics": ["net"], "dimensions": ["category"]}, "unrelated", "", None),
        ({"metrics": ["net"], "grain": "hour"}, "invalid_value", "grain", None),
        ({"order_by": "status"}, "unknown_column", "order_by", "revenue"),
        ({"model": "oracle"}, "unknown_model", "model", "pg"),
    ],
)
def test_what_cannot_be_answered_is_refused(ask, arguments, code, field, accepted):
    error = ask("aggregate_metric", refused="invalid", **{"metrics": ["revenue"]} | arguments)
    assert (error.code, error.field) == (code, field)
    assert accepted is None or accepted in error.accepted


def test_two_models_with_one_metric_need_a_name(company):
    error = company.client().call("aggregate_metric", {"metrics": ["revenue"]}).error
    assert (error.code, error.accepted) == ("model_needed", ["duck", "pg"])


def test_another_tenants_values_are_never_offered(ask):
    described = ask("describe_model")
    assert values_of(described, "customers.region")["values"] == ["North", "O'Hare", "east_china"]
    assert "isl" not in str(described) and "globex" not in str(described)
    for said in ("the island", "secret isl"):
        error = ask(
            "rank_entities", metric="revenue", dimension="status", filters=region(said), refused="invalid"
        )
        assert error.code == "unknown_value" and "secret_isle" not in str(error)
    assert ask("describe_model", dimension="region", search="the island")["values"] == []
    assert ask("describe_model", tenant="globex", dimension="region", search="the island")["values"] == [
        "secret_isle"
    ]


def test_a_row_filter_bounds_figures_and_values(ask):
    assert ask("aggregate_metric", metrics=["credit"], filters=region("EC"))[
        "rows"
    ]  # Now it is known to exist.
    error = ask("aggregate_metric", role="north", metrics=["credit"], filters=region("EC"), refused="invalid")
    assert error.accepted == ["North"]
    north = sum(row["credit"] for row in trade.ROWS["acme"]["customers"] if row["region"] == "North")
    assert ask("aggregate_metric", role="north", metrics=["credit"])["rows"] == [[f"{north:.2f}"]]


def test_masked_columns_give_no_values_and_no_wrong_figures(ask):
    described = ask("describe_model", role="masked")
    assert values_of(described, "customers.card") == {"name": "customers.card", "masked": True}
    assert {"cards", "margin"}.isdisjoint(each["name"] for each in described["models"][0]["metrics"])
    card = [{"dimension": "card", "values": ["40000001"]}]
    error = ask("aggregate_metric", role="masked", metrics=["credit"], filters=card, refused="invalid")
    assert error.accepted == []
    assert "4000" not in str(ask("query_dataset", role="masked", dataset="customers")["rows"])
    for role, arguments in [
        ("masked", {"metrics": ["cards"]}),
        ("masked", {"metrics": ["margin"]}),
        ("keyless", {"metrics": ["revenue"], "dimensions": ["region"]}),
    ]:
        assert ask("aggregate_metric", role=role, refused="denied", **arguments).code == "masked_column"


def test_a_denied_table_is_refused_and_not_described(ask):
    assert ask("aggregate_metric", role="no_refunds", metrics=["net"], refused="denied").message.endswith(
        "finance."
    )
    assert "refund" not in str(ask("describe_model", role="no_refunds"))
    assert "net" not in ask("aggregate_metric", role="no_refunds", metrics=["x"], refused="invalid").accepted


def test_a_held_call_runs_with_what_the_approver_saw(company, ask):
    arguments = {"model": ask.model, "metric": "margin", "period": "March 2025", "filters": region("华东")}
    client = company.client("acme", "careful", ["agent", "careful"])
    held = client.call("compare_periods", arguments)
    assert held.status == "pending_approval"
    company.client("acme", "boss", ["approver"]).approve(held.call_id)
    assert client.wait(held.call_id).output == ask("compare_periods", **arguments) | {"call_id": held.call_id}


def test_rows_are_cut_at_the_limit_but_totals_are_whole(ask):
    arguments = {"metrics": ["revenue", "buyers"], "grain": "day", "totals": True}
    whole, cut = ask("aggregate_metric", **arguments), ask("aggregate_metric", role="few_rows", **arguments)
    assert (whole["truncated"], cut["truncated"]) == (False, True)
    assert cut["rows"] == whole["rows"][: len(cut["rows"])] and cut["totals"] == whole["totals"]
    assert ask("describe_model", role="few_rows")["models"][0]["metrics"]


def test_medians_and_rounding_are_alike_on_both_engines(ask):
    paid = [o["freight"] for o in trade.ROWS["acme"]["orders"] if o["freight"]]
    [[middle, rounded]] = ask("aggregate_metric", metrics=["middle_freight", "rounded"])["rows"]
    assert middle == pytest.approx(float(statistics.median(paid)), abs=1e-9)
    assert float(rounded) == float(round(statistics.mean(paid), 1))


def test_a_value_is_found_among_more_than_can_be_listed(ask):
    filters = [{"dimension": "customers.name", "values": ["ACME_9"]}]
    assert ask("aggregate_metric", role="few_rows", metrics=["credit"], filters=filters)["filters"][0][
        "values"
    ] == ["acme 9"]


def test_records_are_listed_once_each(ask):
    rows = trade.ROWS["acme"]
    with_tea = {line["order_id"] for line in rows["lines"] if line["product_id"] in (3, 6)}
    wanted = [o for o in rows["orders"] if o["order_id"] in with_tea and (o["freight"] or 0) >= 100.5]
    filters = [
        {"dimension": "category", "values": ["TEA"]},
        {"dimension": "freight", "op": "ge", "values": [100.5]},
    ]
    output = ask(
        "query_dataset", dataset="Orders", fields=["order_id", "area"], filters=filters, order_by="freight"
    )
    assert [row[0] for row in output["rows"]] == [
        o["order_id"] for o in sorted(wanted, key=lambda o: o["freight"])
    ]
    assert ask("query_dataset", dataset="orders", fields=["category"], refused="invalid").code == "unrelated"


def test_a_day_in_a_filter_is_a_whole_day_in_the_models_zone(ask):
    placed = [each["placed_at"] for each in trade.ROWS["acme"]["orders"] if each["placed_at"]]
    days = [each.astimezone(ZoneInfo(trade.ZONE)).date() for each in placed]
    day = days[0]
    counts = {"in": days.count(day), "le": sum(d <= day for d in days), "gt": sum(d > day for d in days)}
    for op, count in counts.items():
        filters = [{"dimension": "placed_at", "op": op, "values": [str(day)]}]
        assert ask("aggregate_metric", metrics=["order_count"], filters=filters)["rows"] == [[count]]


@pytest.mark.parametrize("baseline", ["previous_period", "同比", "last year"])
def test_a_running_period_meets_as_many_days(ask, baseline):
    today = datetime.now(ZoneInfo(trade.ZONE)).date()
    output = ask("compare_periods", metric="revenue", period="this year", baseline=baseline)
    first = today.replace(month=1, day=1)
    assert output["period"]["end"] == str(max(today, first + timedelta(1)))
    assert output["baseline"]["start"] == str(first.replace(year=today.year - 1))
    days = [
        datetime.fromisoformat(output[side]["end"]).timetuple().tm_yday for side in ("period", "baseline")
    ]
    assert abs(days[0] - days[1]) <= 1  # One of the years may have 29 February.


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("aggregate_metric", {"metrics": ["credit"], "filters": [{"dimension": "card", "op": "is_null"}]}),
        (
            "aggregate_metric",
            {"metrics": ["credit"], "filters": [{"dimension": "card", "op": "gt", "values": ["3"]}]},
        ),
        ("query_dataset", {"dataset": "customers", "order_by": "card"}),
    ],
)
def test_a_masked_column_is_not_compared_or_sorted(ask, tool, arguments):
    assert ask(tool, role="masked", refused="denied", **arguments).code == "masked_column"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("aggregate_metric", {"metrics": ["revenue"]}),
        ("aggregate_metric", {"metrics": ["revenue"], "grain": "month"}),
        ("compare_periods", {"metric": "revenue"}),
        ("rank_entities", {"metric": "revenue", "dimension": "region"}),
        ("query_dataset", {"dataset": "orders"}),
    ],
)
def test_an_empty_result_says_which_dates_have_data(ask, tool, arguments):
    placed = [row["placed_at"] for row in trade.ROWS["acme"]["orders"] if row["placed_at"]]
    first, last = (end(placed).astimezone(ZoneInfo(trade.ZONE)).date() for end in (min, max))
    note = f"orders.placed_at has data only from {first} to {last}."
    assert note in ask(tool, period="2019", **arguments)["notes"]
    assert note not in ask(tool, period="2025", **arguments).get("notes", [])


def test_what_is_left_out_is_said(ask):
    nobody = [{"dimension": "customers.name", "op": "contains", "values": ["nobody"]}]
    assert ask("query_dataset", dataset="orders", filters=nobody)["notes"] == ["No rows match."]
    worst = ask("rank_entities", metric="order_count", dimension="customers.name", order="bottom", limit=12)
    assert "acme 11" not in str(worst["rows"])
    assert worst["notes"] == ["Values of customers.name without any rows, whose figure is 0, are not ranked."]


def test_a_listed_quantity_has_a_unit_and_a_key_has_none(ask):
    listed = ask("query_dataset", dataset="lines", fields=["orders.order_id", "quantity", "amount"], limit=1)
    assert [column.get("unit") for column in listed["columns"]] == [None, "unspecified", "USD"]
