"""The names that models know tools by. Every provider takes them, and they never depend on other tools."""

import functools
import hashlib
import re
from collections.abc import Collection

_VALID = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_HASHED = re.compile(r".*_h[0-9a-f]{8}")
_STEM = 54

_latest: tuple[Collection[str], dict[str, str]] = ((), {})


@functools.lru_cache(maxsize=16_384)
def published(name: str) -> str:
    """A name that already ends like a hash is hashed again, so that it cannot take another tool's calls."""
    if _VALID.fullmatch(name) and not is_hashed(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_]", "_", name if re.match(r"[A-Za-z]", name) else f"t_{name}")
    return f"{stem[:_STEM]}_h{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def is_hashed(name: str) -> bool:
    return bool(_HASHED.fullmatch(name))


def original(name: str, known: Collection[str]) -> str:
    """The one of `known` that is published as `name`, or else `name`. Pass `catalogue.tools`: it is indexed once."""
    global _latest
    if not is_hashed(name):
        return name
    if _latest[0] is not known:
        _latest = (known, {published(each): each for each in known})
    return _latest[1].get(name, name)
