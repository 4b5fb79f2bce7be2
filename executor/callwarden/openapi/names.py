"""Names and risk tiers for operations."""

import collections
import hashlib
import re
import unicodedata
from collections.abc import Sequence

from callwarden.openapi.document import Operation

_MAX_NAME = 64
"""What model providers take."""
_RISKS = {"GET": "read", "HEAD": "read", "DELETE": "critical"}
_READS = "get|list|search|find|read|fetch|retrieve|describe|show|check|query|lookup|watch|download|view"
_WRITES = (
    "create|add|update|set|edit|delete|remove|destroy|purge|revoke|cancel|send|reset|uninstall|enable|disable"
    "|approve|reject|terminate|kill|restart|reboot|stop|execute|exec|logout|subscribe|unsubscribe"
)
_FIRST_VERB = re.compile(rf"(?:^|_)(?:{_READS}|({_WRITES}))(?:_|$)")


def snake(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text[:500]).encode("ascii", "ignore").decode()
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", plain)
    return re.sub(r"[^a-z0-9]+", "_", spaced.lower()).strip("_")


def names_of(operations: Sequence[Operation], prefix: str) -> list[str]:
    """A name depends on neither the order of the operations nor which of them are selected."""
    plain = [prefix + (snake(each.id) or snake(str(each).replace("{", "by_"))) for each in operations]
    uses = collections.Counter(plain)
    return [
        name
        if uses[name] == 1 and len(name) <= _MAX_NAME
        else f"{name[: _MAX_NAME - 9]}_{_digest(operation)}"
        for name, operation in zip(plain, operations, strict=True)
    ]


def risk_of(operation: Operation) -> str:
    """Some APIs change things with a GET. One whose name says so is treated as a write."""
    named = snake(
        operation.id.removeprefix(f"{operation.method}_") or re.sub(r"\{[^{}]*\}", "", operation.path)
    )
    verb = _FIRST_VERB.search(named)
    risk = _RISKS.get(operation.method, "high")
    return "high" if risk == "read" and verb and verb[1] else risk


def _digest(operation: Operation) -> str:
    return hashlib.sha256(str(operation).encode()).hexdigest()[:8]
