"""The audit format, version 1.

A record is an envelope and its details. The envelope is JSON, hashed as stored, and names the hash of the
record before it. Each detail is one line, `name TAB salt TAB json`; the envelope holds that line's hash.
So a detail can be erased without breaking the chain, and cannot be guessed from what remains.
"""

import hashlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from callwarden.store.tables import now

FORMAT = 1
GENESIS = "0" * 64
SERVICE_TENANT = ""
"""The chain for events that belong to no tenant."""
ENVELOPE_COLUMNS = ("tenant", "writer", "seq", "time", "kind", "call_id", "tool", "status", "run_id")
CALLER_COLUMNS = ("subject", "end_user")
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
"""What reading a damaged record can raise."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Record:
    """A record that has no place in a chain yet. `facts` go in the envelope, and must not be personal."""

    def __init__(self, tenant: str, kind: str, facts: Mapping[str, Any], details: Mapping[str, Any]) -> None:
        self.tenant = tenant
        self.aside: Record | None = None
        """Written with it, in another chain."""
        salts = os.urandom(16 * len(details)).hex(" ", 16).split()
        lines = {
            name: f"{name}\t{salt}\t{to_json(value).decode()}"
            for (name, value), salt in zip(details.items(), salts, strict=True)
            if value is not None
        }
        self._details = "\n".join(lines.values())
        self._caller = details.get("caller") or {}
        self._envelope = {
            "time": now(),
            "kind": kind,
            **{name: value for name, value in facts.items() if value not in (None, "")},
            "details": {name: digest(line) for name, line in lines.items()},
        }

    def row(self, writer: str, seq: int, previous: str) -> dict[str, Any]:
        place = {"format": FORMAT, "tenant": self.tenant, "writer": writer, "seq": seq, "previous": previous}
        envelope = place | self._envelope
        text = to_json(envelope).decode()
        return searchable(envelope, self._caller) | {
            "envelope": text,
            "hash": digest(text),
            "details": self._details,
        }


def searchable(envelope: Mapping[str, Any], caller: Mapping[str, Any]) -> dict[str, Any]:
    return {name: envelope.get(name) for name in ENVELOPE_COLUMNS} | {
        name: caller.get(name) for name in CALLER_COLUMNS
    }


class Detail(NamedTuple):
    name: str
    line: str

    @property
    def value(self) -> Any:
        return from_json(self.line.split("\t", 2)[2])


def details_of(stored: str) -> list[Detail]:
    return [Detail(line.partition("\t")[0], line) for line in stored.split("\n") if line]
