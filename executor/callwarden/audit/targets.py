"""What an erasure is after."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic_core import to_json

from callwarden.audit.record import SERVICE_TENANT, Detail, details_of
from callwarden.store.database import Row

_VOTES = ("review", "review_refused")
"""Their caller is the approver, and their call is somebody else's."""


@dataclass(frozen=True)
class Target:
    by: Literal["subject", "end_user", "containing", "call_id", "before"]
    value: str
    tenant: str | None = None
    """None for every tenant."""

    @property
    def is_person(self) -> bool:
        return self.by in ("subject", "end_user")

    @cached_property
    def spelling(self) -> str:
        """The value as it stands inside JSON text."""
        text = to_json(self.value).decode()
        return text if self.is_person else text[1:-1]

    def owns_call(self, row: Row) -> bool:
        """Whether the record shows that its call is the target's own."""
        return (
            (self.is_person or self.by == "call_id")
            and (row["tenant"], row[self.by]) == (self.tenant, self.value)
            and row["call_id"] is not None
            and row["kind"] not in _VOTES
        )

    def details_in(self, row: Row) -> list[Detail]:
        """All of a record that is the target's own; of any other, the details that name the target."""
        details = details_of(row["details"])
        if self.tenant not in (None, row["tenant"]):
            return [
                each for each in details if row["tenant"] == SERVICE_TENANT and self._concerns_tenant(each)
            ]
        if self.by == "before":
            return details if row["time"] < self.value else []
        if self.by != "containing" and row[self.by] == self.value:
            return details
        return [detail for detail in details if self.by != "call_id" and self._is_named(detail)]

    def is_in(self, pieces: Iterable[bytes]) -> bool:
        """Whether a text, given in pieces, has the value, plainly or as JSON writes it."""
        spellings, tail = {self.value.encode(), self.spelling.encode()}, b""
        for piece in pieces:
            if any(spelling in tail + piece for spelling in spellings):
                return True
            tail = (tail + piece)[-max(map(len, spellings)) :]
        return False

    def _is_named(self, detail: Detail) -> bool:
        text = detail.line.split("\t", 2)[-1]
        if not self.is_person:
            return self.spelling in text
        if detail.name == "switch":
            return f'"kind":"subject","name":{self.spelling}' in text
        return f'"{self.by}":{self.spelling}' in text or (detail.name, text) == (self.by, self.spelling)

    def _concerns_tenant(self, detail: Detail) -> bool:
        """The service's own chain tells what operators did, and who they are."""
        return (
            self.by not in ("call_id", "before")
            and self._is_named(detail)
            and (not isinstance(detail.value, dict) or detail.value.get("tenant", self.tenant) == self.tenant)
        )
