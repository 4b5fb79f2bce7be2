import itertools
from contextlib import ExitStack, closing

import duckdb
import psycopg
import pytest

from callwarden_policy.data_rules import DataRules
from callwarden_sandbox.sql import duck, postgres
from tests.sql.shop import SHOP
from tests.support.postgres import ADMIN, postgres_server

NO_RULES = DataRules()
_numbers = itertools.count()


class DuckSource:
    dialect = "duckdb"

    def __init__(self, folder, script):
        self.path = str(folder / f"source{next(_numbers)}.duckdb")
        self.limits = {"memory_mb": 512, "threads": 1, "spill_dir": str(folder / "spill"), "spill_mb": 64}
        with duckdb.connect(self.path) as connection:
            connection.execute(script)

    def open(self, rules=NO_RULES, **limits):
        return closing(duck.open_session(self.path, rules, **self.limits | limits))

    def unguarded(self):
        return closing(duck.DuckEngine(self.path, **self.limits))

    def directly(self, sql):
        with duckdb.connect(self.path, read_only=True, config={"threads": 1}) as connection:
            connection.execute("SET lambda_syntax = 'ENABLE_SINGLE_ARROW'; SET TimeZone = 'UTC'")
            return _names_and_rows(connection.execute(sql))


class PostgresSource:
    dialect = "postgres"

    def __init__(self, server, script):
        self.server = server
        self.database = f"source{next(_numbers)}"
        self.conninfo = server.create_database(self.database, script)
        self.admin = server.conninfo(self.database, ADMIN)

    def open(self, rules=NO_RULES, timeout_seconds=10):
        return closing(postgres.open_session(self.conninfo, rules, timeout_seconds=timeout_seconds))

    def unguarded(self):
        return closing(postgres.PostgresEngine(self.conninfo, timeout_seconds=10))

    def directly(self, sql):
        with psycopg.connect(self.admin, options="-c TimeZone=UTC") as connection:
            return _names_and_rows(connection.execute(sql))

    def change(self, script):
        self.server.execute(self.database, script)


def _names_and_rows(cursor):
    return [column[0] for column in cursor.description], cursor.fetchall()


@pytest.fixture(scope="session")
def sql_server():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def make_source(request, tmp_path_factory):
    def make(dialect, script):
        if dialect == "duckdb":
            return DuckSource(tmp_path_factory.mktemp("duckdb"), script)
        return PostgresSource(request.getfixturevalue("sql_server"), script)

    return make


@pytest.fixture(scope="session", params=["duckdb", "postgres"])
def dialect(request):
    return request.param


@pytest.fixture(scope="session")
def shops(make_source):
    return {dialect: make_source(dialect, SHOP) for dialect in ("duckdb", "postgres")}


@pytest.fixture(scope="session")
def shop(shops, dialect):
    return shops[dialect]


@pytest.fixture(scope="session")
def sessions(shops):
    """An open session without rules on each engine's shop."""
    with ExitStack() as stack:
        yield {dialect: stack.enter_context(source.open()) for dialect, source in shops.items()}


@pytest.fixture(scope="session")
def session(sessions, dialect):
    return sessions[dialect]
