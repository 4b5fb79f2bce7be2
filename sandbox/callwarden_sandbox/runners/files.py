"""Converts the files of a source into one DuckDB database."""

import os
from pathlib import Path
from typing import Any

from callwarden_sandbox.files.build import build_database
from callwarden_sandbox.files.options import FileOptions
from callwarden_sandbox.inside.worker import Runner
from callwarden_sandbox.runners.refusals import as_refusals


def load(settings: Any) -> Runner:
    return _handle


@as_refusals()
def _handle(request: dict[str, Any], body: bytes) -> bytes:
    spill = Path("/disk/spill")
    spill.mkdir()
    build_database(
        {name: Path(path) for name, path in request["files"].items()},
        Path("/disk/source.duckdb"),
        FileOptions.model_validate(request["options"]),
        memory_mb=request["limits"]["memory_mb"],
        threads=min(len(os.sched_getaffinity(0)), 4),
        spill_dir=spill,
        spill_mb=request["limits"]["spill_mb"] // 2,
    )
    return b"{}"
