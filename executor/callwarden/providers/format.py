"""What one provider's wire format has to say."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from callwarden.providers.dialects import PLAIN, Dialect
from callwarden.providers.inlining import Shape
from callwarden.providers.replies import Reply
from callwarden.registry.listing import Listing


class Offer(NamedTuple):
    listing: Listing
    name: str
    description: str
    schema: Shape
    strict: bool

    @property
    def head(self) -> dict[str, Any]:
        return {"name": self.name} | ({"description": self.description} if self.description else {})


class Answer(NamedTuple):
    id: Any
    name: str
    text: str
    is_error: bool


class Format(ABC):
    name: str
    dialect: Dialect = PLAIN
    strict_dialect: Dialect | None = None
    max_tools: int | None = None
    max_description: int | None = None
    frame = b"[%s]"
    """Holds the definitions."""

    @abstractmethod
    def define(self, offer: Offer) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, reply: Any) -> Reply:
        """Raises Unusable for what is not a reply in this format."""

    @abstractmethod
    def answer(self, answers: list[Answer]) -> list[dict[str, Any]]: ...

    def tell(self, text: str) -> list[dict[str, Any]]:
        return [{"role": "user", "content": text}]
