"""Finds OPA and nsjail. What the machine lacks is fetched once, as a pinned conda-forge build."""

import asyncio
import ctypes
import fcntl
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from callwarden_policy.errors import SetupError


class Package(NamedTuple):
    build: str
    sha256: str
    by_hand: str


_OPA = Package(
    "opa-1.17.0-hfc2019e_0",
    "e3ce2cdba5e28141de81e466294c083f4e2266ebff2c50ebc7e9e4bd6cc235b6",
    "Put OPA 1.x on PATH, or name it in CALLWARDEN_OPA.",
)
_LIBNL = Package(
    "libnl-3.11.0-hb03c661_1",
    "d0f2fd77aad83641c11bc3686bac677e99869f1d62b99e5064c9d99af8bfde6a",
    "Install libnl, which nsjail needs: libnl-route-3-200 on Debian and Ubuntu, libnl3 on Fedora.",
)


def require_linux() -> None:
    if sys.platform != "linux":
        raise SetupError(
            f"The jail needs Linux, and this is {platform.system()}. Run the service with Docker Compose "
            "(deploy/compose, see docs/deployment.md) or in a Linux virtual machine (Lima on macOS, WSL 2 on "
            "Windows). The client and `callwarden call` work here."
        )


async def opa() -> Path:
    named = os.environ.get("CALLWARDEN_OPA") or shutil.which("opa")
    path = Path(named).absolute() if named else await _fetched(_OPA) / "bin/opa"
    try:
        printed = subprocess.run([path, "version"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"{path} cannot be run: {error}. {_OPA.by_hand}") from error
    if not re.search(r"^Version: 1\.", printed, re.MULTILINE):
        raise SetupError(f"{path} is not OPA 1.x. {_OPA.by_hand}")
    return path


async def nsjail() -> tuple[Path, Path | None]:
    """The program, and a folder of libraries that it needs if the machine has none."""
    from nsjail.runner import resolve_nsjail_path

    named = os.environ.get("CALLWARDEN_NSJAIL")
    if named and not shutil.which(named):
        raise SetupError(f"CALLWARDEN_NSJAIL names {named}, which is not a program. Unset it to use our own.")
    path = resolve_nsjail_path((named and shutil.which(named)) or None).absolute()
    try:
        ctypes.CDLL("libnl-route-3.so.200")
    except OSError:
        return path, await _fetched(_LIBNL) / "lib"
    return path, None


async def _fetched(package: Package) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "callwarden"
    folder = cache / package.build
    if folder.exists():
        return folder
    if platform.machine() != "x86_64":
        raise SetupError(package.by_hand)

    from rattler import Channel, Client
    from rattler.package_streaming import download_to_path, extract

    try:
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache / "lock", "w") as lock:
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            if folder.exists():
                return folder
            print(f"Fetching {package.build} from conda-forge, once... ", end="", file=sys.stderr, flush=True)
            archive, draft = cache / f"{package.build}.conda", cache / "draft"
            try:
                url = f"{Channel('conda-forge').base_url}linux-64/{archive.name}"
                await download_to_path(Client(), url, archive)
                if hashlib.sha256(archive.read_bytes()).hexdigest() != package.sha256:
                    raise ValueError("the download does not have the pinned hash")
                shutil.rmtree(draft, ignore_errors=True)
                extract(archive, draft)
                draft.rename(folder)
            finally:
                archive.unlink(missing_ok=True)
            print("done", file=sys.stderr)
    except Exception as error:  # rattler's errors have no common base.
        raise SetupError(
            f"{package.build} could not be fetched into {cache}: {error}\nTo work offline: {package.by_hand}"
        ) from error
    return folder
