"""Reports, made in the jail and read back by other libraries."""

import io
import zipfile
from datetime import datetime

import openpyxl
import pypdf
import pytest
from PIL import Image

from callwarden_analytics.exports import export_report
from callwarden_policy.errors import Failed
from tests.analytics.gallery import content, workspace
from tests.support.service import serving


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(workspace(tmp_path_factory.mktemp("exports") / "w")) as service:
        yield service.client()


def sql(client, text):
    return client.call("run_sql", {"sql": text}).call_id


def echo(client, value):
    return client.call("echo", {"value": value}).call_id


def export(client, *results, **arguments):
    made = client.call("export_report", {"title": "Report", "results": list(results), **arguments})
    assert made.status == "ok", made.error
    return made, io.BytesIO(content(client, made, ""))


def text_of(file):
    """pypdf reads the two-byte codes of an OpenType font one byte at a time, which adds NULs."""
    return "\n".join(page.extract_text() for page in pypdf.PdfReader(file).pages).replace("\0", "")


@pytest.mark.parametrize(
    ("zone", "moment"),
    [("UTC", datetime(2025, 6, 30, 22, 30)), ("Europe/Berlin", datetime(2025, 7, 1, 0, 30))],
)
def test_ordinary_values_in_excel(client, zone, moment):
    query = "SELECT TIMESTAMPTZ '2025-07-01T00:30:00+02:00' AS placed, '=2*3' AS f, -8 AS n, 'a' || chr(11) || 'b' AS c"
    _, file = export(client, sql(client, query), format="excel", time_zone=zone)
    headings, cells = openpyxl.load_workbook(file).active.rows
    assert headings[0].value == f"Placed ({zone})"
    assert [(each.value, each.data_type) for each in cells] == [
        (moment, "d"),
        ("=2*3", "s"),
        (-8, "n"),
        ("a\ufffdb", "s"),
    ]


def test_excel_neither_rounds_nor_interprets(client):
    cases = {
        "9007199254740993": "9007199254740993",
        "1234567890123456.78::DECIMAL(20, 2)": "1234567890123456.78",
        "19.90::DECIMAL(9, 2)": 19.9,
        "'007'": "007",
        "'{=SUM(1)}'": "{=SUM(1)}",
        "'http://example.com'": "http://example.com",
        "'<r><t>a</t></r>'": "<r><t>a</t></r>",
        "DATE '1850-01-02'": "1850-01-02",
        "DATE '2025-01-02'": datetime(2025, 1, 2),
        "'inf'::DOUBLE": "Infinity",
        "true": True,
        "NULL": None,
        "[1, 2]": "[1, 2]",
    }
    result = sql(client, "SELECT " + ", ".join(f'{each} AS "=c{n}"' for n, each in enumerate(cases)))
    made, file = export(
        client, result, result, format="excel", title="=1+1", summary="=2+2", headings=["a/b:" * 20] * 2
    )
    book = openpyxl.load_workbook(file)
    assert list(book.active.values)[1] == tuple(cases.values())
    assert len(book.sheetnames) == 3 and book["Summary"]["A1"].value == "=1+1"
    assert any("15 digits" in note for note in made.output["notes"])
    with zipfile.ZipFile(file) as archive:
        sheets = [archive.read(name) for name in archive.namelist() if "worksheets/sheet" in name]
    assert not any(b"<f" in each or b"<hyperlink" in each for each in sheets)


def test_pdf_text_is_literal_and_its_fonts_are_embedded(client, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "canary.png")
    cells = [
        "R&D <b>Q3",
        f'<img src="{tmp_path}/canary.png"/>',
        "Αθήνα",
        "华东地区",
        "{nb} **a**",
        "\U0010fffd",
    ]
    made, file = export(client, echo(client, [{"text": each} for each in cells]))
    flat = "".join(text_of(file).split())
    assert [each for each in cells[:-1] if each.replace(" ", "") not in flat] == []
    assert made.output["missing_glyphs"] == ["U+10FFFD"]
    [page] = pypdf.PdfReader(file).pages
    assert not page.images and not page.annotations
    faces = [font["/DescendantFonts"][0]["/FontDescriptor"] for font in page["/Resources"]["/Font"].values()]
    assert any("NotoSansSC" in face["/FontName"] for face in faces)
    assert all({"/FontFile2", "/FontFile3"} & set(face) for face in faces)


def test_a_report_holds_charts_figures_and_totals(client):
    asked = {"metric": "sales", "period": "November 2025", "dimensions": ["region"]}
    table = client.call("compare_periods", asked)
    chart = client.call("create_chart", {"result": table.call_id, "title": "华东 fell"})
    results = (chart.call_id, table.call_id, sql(client, "SELECT * FROM orders WHERE false"))
    text = text_of(export(client, *results, summary="It fell.\r\nA lot.")[1])
    total = f"Overall {float(table.output['totals']['sales']['value']):,.2f}"
    for each in ("华东", "Nov 2025 against Oct 2025", "Sales (USD)", total, "A lot.", "No data"):
        assert each in text
    assert Image.open(export(client, *results, format="image")[1]).width == 1400
    book = openpyxl.load_workbook(export(client, chart.call_id, format="excel")[1])
    assert (book.active.max_row, len(book.active._images)) == (6, 1)


def test_a_tall_chart_shares_the_first_page_with_the_title(client):
    data = [{"name": f"A rather long name {n}", "a": n, "b": 1} for n in range(30)]
    chart = client.call("create_chart", {"data": data, "kind": "bar", "x": "name", "y": ["a", "b"]})
    assert len(pypdf.PdfReader(export(client, chart.call_id, summary="Short.")[1]).pages) == 1


def test_a_chinese_heading_is_not_made_of_english_names(client):
    table = client.call("aggregate_metric", {"metrics": ["sales"], "dimensions": ["region"]})
    assert "Sales by region" in text_of(export(client, table.call_id, title="月报")[1])


def test_a_long_and_wide_table_keeps_every_cell_and_repeats_its_headings(client):
    columns = ", ".join(f"1000000 * {n + 1} + id AS column_{n}" for n in range(24))
    reader = pypdf.PdfReader(export(client, sql(client, f"SELECT id, {columns} FROM orders LIMIT 70"))[1])
    pages = [page.extract_text() for page in reader.pages]
    assert reader.pages[0].mediabox.width > reader.pages[0].mediabox.height
    assert len(pages) > 3 and all("Column" in page for page in pages)
    assert {f"{1_000_000 * (n + 1) + row:,}" for n in range(24) for row in range(70)} <= set(
        " ".join(pages).split()
    )


def test_rows_that_are_left_out_are_said(client):
    made, _ = export(client, sql(client, "SELECT a.id FROM orders a, orders b"), format="image")
    assert made.output["notes"] == [
        "The result was cut, so rows are missing.",
        "The first 50 of 10,000 rows are shown.",
    ]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(export_report._WRITERS, "excel")
    with pytest.raises(Failed, match=r"callwarden\[excel\]"):
        export_report.run(None, {"format": "excel"})
