from __future__ import annotations

from collections.abc import Iterable
from typing import Any


class ToolError(Exception):
    """Tells the model what went wrong and what to do next.

    From a business rule it makes the call `invalid`; from the tool itself, `failed`.
    """

    def __init__(
        self,
        message: str,
        *,
        code: str = "",
        field: str = "",
        accepted: Iterable[Any] = (),
        retryable: bool = False,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.field = field
        self.accepted = list(accepted)
        self.retryable = retryable
