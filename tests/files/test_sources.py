import subprocess
import sys

import duckdb
import pytest
from pydantic import ValidationError

from callwarden_sandbox.files.discovery import find_files
from callwarden_sandbox.files.options import FileOptions


def parquet(source, name, query):
    with duckdb.connect() as db:
        db.sql(query).write_parquet(str(source.root.parent / "new.parquet"))
    (source.root.parent / "new.parquet").rename(source.path(name))
    return source


def test_find_files(source):
    wanted = ["a/z.parquet", "b.CSV", "c.xlsx"]
    for name in [
        *wanted,
        ".h.csv",
        "~$c.xlsx",
        ".git/x.csv",
        "__MACOSX/x.csv",
        "notes.txt",
        "d.csv/_SUCCESS",
    ]:
        source.write("", name)
    assert find_files(source.root / "source") == list(map(source.path, wanted))
    assert find_files(source.path("b.CSV")) == [source.path("b.CSV")]
    assert find_files(source.path("gone.csv")) == []


def test_table_names(source):
    for name in "Order Details (2).csv", "eu/Größe.tsv", "select.csv", 'it\'s "x".v1.csv', "बिक्री.csv":
        source.write("a\n1\n", name)
    assert set(source.tables()) == {"order_details_2", "eu_größe", "select", "it_s_x_v1", "बिक्री"}


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a b.csv": "a\n", "A-B.tsv": "a\n"}, {}, "would both be table 'a_b'"),
        ({"notes.txt": "a\n"}, {}, "no tables"),
        ({"t.csv": ""}, {}, "t.csv: there are no rows"),
        ({"t.parquet": "SECRET"}, {}, "t.parquet: loading failed"),
        ({"t.xlsx": "SECRET"}, {}, "t.xlsx: loading failed"),
        ({"t.csv": "a," * 1001}, {}, "over 1,000 columns"),
        ({"orders.csv": "a\n"}, {"tables": {"order": {}}}, "Did you mean 'orders'?"),
        ({"t.csv": "zip\n"}, {"tables": {"t": {"types": {"zap": "text"}}}}, "no column 'zap'"),
        ({"t.csv": "a\n" + "some text\n" * 200_000}, {"memory_mb": 2, "spill_mb": 1}, "more memory"),
    ],
)
def test_refused_sources(source, files, options, message):
    for name, content in files.items():
        source.write(content, name)
    error = str(source.refusal(**options))
    assert message in error
    assert "SECRET" not in error


def test_failed_build_keeps_the_old_database_and_leaves_nothing_behind(source):
    source.write("a\n1\n").build()
    before = source.target.read_bytes()
    source.write("a\n1.234\n", "u.csv").refusal()
    assert source.target.read_bytes() == before
    assert sorted(path.name for path in source.root.iterdir()) == ["built.duckdb", "source", "spill"]
    assert not list((source.root / "spill").iterdir())


def test_parquet_keeps_its_types_and_names_are_not_patterns(source):
    parquet(source, "a*.parquet", "SELECT '007' AS v, [1.50] AS w")
    parquet(source, "a\\[b].parquet", "SELECT 2 AS v")
    tables = source.tables()
    assert (tables["a"].types, tables["a"].rows) == (["VARCHAR", "DECIMAL(3,2)[]"], [("007", "[1.50]")])
    assert tables["a_b"].rows == [("2",)]


def test_parquet_parts_are_one_table(source):
    parquet(source, "sales/part-0.parquet", "SELECT 1 AS a, 2 AS b")
    parquet(source, "sales/part-1.parquet", "SELECT 4 AS b, 3 AS a, 5 AS c")
    parquet(source, "log/year=2024/shop=007/x.parquet", "SELECT 1 AS a")
    parquet(source, "log/year=__HIVE_DEFAULT_PARTITION__/shop=O%27Neil/x.parquet", "SELECT 2 AS a")
    parquet(source, "hr/staff.parquet", "SELECT 1 AS a")
    tables = source.tables()
    assert set(tables) == {"sales", "log", "hr_staff"}
    assert tables["sales"].rows == [("1", "2", None), ("3", "4", "5")]
    assert tables["log"].types == ["INTEGER", "BIGINT", "VARCHAR"]
    assert tables["log"].rows == [("1", "2024", "007"), ("2", None, "O'Neil")]


def test_parquet_parts_are_not_cast_to_fit(source):
    parquet(source, "t/tenant=a/0.parquet", "SELECT 1 AS v")
    message = str(parquet(source, "t/tenant=secret/0.parquet", "SELECT 1.5 AS v").refusal())
    assert message.startswith("t/tenant=*/0.parquet, column 'v': ")


@pytest.mark.parametrize(
    "options", [{"encoding": "rot13"}, {"delimiter": ";;"}, {"sep": ";"}, {"tables": {"t": {"tables": {}}}}]
)
def test_bad_options(options):
    with pytest.raises(ValidationError):
        FileOptions(**options)


def test_options_survive_json():
    options = FileOptions(encoding="cp1252", types={"a": "text"}, tables={"t": {"types": {"b": "date"}}})
    merged = FileOptions.model_validate_json(options.model_dump_json()).for_table("t")
    assert (merged.encoding, merged.types) == ("cp1252", {"a": "text", "b": "date"})


def test_imports_are_light_and_start_no_threads():
    code = """
import os, sys
from callwarden_sandbox.files import discovery, options
assert "duckdb" not in sys.modules
from callwarden_sandbox.files import build
assert len(os.listdir("/proc/self/task")) == 1
"""
    subprocess.run([sys.executable, "-c", code], check=True)
