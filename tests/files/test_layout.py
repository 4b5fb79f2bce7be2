import pytest

CLEAN = "id,name,price\n1,Zoë,2.5\n2,Bo,3.0\n"
ROWS = [("1", "Zoë", "2.5"), ("2", "Bo", "3.0")]
UNITS = CLEAN.replace("\n", "\n,,(EUR)\n", 1)

SAME_AS_CLEAN = {
    "semicolons and decimal commas": (CLEAN.replace(",", ";").replace(".", ","), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "bars": (CLEAN.replace(",", "|"), {}),
    "sep line": ("\ufeffsep=^\r\n" + CLEAN.replace(",", "^"), {}),
    "byte-order mark": ('\ufeff"id"' + CLEAN[2:], {}),
    "mixed line ends": ("id,name,price\r\n1,Zoë,2.5\r2,Bo,3.0", {}),
    "padding": ('id , name,price\t\n 1,  "Zoë",2.5 \n2,\u00a0Bo,3.0\n', {}),
    "decomposed accents": (CLEAN.replace("ë", "e\u0308"), {}),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n\n  \n,,\n"), {}),
    "trailing columns": (CLEAN.replace("\n", ",,\n"), {}),
    "trailing columns in the header": (CLEAN.replace("\n", ",,\n", 1), {}),
    "title": ("Prices\n" + CLEAN, {}),
    "title with a comma": ("Prices, 2024\n\n" + CLEAN, {}),
    "export details": ("Prices,,\nDate:,2024-01-01,\nBy:,Ann,\n" + CLEAN, {}),
    "repeated header": (CLEAN.replace("2,Bo", "id,name,price\n2,Bo"), {}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "header row": ("a,b,c\n" + CLEAN, {"header_row": 2}),
    "data row": (UNITS, {"data_row": 3}),
    "footer": (CLEAN + "Total,,5.5\n\nEnd of report\n", {"footer_rows": 2}),
}
REFUSED = {
    "cp1252": (CLEAN.encode("cp1252"), 2, "encoding"),
    "late bad byte": (b"a,b\n" + b"1,x\n" * 9000 + b"2,SECRET\xe9\n", 9002, "encoding"),
    "utf-16": (CLEAN.encode("utf-16"), 1, "encoding"),
    "utf-16 without a mark": ("a,b\n".encode("utf-16-le"), 1, "encoding"),
    "extra cell": ('a,b\n1,"x\ny"\n\n2,SECRET,z\n3,x\n', 5, "delimiter"),
    "short row": (CLEAN + "3,SECRET\n", 4, "pad_short_rows"),
    "unclosed quote": ('a,b\n1,"SECRET\n2,x\n', 2, "quote"),
    "no header": ("1,SECRET\n2,Bo\n", 1, "header_row"),
    "no header, an address": ("SECRET,ann@example.com\nBo,\n", 1, "header_row"),
    "no header, a value that recurs": ("SECRET,Berlin\nBo,Paris\nCy,Berlin\n", 1, "header_row"),
    "no header, codes": ("SECRET,123-45-6789\nBo,987-65-4321\n", 1, "header_row"),
    "stray wide row": ("a,b\nx,y\n\nx,SECRET,z\nx,y\n", 4, "header_row"),
    "group names": (",Item,,Money\nid,name,kind,price\n1,SECRET,x,2\n", 2, "header_row"),
    "comma in the only column": ("name\nAnn\nSECRET, John\nBo\n", 3, "header_row"),
    "decimal commas in the only column": ("price\n1,5\n2,5\n", 2, "header_row"),
    "units": (UNITS, 2, "data_row"),
    "rule": ("a,b\n---,-\nx,y\n", 2, "data_row"),
    "one unit": ("name,weight\n,kg\nx,1\n", 2, "data_row"),
    "second header": ("a,b\nnet,SECRET\n1,2\n", 2, "data_row"),
    "total": (CLEAN + "Total,SECRET,5.5\n", 4, "footer_rows to 1"),
    "total and note": (CLEAN + ",Total:,5.5\nSECRET\n", 4, "footer_rows to 2"),
    "note": (CLEAN + ",,\nSource: SECRET,,\n", 5, "footer_rows to 1"),
}
OTHER_SHAPES = [
    ('a,b\n1,"x\r\n\r\n""y"",\tz"\n', {}, ["a", "b"], [("1", 'x\n\n"y",\tz')]),
    ('a,b\n1,5" pipe\\\n', {}, ["a", "b"], [("1", '5" pipe\\')]),
    ('a\tb\n1\t"Al" Y\n', {"quote": ""}, ["a", "b"], [("1", '"Al" Y')]),
    ("a,b\n", {}, ["a", "b"], []),
    ("a\nx y\nz\n", {}, ["a"], [("x y",), ("z",)]),
    ("a,b\n1\n", {"pad_short_rows": True}, ["a", "b"], [("1", None)]),
    ("1,x\n", {"header_row": 0}, ["column_1", "column_2"], [("1", "x")]),
    ("a,b\nBP,1\nTotal,2\n", {"footer_rows": 0}, ["a", "b"], [("BP", "1"), ("Total", "2")]),
    ("k,2023,2024\nx,1,2\n", {}, ["k", "2023", "2024"], [("x", "1", "2")]),
    (
        ",a,A,a_2\n0,1,2,3\n",
        {"number_repeated_names": True},
        ["column_1", "a", "A_3", "a_2"],
        [("0", "1", "2", "3")],
    ),
    (",a\n0,x\n1,y\n", {}, ["column_1", "a"], [("0", "x"), ("1", "y")]),
    (
        '"x"" --","two\nlines",line,v\n1,2,3,4\n',
        {},
        ['x" --', "two lines", "line", "v"],
        [("1", "2", "3", "4")],
    ),
    ("c1,c0\n1,2.5\n", {}, ["c1", "c0"], [("1", "2.5")]),
]


@pytest.mark.parametrize(("content", "options"), SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_reads_like_the_clean_file(source, content, options):
    table = source.write(content).table(**options)
    assert (table.columns, table.rows) == (["id", "name", "price"], ROWS)


@pytest.mark.parametrize(("content", "line", "fix"), REFUSED.values(), ids=REFUSED)
def test_refusal_names_the_line_and_the_fix(source, content, line, fix):
    message = str(source.write(content).refusal())
    assert message.startswith(f"t.csv, line {line}: ")
    assert fix in message
    assert "SECRET" not in message


@pytest.mark.parametrize(("content", "options", "columns", "rows"), OTHER_SHAPES)
def test_other_shapes(source, content, options, columns, rows):
    table = source.write(content).table(**options)
    assert (table.columns, table.rows) == (columns, rows)


def test_a_repeated_name_needs_the_option(source):
    assert "number_repeated_names to call it 'Name_2'" in str(source.write("name,Name\nx,y\n").refusal())


def test_two_delimiters_that_fit_equally_need_the_option(source):
    assert "delimiter" in str(source.write("a;b,c\nx;y,z\n").refusal())
    assert source.table(delimiter=";").columns == ["a", "b,c"]
