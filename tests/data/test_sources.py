"""Kinds of source, and how changes to them are seen."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import duckdb
import openpyxl
import pytest

from tests.data.support import ask, make_duckdb, refusal, rows, sql_tool, table_names, workspace
from tests.support.service import cli, eventually, serving, write

NUMBER = "CREATE TABLE t AS SELECT {} AS n"
PRICES = [["007", "1234.50", "2024-01-31"]]
SOURCES = {
    **{
        name: {"path": f"data/{path}", "shared": True}
        for name, path in {
            "duck": "prices.duckdb",
            "csv": "prices.csv",
            "parquet": "prices.parquet",
            "excel": "prices.xlsx",
            "folder": "folder",
            "live": "live.duckdb",
            "inbox": "inbox",
            "absent": "absent.duckdb",
        }.items()
    },
    "own": {"tenants": {"acme": {"path": "data/acme.duckdb"}, "globex": {"path": "data/globex.duckdb"}}},
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    data = root / "data"
    text = "\ufeffPrice list\n\ncode;price;day\n007;1.234,50;31.01.2024\n"
    write(root, {"data/prices.csv": text, "data/folder/Prices.csv": text, "data/inbox/t.csv": "n\n1\n"})
    make_duckdb(
        data / "prices.duckdb",
        "CREATE TABLE prices AS SELECT '007' AS code, 1234.50 AS price, DATE '2024-01-31' AS day;"
        f"COPY prices TO '{data}/prices.parquet'; COPY prices TO '{data}/folder/archive.parquet'",
    )
    book = openpyxl.Workbook()
    for row in (["code", "price", "day"], *PRICES):
        book.active.append(row)
    book.save(data / "prices.xlsx")
    for name, number in (("acme", 1), ("globex", 2), ("live", 0)):
        make_duckdb(data / f"{name}.duckdb", NUMBER.format(number))
    with serving(root, workspace(SOURCES)) as running:
        yield running


@pytest.fixture(scope="module")
def agent(service):
    return service.client()


@pytest.fixture
def live(service, agent):
    """A DuckDB file that holds 0, and that the service has just read."""
    path = service.root / "data/live.duckdb"
    path.with_suffix(".duckdb.wal").unlink(missing_ok=True)
    replace(path, 0)
    assert rows(agent, "live", "FROM t") == [[0]]
    return path


def replace(path, number):
    make_duckdb(path.with_name("next.duckdb"), NUMBER.format(number))
    path.with_name("next.duckdb").rename(path)


def writer(path):
    def connect():
        try:
            return duckdb.connect(path)
        except duckdb.IOException:
            return None

    return eventually(connect)


@pytest.mark.parametrize("source", ["duck", "csv", "parquet", "excel", "folder"])
def test_each_kind_of_file_gives_its_rows(agent, source):
    assert rows(agent, source, "SELECT code, price::DECIMAL(6, 2), day FROM prices") == PRICES


def test_a_folder_has_a_table_for_each_file(agent):
    assert table_names(agent, "folder") == ["archive", "prices"]


def test_each_tenant_reads_its_own_location(service, agent):
    assert rows(agent, "own", "FROM t") == [[1]]
    assert rows(service.client("globex"), "own", "FROM t") == [[2]]
    outsider = service.client("initech")
    assert ask(outsider, "own", "FROM t").error.code == "unknown_tool"
    assert "own" not in outsider.call("list_tables", {"source": "own"}).error.accepted


def test_a_missing_file_is_retryable_and_only_the_log_has_its_path(service, agent):
    error = ask(agent, "absent", "SELECT 1").error
    assert (error.code, error.retryable) == ("source_unavailable", True)
    assert "absent.duckdb" not in error.message
    assert "absent.duckdb" in service.log


def test_an_idle_service_lets_a_loader_write_and_then_sees_it(agent, live):
    with writer(live) as connection:
        connection.execute("UPDATE t SET n = 1; ALTER TABLE t ADD COLUMN m INT")
    assert rows(agent, "live", "FROM t") == [[1, None]]


def test_a_writer_makes_the_source_busy_until_it_ends(agent, live):
    with writer(live) as connection:
        connection.execute("UPDATE t SET n = 2")
        error = ask(agent, "live", "FROM t").error
        assert (error.code, error.retryable) == ("source_busy", True)
    assert rows(agent, "live", "FROM t") == [[2]]


def test_a_call_that_waits_for_a_writer_does_not_replay_its_merged_log(agent, live):
    with ThreadPoolExecutor(1) as pool:
        with writer(live) as connection:
            connection.execute("INSERT INTO t VALUES (1)")
            waiting = pool.submit(ask, agent, "live", "FROM t ORDER BY n")
            wait([waiting], timeout=1)
            connection.execute("INSERT INTO t VALUES (2)")
        result = waiting.result()
    assert result.output["rows"] == [[0], [1], [2]] if result.output else result.error.code == "source_busy"


def test_a_file_copied_over_the_old_one_is_seen(agent, live, tmp_path):
    make_duckdb(tmp_path / "new.duckdb", NUMBER.format(3))
    shutil.copyfile(tmp_path / "new.duckdb", live)
    assert rows(agent, "live", "FROM t") == [[3]]


def test_commits_that_a_crashed_loader_left_in_its_log_are_seen(agent, live):
    writer(live).close()
    crash = "import duckdb, os, sys; c = duckdb.connect(sys.argv[1]); c.execute('UPDATE t SET n = 4'); os._exit(0)"
    subprocess.run([sys.executable, "-c", crash, live], check=True)
    assert live.with_suffix(".duckdb.wal").exists()
    assert rows(agent, "live", "FROM t") == [[4]]


def test_files_replaced_during_calls_never_give_an_older_state(agent, live):
    with ThreadPoolExecutor(4) as pool:
        calls = []
        for number in range(1, 5):
            replace(live, number)
            calls.append((number, pool.submit(rows, agent, "live", "FROM t")))
        assert all(call.result()[0][0] >= number for number, call in calls)
    assert rows(agent, "live", "FROM t") == [[4]]


def test_edits_and_new_files_in_a_folder_are_seen_and_old_copies_removed(service, agent):
    assert rows(agent, "inbox", "FROM t") == [[1]]
    copies = len(list(service.state.glob("sources/*")))
    with ThreadPoolExecutor(4) as pool:
        calls = []
        for number in range(2, 6):
            write(service.root, {"data/next.csv": f"n\n{number}\n"})
            (service.root / "data/next.csv").rename(service.root / "data/inbox/t.csv")
            calls.append((number, pool.submit(rows, agent, "inbox", "FROM t")))
        assert all(call.result()[0][0] >= number for number, call in calls)
    write(service.root, {"data/inbox/t.csv": "n\n6\n", "data/inbox/u.csv": "m\n7\n"})
    assert rows(agent, "inbox", "FROM t, u") == [[6, 7]]
    assert len(list(service.state.glob("sources/*"))) == copies


@pytest.mark.parametrize(
    ("content", "fix"),
    [
        ("canary,canary\n1,2\n", "number_repeated_names"),
        ("canary,a@example.com\nbo,b@example.com\n", "header_row"),
    ],
)
def test_an_unclear_file_is_refused_and_only_the_log_says_why(service, agent, content, fix):
    write(service.root, {"data/inbox/canary.csv": content})
    result = agent.call("list_tables", {"source": "inbox"})
    write(service.root, {"data/inbox/canary.csv": None})
    assert refusal(result) == ("failed", "source_unreadable")
    assert "canary" not in repr(result)
    assert fix in service.log


def test_a_deleted_copy_is_made_again(service, agent):
    assert rows(agent, "csv", "SELECT code FROM prices") == [["007"]]
    shutil.rmtree(service.state / "sources")
    assert rows(agent, "csv", "SELECT code FROM prices") == [["007"]]


def test_a_source_that_names_no_tenancy_does_not_load(service, agent):
    health = service.edit(workspace(SOURCES | {"unowned": {"path": "data/prices.csv"}}))
    result = ask(agent, "unowned", "FROM prices")
    service.edit(workspace(SOURCES))
    assert "say who may read it" in " ".join(health["problems"])
    assert result.error.code == "unknown_tool"


def test_doctor_tells_the_operator_what_callers_are_not_told(tmp_path):
    sources = {
        "good": {"path": "good.csv", "shared": True},
        "twice": {"path": "twice.csv", "shared": True},
        "misspelt": {"path": "good.csv", "tenant_column": "tenent"},
        "absent": {"path": "absent.duckdb", "shared": True},
    }
    files = workspace(sources, sql_tool("unfit", "good", "SELECT nn FROM good"))
    write(tmp_path, files | {"good.csv": "n\n1\n", "twice.csv": "n,n\n1,2\n"})
    report = cli("doctor", "--workspace", tmp_path)
    assert report.returncode == 1
    for part in (
        "source good has the tables: good",
        "number_repeated_names",
        "'tenent'",
        "absent.duckdb",
        "'nn'",
    ):
        assert part in report.stdout
