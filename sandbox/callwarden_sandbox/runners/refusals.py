"""Sends a runner's CallError to the supervisor."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator

from callwarden_policy.errors import CallError
from callwarden_sandbox.inside.worker import Refused


@contextlib.contextmanager
def as_refusals() -> Iterator[None]:
    try:
        yield
    except CallError as error:
        # These details are for the operator's log; a runner's prints never reach a caller.
        cause = error.__cause__ if error.code in ("policy_error", "source_unavailable") else None
        print(*getattr(error, "__notes__", ()), cause or "", end="", file=sys.stderr)
        raise Refused(
            error.status,
            [dataclasses.asdict(fault) for fault in error.faults],
            error.retryable,
            error.retry_after,
        ) from None
