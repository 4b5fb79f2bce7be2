"""What an import can leave in a process that copies of that process must not share."""

from __future__ import annotations

import gc
import os
import random
import sys
from typing import Any


def footprint() -> list[Any]:
    """Threads, processes, open files, scratch files, shared memory and random generators."""
    with open("/proc/self/maps") as maps:
        shared = [line for line in maps if " rw-s " in line]
    processes = [name for name in os.listdir("/proc") if name.isdigit()]
    return [shared, processes, _generators(), *map(os.listdir, ("/proc/self/task", "/proc/self/fd", "/tmp"))]


def _generators() -> int:
    """How many would give each copy the same numbers. The two global ones are reseeded in every worker."""
    kinds: tuple[type, ...] = (random.Random,)
    reseeded = [random.random.__self__]  # type: ignore[attr-defined]
    if numpy := sys.modules.get("numpy.random"):
        kinds += (numpy.BitGenerator,)
        reseeded.append(numpy.mtrand._rand._bit_generator)
    if names := getattr(sys.modules.get("tempfile"), "_name_sequence", None):
        reseeded.append(names.rng)  # Its numbers only name files in a call's own scratch.
    found = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
    return sum(not isinstance(each, random.SystemRandom) and each not in reseeded for each in found)
