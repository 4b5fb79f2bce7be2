"""Values, parameters and limits of queries."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.data.support import ask, make_duckdb, output, refusal, rows, sql_tool, workspace
from tests.support.service import serving

SCRIPT = r"""
CREATE TABLE sales AS SELECT n, DATE '2024-01-01' + n::INT AS day FROM generate_series(1, 20) AS s(n);
CREATE TABLE exact AS SELECT 9007199254740995::BIGINT AS id, 98765432109876543.21::DECIMAL(20, 2) AS amount,
    'nan'::DOUBLE PRECISION AS ratio, '\xff'::BYTEA AS raw, TIMESTAMPTZ '2025-07-01 00:30:00+02' AS moment;
"""
EXACT = ["9007199254740995", "98765432109876543.21", "NaN", "/w==", "2025-06-30T22:30:00Z"]
SAME_ROW = "SELECT * FROM exact WHERE id = :id AND amount = :amount AND ratio = :ratio AND moment = :moment"
FILTERED = "SELECT n FROM sales WHERE n IN (:ids) AND (:since IS NULL OR day >= :since) ORDER BY n"
SORT = "SELECT md5(n::VARCHAR) AS h, repeat(n::VARCHAR, 12) FROM range(1500000) AS r(n) ORDER BY h"
TOOLS = f'''
from callwarden_sandbox import Context, tool

@tool(risk="read", sources=["duck", "pg"])
def round_trip(source: str, ctx: Context) -> list:
    """Reads a row, and finds it again by its values."""
    [row] = ctx.query("SELECT * FROM exact", source=source)
    [row] = ctx.query("{SAME_ROW}", row, source=source)
    return [f"{{type(value).__name__}} {{value}}" for value in row.values()]

@tool(risk="read", sources=["duck", "pg"], limits={{"rows": 5, "output_mb": 1, "cpu_seconds": 1}})
def count_rows(source: str, queries: list[str], ctx: Context) -> int:
    """Counts the rows of queries."""
    return sum(len(ctx.query(sql, source=source)) for sql in queries)
'''


@pytest.fixture(scope="module")
def service(tmp_path_factory, data_server):
    root = tmp_path_factory.mktemp("queries")
    make_duckdb(root / "shop.duckdb", SCRIPT)
    sources = {
        "duck": {"path": "shop.duckdb", "shared": True},
        "pg": {"postgres": data_server.create_database("queries", SCRIPT), "shared": True},
    }
    tools = [
        sql_tool("small_memory", "duck", limits={"memory_mb": 256}),
        sql_tool("small_disk", "duck", limits={"memory_mb": 256, "spill_mb": 8}),
    ]
    for name in sources:
        tools.append(sql_tool(f"five_{name}", name, limits={"rows": 5, "output_mb": 1}))
        tools.append(sql_tool(f"filtered_{name}", name, FILTERED, {"ids": "array", "since": "string"}))
    with serving(
        root, workspace(sources, *tools) | {"tools/code.py": TOOLS}, {"TZ": "Asia/Tokyo"}
    ) as running:
        yield running


@pytest.fixture(scope="module")
def agent(service):
    return service.client()


def test_values_are_exact_both_ways(agent, engine):
    given = {
        "id": 9007199254740995,
        "amount": EXACT[1],
        "ratio": "NaN",
        "moment": "2025-07-01T07:30:00+09:00",
    }
    assert rows(agent, engine, SAME_ROW, **given) == [EXACT]
    for near in ({"id": 9007199254740996}, {"amount": "98765432109876543.22"}):
        assert rows(agent, engine, SAME_ROW, **given | near) == []


def test_bytes_go_in_as_base64(agent, engine):
    decoded = {"duck": "from_base64(:raw)", "pg": "decode(:raw, 'base64')"}[engine]
    assert rows(agent, engine, f"SELECT raw FROM exact WHERE raw = {decoded}", raw="/w==") == [["/w=="]]


def test_tool_code_gets_python_values_and_can_bind_them(agent, engine):
    assert output(agent.call("round_trip", {"source": engine})) == [
        "int 9007199254740995",
        "Decimal 98765432109876543.21",
        "float nan",
        r"bytes b'\xff'",
        "datetime 2025-06-30 22:30:00+00:00",
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"ids": [1, 3]}, [[1], [3]]),
        ({"ids": [1, 3], "since": "2024-01-03"}, [[3]]),
        ({"ids": []}, []),
        ({}, []),
    ],
)
def test_list_and_optional_parameters(agent, engine, arguments, expected):
    assert output(agent.call(f"filtered_{engine}", arguments))["rows"] == expected


def test_a_value_that_does_not_fit_is_the_callers_to_repair(agent, engine):
    result = agent.call(f"filtered_{engine}", {"ids": [1], "since": "x' OR '1' = '1"})
    assert (*refusal(result), result.error.field) == ("invalid", "conversion_error", "")


def test_a_pivot_finds_its_own_values(agent):
    assert rows(agent, "duck", "PIVOT (SELECT n % 2 AS odd FROM sales) ON odd USING count(*)") == [[10, 10]]


@pytest.mark.parametrize(("limit", "truncated"), [(15, True), (5, False)])
def test_rows_are_capped_and_a_cut_result_says_so(agent, engine, limit, truncated):
    sql = f"/* kpi */ WITH s AS (SELECT * FROM sales LIMIT {limit}) SELECT * FROM s -- end"
    table = output(ask(agent, f"five_{engine}", sql))
    assert (len(table["rows"]), table["truncated"]) == (5, truncated)
    assert ("narrow the request" in table.get("notice", "")) == truncated


def test_bytes_are_capped_too(agent, engine):
    table = output(ask(agent, f"five_{engine}", "SELECT repeat('x', 400000) FROM sales"))
    assert (len(table["rows"]), table["truncated"]) == (2, True)
    assert "size limit" in table["notice"]


@pytest.mark.parametrize(
    ("queries", "expected"),
    [
        (["SELECT n FROM sales LIMIT 5", "SELECT n FROM sales LIMIT 0"], 5),
        (["SELECT n FROM sales LIMIT 6"], "row_limit"),
        (["SELECT n FROM sales LIMIT 3"] * 2, "row_limit"),
        (["SELECT repeat('x', 400000) FROM sales LIMIT 3"], "output_limit"),
        (["DELETE FROM sales"], "not_read_only"),
    ],
)
def test_tool_code_gets_every_row_or_an_error(agent, engine, queries, expected):
    result = agent.call("count_rows", {"source": engine, "queries": queries})
    assert (result.output or result.error.code) == expected


def test_the_cpu_of_a_tools_queries_counts_to_its_call(service, agent):
    endless = "SELECT max(hash(a.range + b.range)) FROM range(1000000) a, range(1000000) b"
    result = agent.call("count_rows", {"source": "duck", "queries": [endless]})
    assert refusal(result) == ("failed", "cpu_limit")
    [record] = service.audit(call_id=result.call_id, kind="outcome")
    assert record["details"]["usage"]["cpu_seconds"] >= 1
    assert record["details"]["queries"][0]["sql"] == endless


def test_a_sort_spills_within_its_limits(agent):
    assert refusal(ask(agent, "small_disk", SORT)) == ("failed", "spill_limit")
    hashes = [row[0] for row in rows(agent, "small_memory", SORT)]
    assert len(hashes) == 10_000
    assert hashes == sorted(hashes)


@pytest.mark.parametrize(
    ("sql", "code"),
    [
        ("SELECT 1" + " " * 900_000, "query_too_long"),
        ("SELECT 1" + ",1" * 20_000, "query_too_long"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "query_too_deep"),
        ("SELECT " + "NOT " * 5000 + "TRUE", "query_too_deep"),
    ],
    ids=["characters", "tokens", "brackets", "prefixes"],
)
def test_outsized_text_is_refused_with_little_work(agent, sql, code):
    assert refusal(agent.call("duck", {"sql": sql}, timeout=10)) == ("invalid", code)


def test_a_slow_parse_does_not_stall_another_caller(service, agent):
    heavy = "SELECT " + ", ".join(f"(SELECT n + {number} FROM sales)" for number in range(2000))
    other, answers = service.client("globex"), []
    rows(other, "duck", "SELECT 1")
    with ThreadPoolExecutor(1) as pool:
        checked = pool.submit(agent.check, "duck", {"sql": heavy})
        while not checked.done():
            answers += rows(other, "duck", "SELECT 1")
    assert checked.result().status == "ok"
    assert len(answers) > 3


def test_many_calls_at_once_all_answer(service):
    callers = [service.client(subject=f"bot{number}") for number in range(20)]

    def call(number):
        return rows(callers[number % 20], "duck", "SELECT sum(n) + :k FROM sales", k=number)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(500))) == [[[210 + number]] for number in range(500)]
