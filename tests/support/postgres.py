"""A real, throw-away PostgreSQL server on a free loopback port."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import psycopg
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from psycopg import sql

from tests.support.service import ADDRESS_FILE, write

ADMIN = "postgres"
READER = "reader"
PASSWORD = "canary-password"


class PostgresServer:
    host = "127.0.0.1"
    flushes = False

    def __init__(self, folder: Path) -> None:
        self.port = _free_port()
        self.certificate = folder / "data" / "server.crt"
        """Self-signed, for the name localhost alone."""
        self._folder = folder

    def start(self) -> None:
        log = self._folder / "log"
        options = ["-D", self._folder / "data", "-h", self.host, "-p", str(self.port), "-k", "", "-l"]
        options += [] if self.flushes else ["-F"]
        with log.open("w") as output:
            self._process = subprocess.Popen([*_command("postgres"), *options], stdout=output, stderr=output)
        _wait_until_ready(self, self._process, log)

    @property
    def pid(self) -> int:
        return self._process.pid

    def stop(self, how: int = signal.SIGINT) -> None:
        """After SIGQUIT, the next start recovers as from a crash."""
        self._process.send_signal(how)
        self._process.wait(timeout=30)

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

    def hold_state_of(self, root: Path) -> str:
        """Gives a workspace a new database, owned by a role without special rights, and returns its name."""
        name = f"state_{secrets.token_hex(6)}"
        self.execute("postgres", f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
        self.execute("postgres", f"CREATE DATABASE {name} OWNER {name}")
        root.mkdir(exist_ok=True)
        (root / ADDRESS_FILE).write_text(self.conninfo(name, name))
        write(root, {})
        return name

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Its connections stay open, but nothing answers."""
        server = psutil.Process(self.pid)
        server.suspend()
        processes = [server, *server.children()]
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()


@contextmanager
def postgres_server(*, flushes: bool = False) -> Iterator[PostgresServer]:
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        data, password = Path(folder, "data"), Path(folder, "password")
        password.write_text(PASSWORD)
        options = ["--auth=password", "--encoding=UTF8", "--locale=C", "--no-sync", f"--pwfile={password}"]
        made = subprocess.run(
            [*_command("initdb"), "-D", data, "-U", ADMIN, *options], capture_output=True, text=True
        )
        if made.returncode:
            raise RuntimeError(f"initdb failed:\n{made.stderr}")
        server = PostgresServer(Path(folder))
        server.flushes = flushes
        _write_certificate(server.certificate)
        try:
            server.start()
            server.execute("postgres", f"CREATE ROLE {READER} LOGIN PASSWORD '{PASSWORD}'")
            server.execute("postgres", f"GRANT pg_read_all_data TO {READER}")
            yield server
        finally:
            server.stop()


def _write_certificate(path: Path) -> None:
    key, today = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, today - timedelta(1), today + timedelta(1)
    )
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
    path.with_suffix(".key").touch(0o600)
    path.with_suffix(".key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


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
