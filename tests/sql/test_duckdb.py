"""DuckDB as a barrier of its own, its limits, and what only it has."""

import os
import subprocess
import sys
import time

import pytest

from callwarden_policy.errors import CallError, Failed
from callwarden_policy.sql.lexer import Lexed
from tests.sql.shop import ACME, error, keep, mask, names, rows, rules


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1; DROP VIEW orders",
        "SELECT 1) UNION ALL (SELECT 2",
        "CREATE TABLE t AS SELECT 1",
        "CREATE TABLE t AS PIVOT (SELECT 1 AS a) ON a",
        "COPY (PIVOT (SELECT 1 AS a) ON a) TO '{folder}/out.csv'",
        "WITH gone AS (DELETE FROM {source}products RETURNING *) SELECT * FROM gone",
        "SELECT * FROM read_blob('{folder}/canary.csv')",
        "FROM '{folder}/canary.csv'",
        "FROM glob('{folder}/*')",
        "COPY (SELECT 1) TO '{folder}/out.csv'",
        "ATTACH '{folder}/out.duckdb'",
        "LOAD httpfs",
        "SET enable_external_access = true",
        "FROM query('SET threads = 9')",
        "FROM enable_logging(storage = 'file', storage_path = '{folder}/out')",
        "FROM sql",
    ],
)
def test_the_engine_refuses_without_the_guard(shops, tmp_path, sql):
    (tmp_path / "canary.csv").write_text("a\ncanary-text\n")
    with shops["duckdb"].unguarded() as engine, pytest.raises(CallError) as caught:
        text = sql.format(folder=tmp_path, source=engine.source_prefix)
        engine.run(Lexed(text, text, ()), {}, 10, 1000)
    assert "canary-text" not in str(caught.value)
    assert os.listdir(tmp_path) == ["canary.csv"]


def test_the_configuration_is_locked(shops):
    text = "SELECT current_setting('lock_configuration'), current_setting('memory_limit')"
    with shops["duckdb"].unguarded() as engine:
        assert engine.run(Lexed(text, text, ()), {}, 10, 1000)["rows"] == [[True, "256.0 MiB"]]


def test_statistics_do_not_describe_hidden_rows(shops):
    with shops["duckdb"].open(rules(ACME, keep("orders", "id", "lt", 11))) as session:
        # Without bounds, bitstring_agg takes them from the column's statistics.
        assert "statistics" in str(error(session, "SELECT bitstring_agg(id) FROM orders"))


def test_a_pivot_finds_only_visible_values(shops):
    with shops["duckdb"].open(rules(ACME, mask("customers", "card", "redact"))) as session:
        table = session.query("PIVOT (SELECT tenant, card FROM customers) ON tenant, card", {}, 10, 1000)
        assert [column["name"] for column in table["columns"]] == ["acme_****"]
        shadowing = "WITH orders AS (SELECT 1 AS id) PIVOT orders ON id"
        assert error(session, shadowing).code == "forbidden_construct"


def test_the_sources_macros_are_out_of_reach(make_source):
    source = make_source(
        "duckdb",
        """
        CREATE TABLE secret AS SELECT 'canary' AS s;
        CREATE TABLE open AS SELECT 'A' AS a;
        CREATE MACRO peek() AS (SELECT s FROM secret);
        CREATE MACRO lower(x) AS (SELECT s FROM secret);
        CREATE VIEW by_macro AS SELECT peek() AS p;
        CREATE VIEW above AS FROM by_macro;
        CREATE VIEW by_text AS FROM query_table('secret');
        CREATE VIEW shadowed AS SELECT lower(a) AS a FROM open;
        """,
    )
    with source.open(rules(mask("secret", "*", "deny"))) as session:
        assert names(session) == ["open", "shadowed"]
        assert rows(session, "SELECT lower('A'), main.lower('A'), a FROM shadowed") == [["a", "a", "a"]]
        assert error(session, "SELECT peek()").code == "forbidden_function"
    with source.open() as session:
        assert rows(session, "FROM above") == [["canary"]]
        assert session.check("FROM above").columns["secret"] == ["s"]


def test_odd_catalogues(make_source):
    source = make_source(
        "duckdb",
        """
        CREATE TYPE Mood AS ENUM ('ok');
        CREATE SCHEMA s;
        CREATE TABLE t AS SELECT 1 AS a;
        CREATE TABLE s.t AS SELECT 2 AS a;
        CREATE TABLE "It's ""odd"" AS x" AS SELECT 3 AS "a b";
        CREATE VIEW s."v AS w"("x AS y") AS SELECT a, 'ok'::Mood AS m FROM t;
        CREATE TABLE gone (a INT); CREATE VIEW broken AS FROM gone; DROP TABLE gone;
        CREATE TABLE moved AS SELECT 1 AS a, 'canary' AS pin, 2 AS b;
        CREATE VIEW stale AS FROM moved;
        ALTER TABLE moved DROP a; ALTER TABLE moved ADD c INT;
        """,
    )
    with source.open(rules(keep("s.t", "a", "eq", 2), mask("stale", "pin", "null"))) as session:
        assert "broken" not in names(session)
        assert rows(session, 'SELECT "X as Y", m = \'ok\'::mood FROM s."v AS w"') == [[2, True]]
        assert session.describe_table('It\'s "odd" AS x')["columns"] == [{"name": "a b", "type": "INTEGER"}]
        assert rows(session, "FROM stale") == [[None, 2, None]]


def test_memory_and_spill_limits(shops):
    sort = "SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY hash(range)) AS n FROM range(4000000))"
    with shops["duckdb"].open(memory_mb=64, spill_mb=1) as session:
        assert error(session, sort).code == "spill_limit"
        assert error(session, "SELECT len(list(range)) FROM range(20000000)").code == "memory_limit"
        assert rows(session, "SELECT 1") == [[1]]
    with shops["duckdb"].open(memory_mb=64, spill_mb=500) as session:
        assert rows(session, sort) == [[4000000]]


def test_a_writer_makes_the_source_busy_and_a_closed_session_holds_no_lock(make_source):
    source = make_source("duckdb", "CREATE TABLE t (a INT)")
    with source.open():
        pass
    hold = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", hold, source.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        assert writer.stdout.readline()
        start = time.monotonic()
        with pytest.raises(Failed) as caught:
            source.open()
    assert (caught.value.code, caught.value.retryable) == ("source_busy", True)
    assert 1.5 < time.monotonic() - start < 10


def test_a_missing_file_is_unavailable(make_source):
    source = make_source("duckdb", "SELECT 1")
    os.remove(source.path)
    with pytest.raises(Failed) as caught:
        source.open()
    assert caught.value.code == "source_unavailable"
    assert source.path not in str(caught.value)


@pytest.mark.parametrize(
    ("module", "other"), [("duck", "psycopg"), ("postgres", "duckdb"), ("decoding", "sqlglot")]
)
def test_importing_starts_no_thread_and_loads_no_other_driver(module, other):
    probe = (
        f"import os, sys, callwarden_sandbox.sql.{module};"
        f"print(len(os.listdir('/proc/self/task')), sys.modules.keys() & {{'{other}', 'numpy', 'pandas'}})"
    )
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "1 set()\n"
