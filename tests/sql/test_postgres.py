"""PostgreSQL as a barrier of its own, its limits, and what only it has."""

import subprocess
import sys
import time

import pytest

from callwarden_policy.data_rules import DataRules
from callwarden_policy.errors import CallError, Failed
from callwarden_policy.sql.lexer import Lexed
from callwarden_sandbox.sql.postgres import open_session
from tests.sql.shop import error, keep, mask, names, rows, rules, table
from tests.support.postgres import PASSWORD

SLOW = "SELECT count(*) FROM generate_series(1, 20000) a, generate_series(1, 20000) slow_marker"


@pytest.fixture(scope="module")
def writable(make_source):
    """The role may write here, so that only the engine's transaction stands in the way."""
    return make_source(
        "postgres",
        """
        CREATE TABLE sales AS SELECT 1 AS id; CREATE SEQUENCE s;
        CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM public.sales';
        GRANT ALL ON sales, s TO reader; GRANT ALL ON SCHEMA public TO reader
        """,
    )


def unguarded(engine, text):
    engine.catalogue()
    return engine.run(Lexed(text, text, ()), {}, 10, 1000)["rows"]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1; COMMIT; SET default_transaction_read_only = off; DELETE FROM public.sales",
        "SELECT 1; SELECT 2",
        "SET search_path = public",
        "COPY public.sales TO STDOUT",
        "EXPLAIN SELECT 1",
        "DELETE FROM public.sales",
        "WITH gone AS (DELETE FROM public.sales RETURNING id) SELECT * FROM gone",
        "SELECT * INTO public.copy1 FROM public.sales",
        "SELECT * FROM public.sales FOR UPDATE",
        "SELECT public.wipe()",
        "SELECT nextval('public.s')",
        "SELECT set_config('transaction_read_only', 'off', true)",
        "SELECT pg_read_file('PG_VERSION')",
    ],
)
def test_the_engine_refuses_without_the_guard(writable, sql):
    with writable.unguarded() as engine, pytest.raises(CallError):
        unguarded(engine, sql)
    assert writable.directly("SELECT * FROM sales")[1] == [(1,)]


def test_settings_are_rolled_back(writable):
    with writable.unguarded() as engine:
        unguarded(engine, "SELECT set_config('TimeZone', 'Asia/Tokyo', false)")
        assert unguarded(engine, "SELECT current_setting('TimeZone')") == [["UTC"]]


def test_refused_logins(writable):
    writable.change(f"CREATE ROLE files LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_server_files")
    for conninfo, retryable in (
        (writable.admin, False),
        (writable.server.conninfo(writable.database, "files"), False),
        (writable.conninfo.replace(PASSWORD, "canary-wrong"), True),
        ("canary-password", True),
    ):
        with pytest.raises(Failed) as caught:
            open_session(conninfo, DataRules(), timeout_seconds=1)
        assert (caught.value.code, caught.value.retryable) == ("source_unavailable", retryable)
        assert "canary" not in str(caught.value)


def test_time_limit(writable):
    with writable.open(timeout_seconds=0.3) as session:
        assert error(session, SLOW).code == "time_limit"
        assert rows(session, "SELECT 1") == [[1]]


def test_killing_the_client_stops_the_query(writable):
    def wait_for(count):
        running = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query ~ 'slow_[m]arker'"
        deadline = time.monotonic() + 8
        while writable.directly(running)[1] != [(count,)]:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    client = (
        "import sys; from callwarden_sandbox.sql.postgres import DataRules, open_session;"
        "open_session(sys.argv[1], DataRules(), timeout_seconds=20).query(sys.argv[2], {}, 1, 1000)"
    )
    with subprocess.Popen([sys.executable, "-c", client, writable.conninfo, SLOW]) as process:
        try:
            wait_for(1)
        finally:
            process.kill()
    wait_for(0)


def test_a_lost_connection_is_retryable(writable):
    with writable.open() as session:
        ours = "datname = current_database() AND usename = 'reader'"
        writable.change(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {ours}")
        for _ in range(2):
            lost = error(session, "SELECT 1")
            assert (lost.code, lost.retryable) == ("source_unavailable", True)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT ('search_path'::text).current_setting",
        "SELECT (ARRAY['search_path'])[1].current_setting",
        "SELECT f.current_setting FROM unnest(ARRAY['search_path']) f",
        "SELECT lower.current_setting FROM lower('search_path')",
        "SELECT (SELECT btrim.current_setting FROM LATERAL trim('a')) FROM (SELECT 1 current_setting) btrim",
        "SELECT upper(f -> f.current_setting) FROM unnest(ARRAY['search_path']) f",
        "SELECT ('orders'::text).regclass",
    ],
)
def test_a_function_cannot_be_called_as_a_field(sessions, sql):
    assert error(sessions["postgres"], sql).code == "forbidden_function"


def test_the_sources_functions_are_out_of_reach(make_source):
    source = make_source(
        "postgres",
        """
        CREATE EXTENSION citext;
        CREATE TABLE secret AS SELECT 'canary' AS s;
        CREATE TABLE mail AS SELECT 'Ada'::citext AS who;
        CREATE FUNCTION peek(mail) RETURNS text LANGUAGE sql AS 'SELECT s FROM public.secret';
        CREATE VIEW by_function AS SELECT peek(mail) FROM mail
        """,
    )
    with source.open(rules(mask("secret", "*", "deny"))) as session:
        assert names(session) == ["mail"]
        assert rows(session, "SELECT who FROM mail WHERE who = 'ADA'") == [["Ada"]]
        for sql in ("SELECT peek(m) FROM mail m", "SELECT m.peek FROM mail m", "SELECT (m).peek FROM mail m"):
            assert error(session, sql).code == "forbidden_function"
        source.change("CREATE FUNCTION lower(int) RETURNS text LANGUAGE sql AS 'SELECT s FROM public.secret'")
        assert error(session, "SELECT lower(1)").code == "invalid_query"


