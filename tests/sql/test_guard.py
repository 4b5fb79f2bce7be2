"""The guard alone, with no engine behind it."""

import time

import pytest

from callwarden_policy.errors import Invalid
from callwarden_policy.sql import check_statement
from tests.sql.shop import by_dialect

BOTH = [
    ("/* q */ SELECT 1; COMMIT; DELETE FROM sales", "multiple_statements"),
    ("SELECT 1 --x\r; DELETE FROM sales", "multiple_statements"),
    (r"SELECT 'a\'; DELETE FROM sales --'", "multiple_statements"),
    ("SELECT 1 AS a$$; DELETE FROM sales; --$$", "multiple_statements"),
    ("DELETE FROM sales", "not_read_only"),
    ("WITH gone AS (DELETE FROM sales RETURNING id) SELECT count(*) FROM gone", "not_read_only"),
    ("WITH s AS (SELECT 1) INSERT INTO sales SELECT * FROM s", "not_read_only"),
    ("WITH s AS (UPDATE sales SET qty = 0 RETURNING *) SELECT 1", "not_read_only"),
    ("EXPLAIN ANALYZE UPDATE sales SET qty = 0", "not_read_only"),
    ("EXPLAIN SELECT 1", "not_read_only"),
    ("DO $$ BEGIN NULL; END $$", "not_read_only"),
    ("COPY (SELECT 1) TO 'out.csv'", "not_read_only"),
    ("SET TimeZone = 'UTC'", "not_read_only"),
    ("CALL anything()", "not_read_only"),
    ("SHOW TABLES", "not_read_only"),
    ("SELECT * INTO copy1 FROM sales", "forbidden_construct"),
    ("SELECT * FROM sales FOR UPDATE", "forbidden_construct"),
    ("SELECT 1 OPERATOR(public.+) 1", "forbidden_construct"),
    ("SELECT current_user", "forbidden_function"),
    ("SELECT session_user", "forbidden_function"),
    ("SELECT 1 WHERE current_role = 'a'", "forbidden_function"),
    ("SELECT current_schema", "forbidden_function"),
    ("SELECT version()", "forbidden_function"),
    ("SELECT nextval('s')", "forbidden_function"),
    ("SELECT * FROM other.generate_series(1, 2)", "forbidden_function"),
    ("SELECT * FROM 'other.csv'", "forbidden_table"),
    ("SELECT * FROM 'sales'", "forbidden_table"),
    ('SELECT * FROM "data/x"', "forbidden_table"),
    ('SELECT * FROM "x.parquet"', "forbidden_table"),
    ("SELECT * FROM other.csv", "forbidden_table"),
    ("SELECT * FROM db.main.sales", "forbidden_table"),
    ("SELECT * FROM :name", "forbidden_table"),
    ("SELECT * FROM information_schema.tables", "forbidden_table"),
    ("SELECT * FROM pg_catalog.pg_class", "forbidden_table"),
    ("SELECT * FROM pg_stats", "forbidden_table"),
    ("WITH pg_stats AS (SELECT 1) SELECT * FROM pg_stats", "forbidden_table"),
    ("", "syntax_error"),
    ("-- nothing\n;", "syntax_error"),
    ("SELECT FROM WHERE", "syntax_error"),
    ("WITH a AS (1 AS x) SELECT x FROM a", "syntax_error"),
    ("SELECT 'open", "syntax_error"),
    ("SELECT 1 /* /* */", "syntax_error"),
    ("SELECT (1", "syntax_error"),
    ("SELECT 1) UNION (SELECT 2", "syntax_error"),
    ("SELECT 1 {# , version() #}", "syntax_error"),
    ("SELECT\u00a01", "syntax_error"),
    ("SELECT a\u200bb", "syntax_error"),
    ("SELECT 1\x0b", "syntax_error"),
    ("SELECT '\x00'", "syntax_error"),
    ("SELECT '\ud800'", "syntax_error"),
    ("SELECT E'a'\n'\\' , version() --'", "syntax_error"),
    ("SELECT 1e'\\', version() --'", "syntax_error"),
    ("SELECT $é$'$é$, version() --'", "syntax_error"),
    ('SELECT U&"v\\0065rsion"()', "syntax_error"),
    ("SELECT `a` FROM t", "syntax_error"),
    ("SELECT $1", "syntax_error"),
    ("SELECT ?", "syntax_error"),
]
DUCKDB = [
    ("FROM read_blob('canary.txt')", "forbidden_function"),
    ("FROM t, LATERAL read_text(t.path)", "forbidden_function"),
    ("FROM query('SELECT 1')", "forbidden_function"),
    ("FROM query_table('t')", "forbidden_function"),
    ("FROM histogram('t', 'c')", "forbidden_function"),
    ("FROM duckdb_views()", "forbidden_function"),
    ("FROM pragma_storage_info('t')", "forbidden_function"),
    ("SELECT stats(a) FROM t", "forbidden_function"),
    ("SELECT a.stats() FROM t", "forbidden_function"),
    ("SELECT ('threads').current_setting().upper()", "forbidden_function"),
    ("SELECT list_transform([1], lambda x: x.stats())", "forbidden_function"),
    ("SELECT [stats(x) FOR x IN [1]]", "forbidden_function"),
    ("SELECT * REPLACE (stats(a) AS a) FROM t", "forbidden_function"),
    ('SELECT "STATS"(1)', "forbidden_function"),
    ("FROM duckdb_views", "forbidden_table"),
    ("FROM sqlite_master", "forbidden_table"),
    ("FROM $$x$$", "forbidden_table"),
    ("FROM (DESCRIBE t)", "forbidden_construct"),
    ("FROM (SUMMARIZE t)", "forbidden_construct"),
    ("PIVOT t ON a USING sum(b + :n)", "forbidden_construct"),
    ("ATTACH 'x.duckdb'", "not_read_only"),
    ("PRAGMA version", "not_read_only"),
    ("INSTALL httpfs", "not_read_only"),
]
POSTGRES = [
    ("SELECT x FROM pg_read_file('canary.txt') AS f(x)", "forbidden_function"),
    ("SELECT * FROM t, LATERAL pg_catalog.pg_read_file('canary.txt')", "forbidden_function"),
    ("SELECT * FROM ROWS FROM (unnest(a), pg_ls_dir('.'))", "forbidden_function"),
    ("SELECT set_config('statement_timeout', '0', false)", "forbidden_function"),
    ("SELECT query_to_xml('SELECT 1', true, true, '')", "forbidden_function"),
    ("SELECT * FROM ts_stat('SELECT 1')", "forbidden_function"),
    ("SELECT pg_advisory_lock(1)", "forbidden_function"),
    ("SELECT public.lower('a')", "forbidden_function"),
    ("SELECT \"LOWER\"('a')", "forbidden_function"),
    ('SELECT "trim"(1), convert(1, 2), openjson(1)', "forbidden_function"),
    ("SELECT user", "forbidden_function"),
    ("SELECT 'sales'::regclass", "forbidden_type"),
    ("SELECT regclass 'sales'", "forbidden_type"),
    ("SELECT CAST('{a}' AS regrole[])", "syntax_error"),
    ("SELECT '{a}'::_regclass", "forbidden_type"),
    ("SELECT 'a'::\"regclass\"", "forbidden_type"),
    ("SELECT 'a'::pg_catalog.regclass", "forbidden_type"),
    ("SELECT * FROM json_to_record('{}') AS r(a regclass)", "forbidden_type"),
]
POSITIONS = [
    "SELECT {}",
    "SELECT 1 ORDER BY {}",
    "SELECT 1 LIMIT {}",
    "SELECT 1 GROUP BY ROLLUP ({})",
    "SELECT (SELECT {})",
    "SELECT 1 FROM a JOIN b ON {}",
    "SELECT sum(1) FILTER (WHERE {}) OVER ()",
    "SELECT sum(1) OVER (ROWS {} PRECEDING)",
    "SELECT max(1, 2, 3, {})",
    "SELECT floor(1, 2, 3, {})",
    "SELECT decode('a', {})",
    "SELECT string_agg(1, 2, {})",
    "SELECT substring('a', 1, 2, 3, {})",
    "SELECT position(1, 2, 3, 4, {})",
    "SELECT trim(1, 2, {})",
    "SELECT a[{}]",
    "SELECT a -> {}",
    "SELECT 1::decimal({})",
    "SELECT INTERVAL ({}) DAY",
    "SELECT * FROM t TABLESAMPLE SYSTEM ({})",
    "VALUES ({})",
]


