"""What an analytics tool does: which built-in it is, and on which models."""

import hashlib
import importlib.util
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from pydantic_core import to_json

if TYPE_CHECKING:
    from callwarden_analytics.semantic.model import Model
    from callwarden_analytics.tooling.spec import Spec


@dataclass(frozen=True)
class AnalyticsAction:
    kind: ClassVar = "analytics"
    spec: "Spec"
    models: "tuple[Model, ...]" = ()

    @cached_property
    def text(self) -> bytes:
        return to_json(self.models)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text).hexdigest()[:16]

    @cached_property
    def missing(self) -> list[str]:
        return [name for name in self.spec.needs if importlib.util.find_spec(name) is None]
