"""Charts and dashboards, drawn in the jail and read back."""

import io
import json
from decimal import Decimal
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from callwarden_analytics.pictures import fonts, formats
from callwarden_analytics.pictures.chart import chart_of
from callwarden_analytics.pictures.declarations import KINDS
from callwarden_analytics.pictures.points import points_of
from callwarden_analytics.pictures.rendering import draw
from callwarden_analytics.pictures.tables import tables_in
from callwarden_policy.errors import Invalid
from tests.analytics.gallery import content, workspace
from tests.support.browser import chromium, watched_page
from tests.support.service import cli, serving

MARKUP = [
    "<script>alert(1)</script>",
    '\\"+(1+1)+\\"\' + 2',
    "a.b[0] {x}",
    "</svg><img src=x>",
    "__proto__",
    "constructor",
]
SALES = {"metrics": ["sales"], "period": "2025", "grain": "month", "dimensions": ["channel"]}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(workspace(tmp_path_factory.mktemp("pictures") / "w")) as service:
        yield service


@pytest.fixture(scope="module")
def client(service):
    return service.client()


def ok(client, tool, **arguments):
    result = client.call(tool, arguments)
    assert result.status == "ok", result.error
    return result


def texts(svg):
    return ["".join(node.itertext()) for node in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def chart(rows, **asked):
    return chart_of(tables_in(rows, "data")[""], asked)


def test_a_comparison_is_drawn_with_its_periods_and_unit(client):
    table = ok(client, "compare_periods", metric="sales", period="November 2025", dimensions=["region"])
    made = ok(client, "create_chart", result=table.output["call_id"])
    assert made.output["drawn"] == {"x": ["region"], "y": ["baseline", "sales"]}
    assert {"Sales by region", "Oct 2025", "Nov 2025", "Sales (USD)", "East"} <= set(
        texts(content(client, made, "svg"))
    )
    assert 1550 <= Image.open(io.BytesIO(content(client, made, "png"))).width <= 1650
    values = json.loads(content(client, made, "vl.json"))["data"]["values"]
    assert {row["category"]: row["value"] for row in values if row["series"] == "Nov 2025"} == {
        row[0]: float(row[1]) for row in table.output["rows"]
    }


def test_styles_add_up(client):
    made = ok(client, "create_chart", result=ok(client, "aggregate_metric", **SALES).call_id)
    assert made.output["kind"] == "line"
    dark = ok(client, "apply_chart_style", chart=made.call_id, theme="dark", colors=["#ff00aa"])
    last = ok(client, "apply_chart_style", chart=dark.call_id, title="销售额", kind="stacked_bar")
    assert Image.open(io.BytesIO(content(client, last, "png"))).getpixel((3, 3))[:3] == (0x1A, 0x21, 0x2B)
    svg = content(client, last, "svg")
    assert b"#ff00aa" in svg and {"销售额", "2025年1月", "40万"} <= set(texts(svg))
    assert "missing_glyphs" not in last.output


@pytest.mark.parametrize(
    ("tool", "arguments", "code", "field"),
    [
        ("create_chart", {}, "invalid_arguments", "result"),
        ("create_chart", {"data": [{"a": "x", "sales": 1}], "y": ["sale"]}, "unknown_column", "y[0]"),
        ("create_chart", {"data": [{"a": "x"}]}, "not_a_number", "y"),
        ("create_chart", {"data": [{"a": "x", "n": 1}, {"a": "x", "n": 2}]}, "cannot_draw", "x"),
        ("create_chart", {"data": [{"a": "x", "n": -1}], "kind": "pie"}, "cannot_draw", "kind"),
        ("create_chart", {"data": [{"a": "x", "n": 1}], "time_zone": "../etc"}, "invalid_value", "time_zone"),
        ("apply_chart_style", {"chart": "nothing"}, "unknown_result", "chart"),
    ],
)
def test_refusals_name_the_argument(client, tool, arguments, code, field):
    result = client.call(tool, arguments)
    assert (result.status, result.error.code, result.error.field) == ("invalid", code, field)


@pytest.mark.parametrize("kind", KINDS)
def test_text_stays_text(kind):
    name, groups = MARKUP[1], MARKUP[:1] if kind == "pie" else MARKUP
    rows = [{name: a, "</g>": b, name + "n": n + 1} for n, a in enumerate(MARKUP) for b in groups]
    made = chart(rows, kind=kind, title=MARKUP[3], x=name).model_copy(update={"width": 2000, "x_title": name})
    picture = draw(made)
    assert set(MARKUP) <= set(texts(picture.svg))
    tags = {node.tag.rpartition("}")[2] for node in ElementTree.fromstring(picture.svg).iter()}
    assert tags <= {
        "svg",
        "g",
        "path",
        "line",
        "rect",
        "text",
        "tspan",
        "title",
        "defs",
        "linearGradient",
        "stop",
        "clipPath",
    }


def test_what_is_left_out_is_said():
    rows = [{"shop": f"Shop {n}", "sales": n or None} for n in range(100)]
    bars, pie = (points_of(chart(rows, kind=kind)) for kind in ("bar", "pie"))
    assert bars.values == list(range(99, 69, -1))
    assert bars.notes == ["Missing values: 1.", "The 30 largest of 100 categories are shown."]
    assert (sum(pie.values), pie.categories[-1], len(pie.all)) == (sum(range(100)), "Other", 8)
    assert "No data" in texts(draw(chart([])).svg)


def test_long_labels_keep_the_ends_that_tell_them_apart():
    rows = [{"name": "very long words " * 8 + f"model {n}", "sales": n} for n in range(3)]
    assert sum(text.endswith(("model 0", "model 1", "model 2")) for text in texts(draw(chart(rows)).svg)) == 3


def test_columns_of_different_units_do_not_share_an_axis():
    columns = [{"name": "a"}, {"name": "b", "unit": "USD"}, {"name": "c", "unit": "%"}]
    table = {"columns": columns, "rows": [["x", 1, 2]]}
    assert [each.name for each in chart(table).y] == ["b"]
    with pytest.raises(Invalid, match="different units"):
        chart(table, y=["b", "c"])


@pytest.mark.parametrize(
    ("kind", "values", "shown"),
    [
        (
            "DECIMAL(38,4)",
            ["12345678901234567890.1230", "-1.5000"],
            ["12,345,678,901,234,567,890.123", "−1.500"],
        ),
        ("DECIMAL(9,4)", ["5.0000", None], ["5.00", ""]),
        ("HUGEINT", ["9007199254740993"], ["9,007,199,254,740,993"]),
        ("DOUBLE", [1234.5678, 0.00004, "NaN"], ["1,234.57", "0.00004", "NaN"]),
        ("DATE", ["2025-03-04", "infinity"], ["4 Mar 2025", "infinity"]),
        ("TIMESTAMP WITH TIME ZONE", ["2025-07-01T00:30:00+02:00"], ["30 Jun 2025 22:30"]),
        ("VARCHAR", ["1.50", "a\x0bb"], ["1.50", "a\ufffdb"]),
    ],
)
def test_cells(kind, values, shown):
    table = tables_in({"columns": [{"name": "v", "type": kind}], "rows": [[each] for each in values]}, "")[""]
    assert formats.texts(table.columns[0], table.values(table.columns[0]), "en") == shown


@given(st.lists(st.decimals(allow_nan=False, allow_infinity=False, places=6), min_size=1, max_size=5))
@settings(derandomize=True)
def test_an_exact_number_loses_no_digit(numbers):
    table = tables_in(
        {"columns": [{"name": "v", "type": "DECIMAL"}], "rows": [[f"{each:f}"] for each in numbers]}, ""
    )[""]
    shown = formats.texts(table.columns[0], table.values(table.columns[0]), "en")
    assert [Decimal(each.replace(",", "").replace("−", "-")) for each in shown] == numbers


@given(st.text("ab 华，W", max_size=80), st.integers(30, 200))
@settings(derandomize=True, deadline=None)
def test_wrapped_lines_fit_and_lose_nothing(text, room):
    lines = fonts.wrap(text, room, 10)
    assert all(fonts.width(line, 10) <= room + 1e-6 for line in lines)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")


_LABELS = st.sampled_from([None, "", "a", "华东", "Other", "x" * 300, "a\x00\n", *MARKUP]) | st.dates().map(
    str
)
_NUMBERS = st.none() | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False, allow_infinity=False)


