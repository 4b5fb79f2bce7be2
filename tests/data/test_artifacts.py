"""Large outputs and files, under a client with gRPC's default limits."""

import asyncio
import base64
import json
import random

import pytest

from callwarden import AsyncClient
from callwarden.client import CallwardenError
from tests.data.support import ask, make_duckdb, output, refusal, workspace
from tests.support.service import cli, eventually, serving

SOURCES = {"duck": {"path": "t.duckdb", "shared": True}}
WIDE = "SELECT n, repeat('x', 200000) AS text FROM t ORDER BY n"
WIDE_ROWS = [[n, "x" * 200_000] for n in range(50)]
EXPORT = random.Random(1).randbytes(10_000_000)
REGO = """
package callwarden.rules

row_filters contains {"source": "duck", "table": "t", "column": "n", "value": 1} if "limited" in input.caller.roles
"""
TOOLS = '''
import random
from callwarden_sandbox import Context, tool

@tool(risk="read")
def export(size: int, ctx: Context) -> dict:
    """Saves a file."""
    return ctx.save_file("export.bin", random.Random(1).randbytes(size))
'''


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    root = tmp_path_factory.mktemp("artifacts")
    make_duckdb(root / "t.duckdb", "CREATE TABLE t AS FROM range(50) AS r(n)")
    with serving(root, workspace(SOURCES) | {"tools/code.py": TOOLS, "rego/a.rego": REGO}) as running:
        yield running


@pytest.fixture(scope="module")
def key(service):
    return service.key(delegate=True)


@pytest.fixture(scope="module")
def agent(service, key):
    return service.connect(api_key=key)


@pytest.fixture(scope="module")
def wide(agent):
    return ask(agent, "duck", WIDE)


@pytest.fixture(scope="module")
def exported(agent):
    return output(agent.call("export", {"size": len(EXPORT)}))["id"]


def pages_from(client, page, **options):
    yield page
    while "next_offset" in page:
        yield (page := client.read_artifact(page["artifact_id"], page["next_offset"], **options))


def is_withheld(client, artifact_id):
    for read in (client.read_artifact, lambda name: next(client.download(name))):
        try:
            read(artifact_id)
            return False
        except CallwardenError as error:
            assert "no such artifact" in str(error)
    return True


def test_a_large_table_comes_as_a_preview_with_pages(agent, wide):
    preview = output(wide)
    assert (preview["truncated"], preview["total_rows"]) == (True, 50)
    assert [row for page in pages_from(agent, preview) for row in page["rows"]] == WIDE_ROWS


def test_a_large_table_streams_whole(agent, wide):
    [artifact] = wide.artifacts
    content = b"".join(agent.download(artifact.id))
    assert len(content) == artifact.size
    assert json.loads(content) == {"columns": wide.output["columns"], "rows": WIDE_ROWS, "truncated": False}


def test_a_saved_file_pages_and_streams(agent, exported):
    assert b"".join(agent.download(exported)) == EXPORT
    assert (
        base64.b64decode("".join(page["base64"] for page in pages_from(agent, agent.read_artifact(exported))))
        == EXPORT
    )


def test_the_async_client_reads_the_same(service, key, wide, exported):
    async def read():
        async with AsyncClient(service.grpc, api_key=key) as client:
            page = await client.read_artifact(wide.artifacts[0].id, 49)
            return page["rows"], b"".join([piece async for piece in client.download(exported)])

    assert asyncio.run(read()) == (WIDE_ROWS[49:], EXPORT)


def test_the_command_line_downloads(service, key, exported, tmp_path):
    cli(
        "download",
        exported,
        tmp_path / "file",
        env={"CALLWARDEN_ADDRESS": service.grpc, "CALLWARDEN_API_KEY": key},
    )
    assert (tmp_path / "file").read_bytes() == EXPORT


def test_a_file_over_the_output_limit_fails_the_call(agent):
    assert refusal(agent.call("export", {"size": 17 << 20})) == ("failed", "output_limit")


def test_a_row_larger_than_the_budget_comes_in_parts(agent):
    preview = output(agent.call("duck", {"sql": f"{WIDE} LIMIT 1"}, max_output_bytes=50_000))
    pages = list(pages_from(agent, preview, max_output_bytes=50_000))
    assert json.loads("".join(page["row_part"] for page in pages)) == WIDE_ROWS[0]
    assert [page["row_ends"] for page in pages] == [False] * 4 + [True]


def test_a_preview_of_a_cut_result_keeps_its_notice(agent):
    preview = output(agent.call("duck", {"sql": "FROM range(20000)"}, max_output_bytes=1000))
    last = agent.read_artifact(preview["artifact_id"], 9999)
    assert (preview["rows"][0], last["rows"], last["truncated"]) == ([0], [[9999]], True)
    assert "row limit" in preview["notice"]


@pytest.mark.parametrize(
    ("who", "withheld"),
    [
        ({}, False),
        ({"tenant": "globex"}, True),
        ({"subject": "other"}, True),
        ({"roles": ("agent", "limited")}, True),
        ({"roles": ("auditor",)}, True),
    ],
    ids=["a new key", "another tenant", "another subject", "a new row filter", "the role is gone"],
)
def test_an_artifact_opens_only_to_its_caller_with_the_same_rights(service, wide, who, withheld):
    assert is_withheld(service.client(**who), wide.artifacts[0].id) == withheld


def test_an_artifact_belongs_to_its_end_user(service, key, agent):
    ann, bo = (service.connect(api_key=key, end_user=name) for name in ("ann", "bo"))
    saved = output(ann.call("export", {"size": 10}))["id"]
    assert [is_withheld(client, saved) for client in (ann, bo, agent)] == [False, True, True]


def test_an_artifact_expires(service, agent):
    service.edit(workspace(SOURCES, artifact_hours=0.0001))
    saved = output(agent.call("export", {"size": 10}))["id"]
    service.edit(workspace(SOURCES))
    assert eventually(lambda: is_withheld(agent, saved))
