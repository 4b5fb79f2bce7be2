"""Earlier results, handed to the tools that draw and export them."""

import io
import json

import openpyxl
import pytest

from callwarden.client.errors import NotFound
from tests.analytics.gallery import content, workspace
from tests.support.service import cli, eventually, serving

RULES = """
package callwarden.rules

has(role) if role in input.caller.roles

deny contains "No salaries." if {
    has("demoted")
    input.tool.name in {"payroll", "run_sql"}
    "salaries" in input.query.tables
}

deny contains "No orders." if {
    has("demoted")
    input.tool.name == "aggregate_metric"
    "orders.amount" in input.query.columns
}

row_filters contains {"source": "shop", "table": "salaries", "column": "team", "value": "Sales"} if {
    has("narrowed")
    input.tool.name == "payroll"
}

deny contains "Pay stays in the house." if {
    has("by_column")
    input.tool.name == "export_report"
    "salaries.pay" in input.query.columns
}

deny contains "That is confidential." if {
    has("by_label")
    input.tool.name == "export_report"
    "confidential" in input.tool.labels
}

masks contains {"source": "shop", "table": "salaries", "column": "pay", "mask": "null"} if {
    has("by_mask")
    input.tool.name == "export_report"
}

require_approval contains "Someone must look." if {
    has("by_approval")
    input.tool.name == "export_report"
    "salaries" in input.query.tables
}
"""
ORDERS = {"sql": "SELECT id, region, amount FROM orders ORDER BY id"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(
        workspace(tmp_path_factory.mktemp("references") / "w", {"rego/rules.rego": RULES})
    ) as service:
        assert service.health()["problems"] == []
        yield service


def export(client, *results):
    return client.call(
        "export_report", {"title": "T", "format": "excel", "results": [each.call_id for each in results]}
    )


def rows_of(client, *results):
    made = export(client, *results)
    assert made.status == "ok", made.error
    return list(openpyxl.load_workbook(io.BytesIO(content(client, made, "xlsx"))).active.values)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"idempotency_key": "k"},
        {"max_output_bytes": 2000},
        {"idempotency_key": "p", "max_output_bytes": 2000},
    ],
)
def test_a_reference_gives_every_row_however_the_result_was_kept(service, options):
    client = service.client()
    rows = rows_of(client, client.call("run_sql", ORDERS, **options))
    assert [row[0] for row in rows] == ["Id", *range(10_000)]


def test_each_analytics_output_has_its_own_id_also_from_the_cache(service):
    client, asked = service.client(), {"metrics": ["sales"], "dimensions": ["channel"]}
    first, second = (client.call("aggregate_metric", asked) for _ in range(2))
    assert (first.output["call_id"], second.output["call_id"]) == (first.call_id, second.call_id)
    assert len(rows_of(client, second)) == 4


def test_a_model_is_told_the_id_of_a_sql_result(service):
    call = {"type": "tool_use", "id": "t1", "name": "payroll", "input": {}}
    client = service.client()
    turn = client.run_turn("anthropic", {"role": "assistant", "content": [call]})
    [result] = turn.results
    assert result.call_id in json.dumps(turn.messages)
    assert set(result.output) == {"columns", "rows", "truncated"}


@pytest.mark.parametrize("key", ["", "theirs"])
@pytest.mark.parametrize("who", [("acme", "other"), ("globex", "bot")])
def test_another_callers_id_looks_unknown(service, who, key):
    theirs, client = service.client().call("payroll", {}, idempotency_key=key), service.client(*who)
    refused, unknown = (
        export(client, theirs),
        client.call("export_report", {"title": "T", "results": ["nothing"]}),
    )
    assert (refused.status, refused.error.code, refused.error.field) == (
        "invalid",
        "unknown_result",
        "results[0]",
    )
    assert refused.error.message == unknown.error.message
    assert "Make that call again" in unknown.error.message


