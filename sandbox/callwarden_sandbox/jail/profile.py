"""The nsjail configuration of a template."""

import importlib.util
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from nsjail import Exe, IdMap, LogLevel, MountPt, NsJailConfig, RLimitType

from callwarden_sandbox.inside.frames import ROUTE_PORT
from callwarden_sandbox.jail import seccomp
from callwarden_sandbox.jail.image import Image, Interpreter, Mount
from callwarden_sandbox.limits import IMPORT_LIMITS

JAIL_ID = 1000
NOBODY = 65534

_SYSTEM = (
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/share",
    "/usr/local/bin",
    "/usr/local/lib",
)
_OWN_PACKAGES = ("callwarden_sandbox", "callwarden_policy", "callwarden_analytics")
_SCHEMA_PACKAGES = (
    "pydantic",
    "pydantic_core",
    "annotated_types",
    "typing_inspection",
    "typing_extensions",
    "docstring_parser",
)
_LINKS = {
    "/dev/shm": "/tmp",
    "/dev/random": "/dev/urandom",
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
}
# A shared mapping of the real /dev/zero is memory that no sample sees. /dev/full reads as zeros too.
_DEVICES = (
    Mount("/dev/null", "/dev/null"),
    Mount("/dev/urandom", "/dev/urandom"),
    Mount("/dev/full", "/dev/zero"),
)

_AUTHORITY = "ssl/certs/ca-certificates.crt"
_PROXY_ENVIRONMENT = {
    **dict.fromkeys(
        ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), f"http://127.0.0.1:{ROUTE_PORT}"
    ),
    **dict.fromkeys(
        (
            "SSL_CERT_FILE",
            "REQUESTS_CA_BUNDLE",
            "CURL_CA_BUNDLE",
            "NODE_EXTRA_CA_CERTS",
            "AWS_CA_BUNDLE",
            "GIT_SSL_CAINFO",
        ),
        f"/etc/{_AUTHORITY}",
    ),
    "NODE_USE_ENV_PROXY": "1",
}


def host_id() -> int:
    """The uid that jailed code has on the host."""
    return os.geteuid() or NOBODY


def write_etc(folder: Path) -> None:
    """An /etc that lets programs start, and says nothing about the host."""
    folder.mkdir()
    (folder / "passwd").write_text(f"tool:x:{JAIL_ID}:{JAIL_ID}::/tmp:/bin/false\n")
    (folder / "group").write_text(f"tool:x:{JAIL_ID}:\n")
    (folder / "hosts").write_text("127.0.0.1 localhost\n")
    if os.path.exists("/etc/ld.so.cache"):
        shutil.copyfile("/etc/ld.so.cache", folder / "ld.so.cache")
    if os.path.isdir("/etc/alternatives"):
        shutil.copytree("/etc/alternatives", folder / "alternatives", symlinks=True)
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)


def trust(etc: Path, certificate: bytes) -> None:
    """The only authority that a jail knows."""
    file = etc / _AUTHORITY
    file.parent.mkdir(parents=True)
    file.write_bytes(certificate)
    for path in (file, file.parent, file.parent.parent):
        path.chmod(0o755)


def shared_mounts(interpreter: Interpreter) -> list[Mount]:
    """The programs and libraries of every jail. Fixed targets keep them clear of the worker's /tmp."""
    roots = [path for path in ("/bin", "/lib", "/lib64", *_SYSTEM) if not os.path.islink(path)]
    mounts = [Mount(path, path) for path in roots]
    if (prefix := _private_prefix(interpreter)) is not None:
        mounts += [Mount(str(prefix / part), f"/opt/python/{part}") for part in ("bin", "lib")]
    mounts += [Mount(path, f"/opt/site/{index}") for index, path in enumerate(interpreter.site_packages)]
    mounts += _packages(_OWN_PACKAGES, "/opt/callwarden")
    if interpreter != Interpreter.own():
        mounts += _packages(_SCHEMA_PACKAGES, "/opt/fallback")
    return [mount for mount in mounts if os.path.exists(mount.source)]


def configuration(image: Image, etc: Path, disk: Path | None) -> NsJailConfig:
    python = image.interpreter.executable
    sites = [f"/opt/site/{index}" for index in range(len(image.interpreter.site_packages))]
    environment = {
        "PATH": "/opt/bin:/usr/local/bin:/usr/bin:/bin",
        "PYTHONPATH": ":".join(["/opt/callwarden", *sites, "/opt/fallback"]),
        "PYTHONUTF8": "1",
        "HOME": "/tmp",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    }
    if image.proxy:
        environment |= _PROXY_ENVIRONMENT
    if (prefix := _private_prefix(image.interpreter)) is not None:
        python = f"/opt/python/bin/{Path(python).name}"
        if any(prefix.glob("lib/libpython3*.so.*")) and not (prefix / "conda-meta").exists():
            environment["LD_LIBRARY_PATH"] = "/opt/python/lib"
    links = {
        **{path: os.readlink(path) for path in ("/bin", "/lib", "/lib64", *_SYSTEM) if os.path.islink(path)},
        **dict.fromkeys(("/opt/bin/python", "/opt/bin/python3"), python),
        **_LINKS,
    }
    read_only = [*shared_mounts(image.interpreter), Mount(str(etc), "/etc"), *image.mounts]
    mounts = [
        *(MountPt(src=src, dst=dst, is_bind=True, nosuid=True, nodev=True) for src, dst in read_only),
        *(MountPt(src=src, dst=dst, is_bind=True) for src, dst in _DEVICES),
        *(MountPt(src=target, dst=link, is_symlink=True) for link, target in links.items()),
        MountPt(
            dst="/tmp", fstype="tmpfs", rw=True, options=f"size={IMPORT_LIMITS.scratch_mb}m"
        ),  # Workers cover it.
        MountPt(dst="/proc", fstype="proc", rw=True),  # Workers write their own uid maps.
    ]
    if disk:
        mounts.append(MountPt(src=str(disk), dst="/disk", is_bind=True, rw=True, nosuid=True, nodev=True))
    return NsJailConfig(
        hostname="jail",
        time_limit=0,
        nice_level=0,
        log_level=LogLevel.ERROR,
        envar=[f"{name}={value}" for name, value in environment.items()],
        rlimit_as_type=RLimitType.HARD,  # DuckDB maps far more than it uses.
        rlimit_cpu_type=RLimitType.HARD,
        rlimit_fsize_type=RLimitType.HARD,
        rlimit_nofile=256,
        uidmap=_id_map(os.geteuid()),
        gidmap=_id_map(os.getegid()),
        mount=mounts,
        seccomp_string=[seccomp.policy()],
        exec_bin=Exe(
            path=python, arg=["-S", "-m", "callwarden_sandbox.inside.template", image.runner, image.settings]
        ),
    )


def _id_map(own: int) -> list[IdMap]:
    if os.geteuid():
        return [IdMap(str(JAIL_ID), str(own))]
    # The jail runs as the first entry. The second lets nsjail reach mount sources that only root may enter.
    return [IdMap(str(JAIL_ID), str(NOBODY)), IdMap("0", str(own))]


def _private_prefix(interpreter: Interpreter) -> Path | None:
    prefix = Path(interpreter.executable).parent.parent
    return None if str(prefix) in ("/", "/usr", "/usr/local") else prefix


def _packages(names: tuple[str, ...], target: str) -> Iterator[Mount]:
    for name in names:
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin
        path = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        yield Mount(str(path), f"{target}/{path.name}")
