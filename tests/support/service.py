"""A real `callwarden serve` on a workspace that a test writes."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time
import urllib.error
import urllib.request

import sqlalchemy

from callwarden import Client
from callwarden.audit.journal import Journal
from callwarden.audit.search import search
from callwarden.identity import keys
from callwarden.launch import launched
from callwarden.store.database import reading
from callwarden.store.store import Store
from callwarden.store.tables import now

ADDRESS_FILE = "database.url"
"""A workspace that has it keeps its state in that PostgreSQL database, whatever settings a test writes."""


def eventually(condition, seconds=20):
    """Waits until `condition()` is true, and gives its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def write(root, files):
    """Writes texts, without their indentation, by path. None removes a file."""
    root.mkdir(exist_ok=True)
    for name, text in files.items():
        path = root / name
        if text is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"))
    if not (root / "callwarden.yaml").exists():
        (root / "callwarden.yaml").touch()
    if (root / ADDRESS_FILE).exists() and "state:" not in (text := (root / "callwarden.yaml").read_text()):
        (root / "callwarden.yaml").write_text(f"{text}\nstate: {{postgres: {{file: {ADDRESS_FILE}}}}}\n")
    return root


def change(state, sql, **values):
    """Runs statements on the state, in either database."""
    with contextlib.closing(Store(state, "cli")) as store, store.writing.transaction():
        for statement in sql.split(";"):
            store.writing.execute(sqlalchemy.text(statement), **values)


def cli(*words, env=None, **options):
    command = [sys.executable, "-m", "callwarden", *map(str, words)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=120, **options
    )


class Service:
    def __init__(self, root, launch, stack):
        self.root, self.state = root, root / ".callwarden"
        self.process, self.grpc, self.http = launch
        self._stack = stack

    def key(self, tenant="acme", subject="bot", roles=("agent",), **grants):
        with contextlib.closing(Store(self.state, "cli")) as store:
            return keys.create(Journal(store), tenant, subject, roles, **grants)

    def client(self, *who, **grants):
        """A client with a new key; the arguments are those of `key`."""
        return self.connect(api_key=self.key(*who, **grants))

    def connect(self, **options):
        return self._stack.enter_context(Client(self.grpc, **{"retries": 0} | options))

    def edit(self, files):
        """Changes files, and returns the health once the service has read them."""
        write(self.root, files)
        written = now()
        deadline = time.monotonic() + 30
        while (health := self.health())["loaded_at"] < written:
            assert time.monotonic() < deadline, "the service did not reload"
            time.sleep(0.02)
        return health

    def get(self, path):
        """The status and text of a page on the HTTP port."""
        try:
            with urllib.request.urlopen(f"http://{self.http}{path}", timeout=10) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def health(self):
        return json.loads(self.get("/healthz")[1])

    def audit(self, **filters):
        with reading(self.state) as connection:
            return search(connection, filters, None)

    def change(self, sql, **values):
        change(self.state, sql, **values)

    @property
    def log(self):
        return (self.root / "service.log").read_text()


@contextlib.contextmanager
def serving(root, files=None, env=None):
    write(root, files or {})
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(open(root / "service.log", "a"))
        yield Service(
            root, stack.enter_context(launched(root, stderr=log, env=os.environ | (env or {}))), stack
        )
