"""Tells one state of a file from another, alike on the host and in a jail."""

import os
from typing import NamedTuple, Self


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
