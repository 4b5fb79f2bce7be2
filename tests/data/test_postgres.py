"""PostgreSQL, reached from the jail through its route."""

import asyncio
import shutil

import psycopg
import pytest

from callwarden import AsyncClient
from tests.data.support import ask, output, refusal, rows, sql_tool, workspace
from tests.support.postgres import ADMIN, PASSWORD
from tests.support.service import eventually, serving

SLOW = "SELECT count(*) AS slow FROM t a, t b, t c, t d"
REGO = """
package callwarden.rules

deny contains "Not that column." if "grows.secret" in input.query.columns
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory, data_server):
    root = tmp_path_factory.mktemp("postgres")
    url = data_server.create_database("route", "CREATE TABLE t AS SELECT generate_series(1, 1000) AS n")
    shutil.copy(data_server.certificate, root / "ca.crt")
    verified = f"{url}?sslmode=verify-full&sslrootcert=ca.crt"
    by_name = f"{verified.replace('127.0.0.1', 'localhost')}&hostaddr=127.0.0.1"
    places = {
        "from_env": {"env": "SHOP_URL"},
        "from_file": {"file": "url.txt"},
        "verified": by_name,
        "wrong_name": verified,
        "wrong_authority": by_name.replace("ca.crt", "system"),
        "wrong_password": url.replace(PASSWORD, f"{PASSWORD}-2"),
        "malformed": f"{url}?{PASSWORD}",
        "unset": {"env": "NOT_SET_ANYWHERE"},
        "superuser": data_server.conninfo("route", ADMIN),
    }
    sources = {name: {"postgres": place, "shared": True} for name, place in places.items()}
    files = workspace(sources, sql_tool("brief", "from_env", limits={"wall_seconds": 1}))
    with serving(root, files | {"url.txt": f"{url}\n", "rego/a.rego": REGO}, {"SHOP_URL": url}) as running:
        yield running


@pytest.fixture(scope="module")
def agent(service):
    return service.client()


def slow_queries(server):
    with psycopg.connect(server.conninfo("postgres", ADMIN)) as connection:
        sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = 'route' AND query ~ 'FETCH|AS slow'"
        return connection.execute(sql).fetchone()[0]


def assert_no_password(service, result):
    assert PASSWORD not in f"{result!r} {service.log} {service.audit()} {service.health()}"


@pytest.mark.parametrize("source", ["from_env", "from_file", "verified"])
def test_reads_and_keeps_the_password_to_itself(service, agent, source):
    result = ask(agent, source, "SELECT count(*) FROM t")
    assert output(result)["rows"] == [[1000]]
    assert_no_password(service, result)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("wrong_name", "does not match host name"),
        ("wrong_authority", "The source wrong_authority"),
        ("wrong_password", "password authentication failed"),
        ("malformed", "connection string is malformed"),
        ("unset", "NOT_SET_ANYWHERE"),
        ("superuser", "is a superuser"),
    ],
)
def test_a_bad_connection_is_refused_and_the_log_says_why(service, agent, source, reason):
    result = ask(agent, source, "SELECT 1")
    assert refusal(result) == ("failed", "source_unavailable")
    assert reason in service.log
    assert_no_password(service, result)


def test_a_server_that_was_down_is_used_again(data_server, agent):
    assert rows(agent, "from_env", "SELECT 1") == [[1]]
    data_server.stop()
    try:
        errors = [ask(agent, "from_env", "SELECT 1").error for _ in range(2)]
    finally:
        data_server.start()
    assert {(error.code, error.retryable) for error in errors} == {("source_unavailable", True)}
    assert rows(agent, "from_env", "SELECT 1") == [[1]]


def test_a_query_stops_in_the_database_when_its_caller_goes(service, data_server):
    async def give_up():
        async with AsyncClient(service.grpc, api_key=service.key()) as client:
            call = asyncio.create_task(client.call("from_env", {"sql": SLOW}, run_id="gone"))
            await asyncio.to_thread(eventually, lambda: slow_queries(data_server))
            call.cancel()

    asyncio.run(give_up())
    [record] = eventually(lambda: service.audit(run_id="gone", kind="outcome"))
    assert record["status"] == "cancelled"
    eventually(lambda: not slow_queries(data_server))


def test_a_query_stops_in_the_database_at_its_time_limit(data_server, agent):
    assert refusal(ask(agent, "brief", SLOW)) == ("failed", "time_limit")
    eventually(lambda: not slow_queries(data_server))


def test_changed_definitions_are_seen_and_judged_again(service, data_server, agent):
    def after(change):
        data_server.execute("route", change)
        return ask(agent, "from_env", "SELECT * FROM grows")

    assert output(after("CREATE TABLE grows AS SELECT 1 AS a"))["rows"] == [[1]]
    widened = after("ALTER TABLE grows ADD b INT DEFAULT 2")
    assert output(widened)["rows"] == [[1, 2]]
    assert "grows.b" in str(service.audit(call_id=widened.call_id))
    assert refusal(after("ALTER TABLE grows ADD secret INT")) == ("denied", "policy_denied")
    eventually(lambda: after("ALTER TABLE grows DROP IF EXISTS secret").status == "ok")
    assert refusal(after("DROP TABLE grows")) == ("invalid", "unknown_table")
