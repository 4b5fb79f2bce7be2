"""The third barrier: the SQL runner's own jail, with a runner in it that has no guard and no engine settings."""

import asyncio
import contextlib
import dataclasses
import json
import socket

import pytest

from callwarden.data.locations import Locator
from callwarden.data.reader import Reader, Readers
from callwarden.identity.caller import Caller
from callwarden.jails import proven_sandbox
from callwarden.workspace.layout import Workspace
from callwarden.workspace.settings import Source
from callwarden_policy.errors import CallError
from callwarden_sandbox.jail.image import Mount
from callwarden_sandbox.jail.worker import Job
from callwarden_sandbox.limits import Limits
from tests.data.support import make_duckdb
from tests.support.service import write

UNGUARDED = """
import json

def load(settings):
    return handle

def handle(request, body):
    import duckdb, psycopg

    def attempt(step):
        try:
            if "sql" in step:
                return duckdb.connect(config={"threads": 1}).execute(step["sql"]).fetchall()
            return psycopg.connect(step["conninfo"], connect_timeout=5).execute("SELECT 1").fetchall()
        except (duckdb.Error, psycopg.Error):
            return "refused"

    return json.dumps([attempt(step) for step in request["steps"]]).encode()
"""


@pytest.fixture
def jailed(tmp_path):
    """Runs `use(sandbox, locator)` on a real sandbox."""

    async def run(use):
        (tmp_path / "jails").mkdir()
        async with proven_sandbox(tmp_path / "jails") as sandbox:
            return await use(sandbox, Locator(Workspace(write(tmp_path, {})), sandbox))

    return lambda use: asyncio.run(run(use))


@pytest.fixture
def unguarded(jailed, tmp_path):
    (tmp_path / "unguarded.py").write_text(UNGUARDED)
    runner = Mount(str(tmp_path / "unguarded.py"), "/opt/callwarden/unguarded.py")

    def attempts(source, steps_for):
        async def use(sandbox, locator):
            image, opening, _ = await locator.locate("shop", Source(shared=True, **source), "acme")
            image = dataclasses.replace(image, runner="unguarded", mounts=(*image.mounts, runner))
            return json.loads(await sandbox.run(image, Job({"steps": steps_for(opening)}, b"", Limits())))

        return jailed(use)

    return attempts


def test_unguarded_sql_reads_its_source_and_no_other_file(unguarded, tmp_path):
    for name in ("shop", "other"):
        make_duckdb(tmp_path / f"{name}.duckdb", "CREATE TABLE t AS SELECT 1")
    (tmp_path / "canary.csv").write_text("canary")
    before = (tmp_path / "shop.duckdb").read_bytes()

    def steps(opening):
        statements = [
            f"ATTACH '{opening['path']}' AS s (READ_ONLY); FROM s.t",
            f"ATTACH '{opening['path']}' AS s; DELETE FROM s.t",
            f"COPY (SELECT 1) TO '{opening['path']}'",
            f"COPY (SELECT 1) TO '{tmp_path}/written.csv'",
            f"FROM '{tmp_path}/canary.csv'",
            f"ATTACH '{tmp_path}/other.duckdb' AS s (READ_ONLY)",
        ]
        return [{"sql": sql} for sql in statements]

    assert unguarded({"path": "shop.duckdb"}, steps) == [[[1]], *["refused"] * 5]
    assert (tmp_path / "shop.duckdb").read_bytes() == before
    assert not (tmp_path / "written.csv").exists()


def test_the_route_is_the_only_way_out(unguarded, data_server):
    with socket.create_server(("127.0.0.1", 0)) as canary:
        canary.setblocking(False)
        others = [f"host=127.0.0.1 port={canary.getsockname()[1]}", data_server.conninfo()]
        answers = unguarded(
            {"postgres": data_server.conninfo()},
            lambda opening: [{"conninfo": each} for each in (opening["conninfo"], *others)],
        )
        assert answers == [[[1]], "refused", "refused"]
        with pytest.raises(BlockingIOError):
            canary.accept()


def test_a_jail_that_mounted_another_file_than_the_located_one_is_replaced(jailed, tmp_path):
    """Links keep the first file's inode, as a file system that reuses the number would."""
    for name, number in (("first", 1), ("second", 2)):
        make_duckdb(tmp_path / name, f"CREATE TABLE t{number} AS SELECT 1")
    path, source = tmp_path / "shop.duckdb", Source(path="shop.duckdb", shared=True)

    def show(name):
        path.unlink(missing_ok=True)
        path.hardlink_to(tmp_path / name)

    async def use(sandbox, locator):
        show("first")
        located = await locator.locate("shop", source, "acme")
        show("second")
        with contextlib.suppress(CallError):
            await sandbox.run(located.image, Job({}, b"", Limits()))
        show("first")
        return await Reader(Readers(sandbox, locator), "shop", source, Caller("acme", "bot")).listing()

    assert [table.name for table in jailed(use).tables] == ["t1"]
