"""The host's files as a jail will meet them."""

import os
from pathlib import Path

from callwarden_policy.errors import SetupError
from callwarden_sandbox.jail.profile import host_id
from callwarden_sandbox.runners.stamps import Stamp


def readable_stamp(path: Path | str) -> Stamp:
    status = os.stat(path)
    if not os.geteuid() and status.st_uid != host_id() and not status.st_mode & 0o004:
        raise SetupError(f"started by root, the jail runs as user {host_id()}, who may not read {path}")
    return Stamp.of(status)