def test_definitions_are_read_again_when_they_change(make_source):
    source = make_source("postgres", "CREATE TABLE t AS SELECT 1 AS a; CREATE VIEW v AS SELECT 0 AS a")
    with source.open(rules(mask("t", "a", "null"))) as session:
        assert rows(session, "SELECT * FROM t, v") == [[None, 0]]
        source.change("ALTER TABLE t ADD b int DEFAULT 2; CREATE OR REPLACE VIEW v AS SELECT a FROM t")
        assert rows(session, "SELECT * FROM t, v") == [[None, 2, None]]
        source.change("ALTER TABLE t RENAME a TO c")
        for _ in range(2):
            assert error(session, "SELECT * FROM t, v").code == "policy_error"


def test_partitions_inheritance_and_materialised_views(make_source):
    source = make_source(
        "postgres",
        """
        CREATE TABLE events (year int, who text) PARTITION BY LIST (year);
        CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
        INSERT INTO events VALUES (1, 'ada'), (1, 'canary');
        CREATE MATERIALIZED VIEW kept AS SELECT who FROM events_1;
        CREATE TABLE people (name text); CREATE TABLE staff (pay int) INHERITS (people);
        INSERT INTO staff VALUES ('bo', 1)
        """,
    )
    with source.open(rules(keep("events", "who", "eq", "ada"), mask("staff", "pay", "deny"))) as session:
        assert rows(session, "SELECT e.who, k.who, name FROM events_1 e, kept k, people") == [
            ["ada", "ada", "bo"]
        ]
        assert session.check("SELECT who FROM events_1").columns == {"events": ["who"], "events_1": ["who"]}
    with source.open(rules(keep("events_1", "who", "eq", "ada"), mask("staff", "name", "null"))) as session:
        assert names(session) == ["events_1", "kept", "staff"]


def test_only_what_the_role_is_granted_is_shown(make_source):
    source = make_source(
        "postgres",
        f"""
        CREATE ROLE narrow LOGIN PASSWORD '{PASSWORD}';
        CREATE TABLE base AS SELECT 1 AS a; CREATE VIEW front AS SELECT a FROM base;
        CREATE TABLE part AS SELECT 2 AS a, 3 AS b;
        GRANT SELECT ON front TO narrow; GRANT SELECT (a) ON part TO narrow
        """,
    )
    source.conninfo = source.server.conninfo(source.database, "narrow")
    with source.open() as session:
        assert names(session) == ["front", "part"]
        assert rows(session, "SELECT * FROM front, part") == [[1, 2]]
    with source.open(rules(mask("base", "a", "null"))) as session:
        assert names(session) == ["part"]


def test_the_sources_own_types(make_source):
    source = make_source(
        "postgres",
        """
        CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN price AS numeric(5, 2) NOT NULL;
        CREATE TABLE "Mixed" (id int, m mood[], p price, ps price[], c char(2), b varbit(3), i interval day);
        INSERT INTO "Mixed" VALUES (1, '{ok}', 1, '{2}', 'a', '1', '1 day')
        """,
    )
    sql = "SELECT *, 'ok'::public.mood FROM \"Mixed\""
    with source.open() as session:
        plain = table(session, sql)
        assert plain["rows"] == [[1, ["ok"], "1.00", ["2.00"], "a ", "1", "P1D", "ok"]]
        assert "double quotes" in str(error(session, "SELECT * FROM Mixed"))
    with source.open(rules(mask("mixed", "*", "null"))) as session:
        assert table(session, sql) == plain | {"rows": [[None] * 7 + ["ok"]]}


def test_plain_comparisons_keep_the_index_of_a_filtered_table(make_source):
    source = make_source(
        "postgres",
        """
        CREATE TABLE big AS SELECT n AS id, n % 2 AS side FROM generate_series(1, 20000) n;
        CREATE INDEX ON big (id); ANALYZE big
        """,
    )
    with source.open(rules(keep("big", "side", "eq", 1))) as session:
        assert rows(session, "SELECT id + 1 FROM big WHERE id IN (:ids)", ids=[7, 8]) == [[8]]
    deadline = time.monotonic() + 8
    while source.directly("SELECT idx_scan > 0 FROM pg_stat_user_tables")[1] != [(True,)]:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_query_may_run_in_parallel(make_source):
    source = make_source(
        "postgres",
        """
        CREATE TABLE many AS SELECT n FROM generate_series(1, 1000) n;
        CREATE FUNCTION in_parallel() RETURNS bool LANGUAGE plpgsql PARALLEL SAFE AS $$
        BEGIN PERFORM set_config('extra_float_digits', '1', true); RETURN false;
        EXCEPTION WHEN invalid_transaction_state THEN RETURN true; END $$;
        DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET debug_parallel_query = on', current_database()); END $$
        """,
    )
    with source.unguarded() as engine:
        assert unguarded(engine, "SELECT DISTINCT public.in_parallel() FROM public.many") == [[True]]


def test_the_byte_cap_stops_an_endless_result_and_the_session_goes_on(writable):
    endless = "SELECT repeat('x', 10000) FROM generate_series(1, 20000) a, generate_series(1, 20000) b"
    with writable.open(timeout_seconds=60) as session:
        began = time.monotonic()
        for _ in range(5):
            cut = session.query(endless, {}, 10**9, 35_000)
            assert (len(cut["rows"]), cut["truncated"]) == (3, True)
            assert rows(session, "SELECT 1.50, DATE '2025-01-02'") == [["1.50", "2025-01-02"]]
        assert time.monotonic() - began < 30
