"""What commands that run parts of the service begin with."""

import os
from collections.abc import Coroutine
from typing import Any


def prepare() -> None:
    """Comes before the imports of the server, which need Linux."""
    from callwarden.programs import require_linux

    require_linux()
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def run[T](work: Coroutine[Any, Any, T]) -> T:
    import uvloop

    return uvloop.run(work)