def refusal(sql, dialect):
    with pytest.raises(Invalid) as caught:
        check_statement(sql, dialect)
    return caught.value.faults[0]


@pytest.mark.parametrize(("engine", "sql", "code"), by_dialect(BOTH, DUCKDB, POSTGRES), ids=ascii)
def test_refuses(engine, sql, code):
    fault = refusal(sql, engine)
    assert (fault.code, fault.field) == (code, "sql")


@pytest.mark.parametrize("position", POSITIONS)
@pytest.mark.parametrize("payload", ["current_setting('a')", "(SELECT 1 FROM pg_class)"])
def test_no_position_escapes_judgement(dialect, position, payload):
    refusal(position.format(payload), dialect)


def test_a_refusal_names_the_construct_and_the_way_out(dialect):
    assert "lowerr()" in refusal("SELECT lowerr('a')", dialect).message
    assert refusal("SELECT lowerr('a')", dialect).nearest == "lower"
    assert "describe_table" in refusal("DESCRIBE t", dialect).message
    assert "Leave out INTO" in refusal("SELECT 1 INTO t", dialect).message
    assert "SELECT a b c" in refusal("SELECT a b c FROM t", dialect).message


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT '" + "a" * 100_000 + "'",
        "SELECT " + "1," * 20_000 + "1",
        "SELECT " + "(" * 65 + "1" + ")" * 65,
        "SELECT " + "NOT " * 5000 + "true",
        "SELECT " + "CASE WHEN " * 5000 + "true",
        "SELECT " + "* replace " * 6000 + "a",
        "SELECT " + "struct(" * 30 + "a" + ")" * 30,
        "SELECT 1 FROM " + "a JOIN " * 6000 + "a",
    ],
    ids=lambda sql: sql[:24],
)
def test_refuses_huge_text_quickly(dialect, sql):
    start = time.process_time()
    assert refusal(sql, dialect).code in ("query_too_long", "query_too_deep")
    assert time.process_time() - start < 0.5


@pytest.mark.parametrize(
    ("sql", "names"),
    [
        ("SELECT :a, (:b), 1 + :C, :a::int FROM t WHERE x=:d LIMIT :e", "a b C d e"),
        ("SELECT x::text, ':no', \":no\" /* :no */ FROM t -- :no", ""),
        ("SELECT l[a:b], l[:b], l[a :b], l[1: :n], l[(:m)], [:p, :q], ARRAY[:r] FROM t", "n m p q r"),
        ("SELECT {'k':v, k2:v, 'p': :p}, total:x, apply(l, lambda y:y), row(k := :q) FROM t", "p q"),
        (
            "SELECT 1 WHERE a IN (:x) AND b NOT IN :y AND c = ANY(:z) AND d BETWEEN :from AND :end",
            "x y z from end",
        ),
    ],
)
def test_finds_parameters(sql, names):
    assert check_statement(sql, "duckdb") == set(names.split())
