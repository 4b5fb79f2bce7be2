"""State that Callwarden 0.1.0 wrote. To make it again, run this file with that release on PYTHONPATH."""

import contextlib
import gzip
import json
import sqlite3
import tempfile
from pathlib import Path

from tests.support.service import cli, serving, write

FIXTURE = Path(__file__).with_name("released.json.gz")
FILES = {
    "callwarden.yaml": "{approval_hours: 87600, result_hours: 87600, artifact_hours: 87600}",
    "tools/shop.py": """
        import secrets
        from callwarden_sandbox import Context, tool

        @tool(risk="low")
        def book(item: str) -> str:
            return f"{item} {secrets.token_hex(8)}"

        @tool(risk="critical")
        def deploy(version: str) -> str:
            return f"deployed {version}"

        @tool(risk="read")
        def report(ctx: Context) -> str:
            ctx.save_file("report.txt", b"all is well")
            return "saved"

        @tool(risk="read", tenants=["acme", "globex"])
        def shared() -> int:
            return 1

        @tool(risk="read", tenants=["globex"])
        def merger_plans() -> int:
            return 2
    """,
}


def restore(root):
    """Writes the workspace and its state, and gives what the release handed out."""
    kept = json.loads(gzip.decompress(FIXTURE.read_bytes()))
    state = write(root, FILES) / ".callwarden"
    state.mkdir()
    (state / "secret.key").write_text(kept.pop("secret"))
    with contextlib.closing(sqlite3.connect(state / "state.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL;" + kept.pop("sql"))
    return kept


def make(root):
    with serving(root, FILES) as service:
        kept = {"agent": service.key(delegate=True), "approver": service.key("acme", "maya", ["approver"])}
        kept["totp"] = cli("keys", "totp", "-w", root, kept["approver"]).stdout.strip()
        client = service.connect(api_key=kept["agent"]).for_user("ana")
        booked = client.call("book", {"item": "desk"}, idempotency_key="k1", run_id="run-1")
        kept["booked"] = {"call_id": booked.call_id, "output": booked.output}
        kept["held"] = client.call("deploy", {"version": "7"}).call_id
        kept["artifact"] = client.call("report").artifacts[0].id
        kept["shared"], kept["hidden"] = (client.call(name).call_id for name in ("shared", "merger_plans"))
    kept["checkpoint"] = cli("audit", "checkpoint", "-w", root).stdout
    kept["secret"] = (service.state / "secret.key").read_text()
    with contextlib.closing(sqlite3.connect(service.state / "state.db")) as database:
        kept["sql"] = "\n".join(database.iterdump())
    FIXTURE.write_bytes(gzip.compress(json.dumps(kept).encode(), mtime=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder) / "workspace")