@pytest.mark.parametrize(
    ("tool", "arguments", "role"),
    [
        ("payroll", {}, "demoted"),
        ("payroll", {}, "narrowed"),
        ("aggregate_metric", {"metrics": ["sales"], "dimensions": ["region"]}, "demoted"),
    ],
)
def test_nothing_made_from_a_result_outlives_the_right_to_read_it(service, tool, arguments, role):
    before, after = service.client("acme", "ann"), service.client("acme", "ann", ("agent", role))
    table = before.call(tool, arguments)
    chart = before.call("create_chart", {"result": table.call_id})
    report = export(before, chart)
    for made in (chart, report):
        file = made.output["files"][0]["id"]
        assert b"".join(before.download(file))
        with pytest.raises(NotFound, match="no such artifact"):
            b"".join(after.download(file))
    assert [export(after, each).error.code for each in (table, chart)] == ["rights_changed"] * 2
    assert export(after, after.call("echo", {"value": [{"a": 1}]})).status == "ok"


@pytest.mark.parametrize(
    ("role", "said"),
    [("by_column", "Pay stays"), ("by_label", "confidential"), ("by_mask", "Policy hides rows or columns")],
)
def test_policy_judges_an_export_by_what_was_read_even_through_a_chart(service, role, said):
    client = service.client("acme", role, ("agent", role))
    table = client.call("payroll", {})
    for result in (table, client.call("create_chart", {"result": table.call_id})):
        refused = export(client, result)
        assert refused.status == "denied" and said in refused.error.message
    assert export(client, client.call("run_sql", {"sql": "SELECT region FROM orders LIMIT 1"})).status == "ok"


def test_an_export_can_wait_for_approval(service):
    client = service.client("acme", "careful", ("agent", "by_approval"))
    held = export(client, client.call("payroll", {}))
    assert held.status == "pending_approval"
    service.client("acme", "boss", ("approver",)).approve(held.call_id)
    assert content(client, client.wait(held.call_id), "xlsx").startswith(b"PK")


def test_an_erasure_empties_the_memory(service):
    client = service.client("initech", "gone")
    table = client.call("echo", {"value": [{"a": 1}]})
    assert export(client, table).status == "ok"
    erased = cli(
        "audit",
        "erase",
        "--workspace",
        service.root,
        "--tenant",
        "initech",
        "--call",
        table.call_id,
        "--note",
        "asked",
        "--yes",
    )
    assert erased.returncode == 0, erased.stderr
    eventually(lambda: export(client, table).status == "invalid")


def test_a_plan_passes_call_ids_between_its_steps(service):
    compared = {"metric": "sales", "period": "November 2025", "dimensions": ["region"]}
    reported = {"title": "T", "format": "excel", "results": ["${steps.chart.call_id}", "${change.call_id}"]}
    steps = [
        {"id": "change", "tool": "compare_periods", "arguments": compared},
        {"id": "chart", "tool": "create_chart", "arguments": {"result": "${steps.change.call_id}"}},
        {"id": "report", "tool": "export_report", "arguments": reported},
    ]
    client = service.client()
    done = client.wait(client.run_plan({"steps": steps, "result": "${report}"}).call_id)
    assert done.status == "ok", done.error
    [file] = done.output["result"]["files"]
    book = openpyxl.load_workbook(io.BytesIO(b"".join(client.download(file["id"]))))
    assert book.sheetnames == ["Sales by region", "Sales by region (2)", "Summary"]


@pytest.mark.parametrize("by", ["call", "containing"])
def test_an_erasure_reaches_the_files_made_from_a_result(service, by):
    client = service.client(f"erasing_{by}")
    table, other = (
        client.call("echo", {"value": [{"name": name, "pay": 1}]}) for name in ('Zoë "Z" O\'Hare', "Bo")
    )
    chart = client.call("create_chart", {"result": table.call_id})
    made = [chart, export(client, table), export(client, chart, other)]
    large = export(client, client.call("echo", {"value": [{"name": "x" * 1000}] * 300}))
    spared = export(client, other)
    target = table.call_id if by == "call" else 'Zoë "Z" O\'Hare'
    options = ["-w", service.root, "--tenant", f"erasing_{by}", f"--{by}", target, "--note", "asked", "--yes"]
    erased = cli("audit", "erase", *options)
    assert erased.returncode == 0, erased.stderr
    for each in made + [large] * (by == "containing"):
        for file in each.output["files"]:
            with pytest.raises(NotFound):
                b"".join(client.download(file["id"]))
    for each in [spared] + [large] * (by == "call"):
        assert content(client, each, "xlsx").startswith(b"PK")
