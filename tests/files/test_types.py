import pytest

NUMBER = {"types": {"v": "number"}}
TIMESTAMPTZ = "TIMESTAMP WITH TIME ZONE"

# The cells of one column, its type, and its values; "|" separates cells.
CONVERTED = [
    ("1|-2|", "BIGINT", "1|-2|"),
    ("12.0|3.0", "BIGINT", "12|3"),
    ("9007199254740993|1", "BIGINT", "9007199254740993|1"),
    ("12345678901234567890123|1", "HUGEINT", "12345678901234567890123|1"),
    ("12345678901234567.89|0.1", "DECIMAL(38,2)", "12345678901234567.89|0.10"),
    ("1.123456789012345678|2", "DECIMAL(38,18)", "1.123456789012345678|2.000000000000000000"),
    ("0.30000000000000004|1.5", "DOUBLE", "0.30000000000000004|1.5"),
    ("1.5e-300|-Infinity", "DOUBLE", "1.5e-300|-inf"),
    ("1.2345E+03|5e-02", "DECIMAL(18,2)", "1234.50|0.05"),
    ("1,234.50|.5|+2", "DECIMAL(18,2)", "1234.50|0.50|2.00"),
    ("1.234,5|7", "DECIMAL(18,1)", "1234.5|7.0"),
    ("1.234|0.125", "DECIMAL(18,3)", "1.234|0.125"),
    ("1,234|1,234,567", "BIGINT", "1234|1234567"),
    ("12,34,567|1", "BIGINT", "1234567|1"),
    ("1\u202f234,5|1 000", "DECIMAL(18,1)", "1234.5|1000.0"),
    ("1'234.5|2", "DECIMAL(18,1)", "1234.5|2.0"),
    ("(3.25)|4.5-|−1", "DECIMAL(18,2)", "-3.25|-4.50|-1.00"),
    ("$1,200.50|-$3|$-4|($5)|$ (6)", "DECIMAL(18,2)", "1200.50|-3.00|-4.00|-5.00|-6.00"),
    ("12,50 €|-3 €", "DECIMAL(18,2)", "12.50|-3.00"),
    ("12.5%|-3 %", "DECIMAL(18,3)", "0.125|-0.030"),
    ("n/a|1|NULL|#DIV/0!|-|NaN", "BIGINT", "|1||||"),
    ("TRUE|false|", "BOOLEAN", "true|false|"),
    ("2024-02-29|0001-01-01|0000-00-00", "DATE", "2024-02-29|0001-01-01|"),
    ("01/02/2024|31/1/2024|2024-03-04", "DATE", "2024-02-01|2024-01-31|2024-03-04"),
    ("01/02/2024|1/31/2024", "DATE", "2024-01-02|2024-01-31"),
    ("01.01.2024|2.2.2024", "DATE", "2024-01-01|2024-02-02"),
    (
        "2024/1/2|3 Sept 2024|March 1st, 2024|04-MAY-2024",
        "DATE",
        "2024-01-02|2024-09-03|2024-03-01|2024-05-04",
    ),
    ("2024-01-02T03:04:05.5|2024-01-03", "TIMESTAMP", "2024-01-02 03:04:05.5|2024-01-03 00:00:00"),
    ("2024/1/2 3:04 PM|1/31/2024 12:00:01 am", "TIMESTAMP", "2024-01-02 15:04:00|2024-01-31 00:00:01"),
    (
        "2024-01-02T03:04Z|2024-01-02 03:04:05 -0230",
        TIMESTAMPTZ,
        "2024-01-02 03:04:00+00|2024-01-02 05:34:05+00",
    ),
    ("09:30|12:15 PM|23:59:59", "TIME", "09:30:00|12:15:00|23:59:59"),
]
WITH_OPTIONS = [
    ("1.234|2", {"decimal_mark": ","}, "1234|2"),
    ("1.234|2", {"decimal_mark": "."}, "1.234|2.000"),
    ("01/02/2024", {"date_order": "mdy"}, "2024-01-02"),
    ("01/02/2024", {"date_order": "mdy", "tables": {"t": {"date_order": "dmy"}}}, "2024-02-01"),
    ("1/31/49|2/29/00|1/2/50", {"first_year": 1950}, "2049-01-31|2000-02-29|1950-01-02"),
    ("24-01-02|3-Feb-24", {"first_year": 2000, "date_order": "ymd"}, "2024-01-02|2024-02-03"),
    ("007|1e3", NUMBER, "7|1000"),
    ("1.10|1.1", {"types": {"V": "text"}}, "1.10|1.1"),
    ("20240131", {"types": {"v": "date"}}, "2024-01-31"),
    ("Yes|n|1", {"types": {"v": "boolean"}}, "true|false|true"),
    ("2:15", {"types": {"v": "time"}}, "02:15:00"),
    ("1|-999|?", {"null_values": ["-999", "?"]}, "1||"),
    ("|", NUMBER, "|"),
]
TEXT = [
    "01234|12345",
    "12345|EC1 4SD",
    "+4930123456|+4930123457",
    "612 345 678|712 345 678",
    "12E3|45E6",
    "(206)|(503)",
    "1" * 40 + "|1",
    "$1|€2",
    "5%|7",
    "NA|NO|null",
    "1.2.10|1.3.11",
    "12-34-56|40-47-84",
    "2:15|3:10",
    "1|٣",
    "2024-01-02 03:04:05.1234567",
    "10 Marketing 2024",
]
REFUSED = [
    ("7|1.234", {}, 3, "decimal_mark to '.' or ','"),
    ("1,234", {}, 2, "decimal_mark"),
    ("1,5|2|2.5", {}, 4, "another decimal_mark"),
    ("1.5", {"decimal_mark": ","}, 2, "does not fit decimal_mark"),
    ("01/01/2024|01/02/2024", {}, 3, "date_order to 'dmy' or 'mdy'"),
    ("31/01/2024|01/31/2024", {}, 3, "another date_order"),
    ("01/31/2024", {"date_order": "dmy"}, 2, "does not fit date_order"),
    ("1/31/24", {}, 2, "first_year"),
    ("2024-01-01|2023-02-29", {}, 3, "no such day"),
    ("31.04.2024", {}, 2, "no such day"),
    ("2024-01-02 03:04Z|2024-01-02 03:05", {}, 3, "no time zone"),
    ("1|about 5", NUMBER, 3, "not a number"),
    ("1" * 40, NUMBER, 2, "digits"),
]


