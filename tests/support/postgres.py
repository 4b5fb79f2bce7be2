"""A real, throw-away PostgreSQL server on a free loopback port."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg import sql

ADMIN = "postgres"
READER = "reader"
PASSWORD = "canary-password"


@dataclass(frozen=True)
class PostgresServer:
    port: int
    host: str = "127.0.0.1"

    def conninfo(self, database: str = "postgres", user: str = READER) -> str:
        """`READER` may read every table and write none; `ADMIN` is the superuser."""
        return f"postgresql://{user}:{PASSWORD}@{self.host}:{self.port}/{database}"

    def execute(self, database: str, script: str) -> None:
        """Runs any number of statements as the superuser."""
        with psycopg.connect(self.conninfo(database, ADMIN), autocommit=True) as connection:
            connection.execute(script)

    def create_database(self, name: str, script: str = "") -> str:
        """Creates a database, fills it with `script`, and returns the reader's conninfo for it."""
        self.execute("postgres", sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)).as_string())
        self.execute(name, script)
        return self.conninfo(name)


@contextmanager
def postgres_server() -> Iterator[PostgresServer]:
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        data, password, log = (Path(folder, name) for name in ("data", "password", "log"))
        password.write_text(PASSWORD)
        options = ["--auth=password", "--encoding=UTF8", "--locale=C", "--no-sync", f"--pwfile={password}"]
        made = subprocess.run(
            [*_command("initdb"), "-D", data, "-U", ADMIN, *options], capture_output=True, text=True
        )
        if made.returncode:
            raise RuntimeError(f"initdb failed:\n{made.stderr}")
        server = PostgresServer(_free_port())
        options = ["-h", server.host, "-p", str(server.port), "-k", "", "-F"]
        with log.open("w") as output:
            process = subprocess.Popen(
                [*_command("postgres"), "-D", data, *options], stdout=output, stderr=output
            )
        try:
            _wait_until_ready(server, process, log)
            server.execute("postgres", f"CREATE ROLE {READER} LOGIN PASSWORD '{PASSWORD}'")
            server.execute("postgres", f"GRANT pg_read_all_data TO {READER}")
            yield server
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait(timeout=30)


def _command(program: str) -> list[str]:
    path = shutil.which(program)
    if path is None:
        raise RuntimeError(f"{program} is not on PATH; install PostgreSQL or add its bin folder.")
    # PostgreSQL refuses root. In a user namespace it has another uid and can still read root's folders.
    as_user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
    return [*as_user, path]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _wait_until_ready(server: PostgresServer, process: subprocess.Popen, log: Path) -> None:
    deadline = time.monotonic() + 30
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return server.execute("postgres", "SELECT 1")
        except psycopg.OperationalError:
            time.sleep(0.05)
    raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")