@given(
    st.lists(st.fixed_dictionaries({"a": _LABELS, "b": _LABELS, "n": _NUMBERS}), max_size=6),
    st.sampled_from([None, *KINDS]),
    st.sampled_from([None, True]),
)
@settings(derandomize=True, deadline=None, max_examples=80)
def test_any_table_is_drawn_or_refused(rows, kind, labels):
    try:
        picture = draw(chart(rows, kind=kind).model_copy(update={"value_labels": labels}))
    except Invalid:
        return
    assert 700 < picture.width < 900 and "NaN" not in picture.svg


def test_a_dashboard_loads_nothing_and_runs_nothing(client):
    figures = ok(client, "compare_periods", metric="sales", period="November 2025")
    table = ok(client, "echo", value=[{"名称": each, "n": n} for n, each in enumerate(MARKUP)])
    bars = ok(client, "create_chart", result=table.call_id, title="华东")
    results = [each.call_id for each in (figures, bars, table)]
    made = ok(client, "compose_dashboard", title=MARKUP[0], summary=MARKUP[3], results=results)
    with chromium() as browser, watched_page(browser, ["data://"]) as page:
        page.set_content(content(client, made, "html").decode())
        assert page.inner_text("h1") == MARKUP[0]
        assert page.locator("td:first-child").all_inner_texts() == MARKUP
        assert page.locator("dd").first.inner_text() == f"{Decimal(figures.output['rows'][0][0]):,}"
        assert (page.locator("svg").count(), page.locator("script, img, a, link").count()) == (1, 0)
        assert page.get_attribute("meta[http-equiv]", "content").startswith("default-src 'none'")
        assert page.evaluate("getComputedStyle(document.querySelector('main')).display") == "grid"
        loaded = page.evaluate("document.fonts.ready.then(all => [...all].map(face => face.status))")
        assert loaded == ["loaded"] * 3


def test_the_tools_pass_the_linter(service):
    said = cli("tools", "lint", "--workspace", service.root).stdout
    assert not [
        name for name in ("create_chart", "apply_chart", "compose_dash", "export_report") if name in said
    ], said