def column(source, cells):
    return source.write("id;v\n" + "".join(f"{at};{cell}\n" for at, cell in enumerate(cells.split("|"))))


def values(table):
    return "|".join(value or "" for _, value in table.rows)


@pytest.mark.parametrize(
    ("cells", "kind", "expected"), CONVERTED + [(text, "VARCHAR", text) for text in TEXT]
)
def test_column_gets_its_type_and_values(source, cells, kind, expected):
    table = column(source, cells).table()
    assert (table.types[1], values(table)) == (kind, expected)


@pytest.mark.parametrize(("cells", "options", "expected"), WITH_OPTIONS)
def test_options_settle_a_column(source, cells, options, expected):
    assert values(column(source, cells).table(**options)) == expected


@pytest.mark.parametrize(("cells", "options", "line", "fix"), REFUSED)
def test_refusal_names_the_place_and_keeps_the_value_for_the_operator(source, cells, options, line, fix):
    error = column(source, cells).refusal(**options)
    value = cells.split("|")[line - 2]
    assert str(error).startswith(f"t.csv, line {line}, column 'v': ")
    assert fix in str(error)
    assert "read.tables.t." in str(error)
    assert value not in str(error)
    assert value in error.__notes__[0]


def test_one_column_settles_another(source):
    table = source.write("a;b;c;d\n1.234;2,5;01/02/2024;13/02/2024\n").table()
    assert table.rows == [("1234", "2.5", "2024-02-01", "2024-02-13")]


def test_columns_that_disagree_settle_nothing(source):
    assert "column 'a'" in str(source.write("a;b;c\n1.234;2,5;2.5\n").refusal())


def test_last_row_of_a_long_file_decides(source):
    table = source.write("a,b,c\n" + "1,1,01/02/2024\n" * 130_000 + "01,0.25,02/13/2024\n").table()
    assert table.types == ["VARCHAR", "DECIMAL(18,2)", "DATE"]
    assert (table.rows[0], table.rows[-1]) == (("1", "1.00", "2024-01-02"), ("01", "0.25", "2024-02-13"))
