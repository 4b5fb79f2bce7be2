"""What an alert tool does."""

from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True)
class AlertAction:
    kind: ClassVar = "alert"
    do: Literal["create", "list", "delete"]
