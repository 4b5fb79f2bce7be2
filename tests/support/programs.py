"""Installs the programs that the tests need, as pinned in programs.lock: python -m tests.support.programs DIR"""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

LOCK = Path(__file__).parent.parent / "programs.lock"


async def main(prefix):
    stamp = prefix / LOCK.name
    if stamp.exists() and stamp.read_text() == LOCK.read_text():
        return
    print("Installing the tests' programs from conda-forge, once", file=sys.stderr)
    pins = [line.split() for line in LOCK.read_text().splitlines()]
    specs = [f"{name} =={version} {build}" for name, version, build, _ in pins]
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    if {record.sha256.hex() for record in records} != {pin[3] for pin in pins}:
        sys.exit("The packages on offer do not have the pinned hashes.")
    await install(records, prefix, show_progress=False)
    stamp.write_text(LOCK.read_text())


asyncio.run(main(Path(sys.argv[1]).absolute()))
