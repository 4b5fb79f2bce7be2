import datetime as dt
import zipfile

import openpyxl
import pytest

from callwarden_sandbox.files import workbook


def save(source, name="t.xlsx", edit=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if edit:
        edit(book)
    book.save(source.path(name))
    return source


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        ([1, 2.0, " 3 "], "BIGINT", ["1", "2", "3"]),
        ([1.234, 2], "DECIMAL(18,3)", ["1.234", "2.000"]),
        ([1.234, "1.000,5"], "DECIMAL(18,3)", ["1.234", "1000.500"]),
        ([0.7999999999999999, 1e-7], "DECIMAL(18,7)", ["0.8000000", "0.0000001"]),
        ([12345678901234.56], "DECIMAL(18,2)", ["12345678901234.56"]),
        ([1 / 3], "DOUBLE", ["0.3333333333333333"]),
        ([1.5, "#DIV/0!", None], "DECIMAL(18,1)", ["1.5", None, None]),
        (["01234", 12345, 1.5], "VARCHAR", ["01234", "12345", "1.5"]),
        ([True, False], "BOOLEAN", ["true", "false"]),
        ([dt.date(2024, 1, 2), "31/01/2024"], "DATE", ["2024-01-02", "2024-01-31"]),
        ([dt.datetime(2024, 1, 2, 3, 4, 5)], "TIMESTAMP", ["2024-01-02 03:04:05"]),
        ([dt.time(9, 30)], "TIME", ["09:30:00"]),
        ([dt.timedelta(hours=26, seconds=5)], "VARCHAR", ["26:00:05"]),
    ],
)
def test_cells(source, cells, kind, expected):
    table = save(source, data=[["id", "v"], *enumerate(cells)]).table()
    assert (table.types[1], [value for _, value in table.rows]) == (kind, expected)


def test_offset_table_with_a_title_and_merged_cells(source):
    def merge(book):
        for cells in "B2:D2", "B5:B6", "D5:D6":
            book["data"].merge_cells(cells)

    rows = [[], [None, "Sales"], [], [None, "region", "n", "fee"], [None, "N", 1, 9], [None, None, 2]]
    table = save(source, edit=merge, data=[*rows, [None, None, 3]]).table()
    assert table.rows == [("N", "1", "9"), ("N", "2", None), (None, "3", None)]


def test_refusal_names_the_sheet_and_row(source):
    message = str(save(source, data=[[], ["a", "b"], [1, "01/02/2024"]]).refusal())
    assert message.startswith("t.xlsx, sheet 'data', row 3, column 'b': ")


def test_sheet_names(source):
    def hide(book):
        book["Lists"].sheet_state = "hidden"

    rows = [["a"], [1]]
    save(source, "shop.xlsx", hide, Orders=rows, Staff=rows, Lists=rows, Empty=[])
    assert list(source.tables()) == ["orders", "staff"]
    save(source, "one.XLSX", Sheet1=rows, Sheet2=[[" "]])
    assert list(source.tables()) == ["one", "shop_orders", "shop_staff"]
    assert list(source.tables(tables={"shop_staff": {"skip": True}})) == ["one", "shop_orders"]
    assert list(source.tables(tables={"shop": {"skip": True}})) == ["one"]


def test_formula_gives_its_saved_result_or_is_refused(source):
    save(source, data=[["a", "b"], [1, "=A2+1"]])
    assert "cell B2 has no saved result" in str(source.refusal())
    with zipfile.ZipFile(source.path("t.xlsx")) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(source.path("t.xlsx"), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b"<v />", b"<v>2</v>").replace(b"<v></v>", b"<v>2</v>"))
    assert source.table().rows == [("1", "2")]


def test_far_cell_is_refused_but_far_formatting_is_not(source):
    save(source, edit=lambda book: book["data"].cell(90_000, 900, "x"), data=[["a"], [1]])
    assert "spans over" in str(source.refusal())
    save(
        source, edit=lambda book: setattr(book["data"].cell(90_000, 900), "style", "Good"), data=[["a"], [1]]
    )
    assert source.table().rows == [("1",)]


def test_large_workbook_is_refused(source, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_MB", 0)
    assert "Save it as CSV" in str(save(source, data=[["a"]]).refusal())
