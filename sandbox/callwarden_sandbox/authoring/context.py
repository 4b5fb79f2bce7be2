from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

AskHost = Callable[[dict[str, Any], bytes], Any]

_REPORTS_A_SECOND, _BURST = 20, 50
_MESSAGE_CHARACTERS = 500


class Context:
    """Who is calling, and the ways out of the jail. A parameter with this type is hidden from the model."""

    def __init__(self, call: Mapping[str, Any], ask_host: AskHost) -> None:
        self.call_id: str = call["call_id"]
        self.idempotency_key: str = call["idempotency_key"] or self.call_id
        """The same for every attempt of one call, so pass it on to the system that the tool acts on."""
        self.tenant: str = call["tenant"]
        self.subject: str = call["subject"]
        self.end_user: str | None = call["end_user"]
        self.roles: list[str] = call["roles"]
        self.attributes: dict[str, Any] = call["attributes"]
        self._ask_host = ask_host
        self._reports_are_due = 0.0

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Says how far the call has come. It is cheap in any loop: of very quick reports, some are left out."""
        done, total = float(done), None if total is None else float(total)
        if not all(0 <= amount < float("inf") for amount in (done, total or 0)):
            raise ValueError("ctx.progress takes finite numbers that are not negative")
        now = time.monotonic()
        if done == total or self._reports_are_due - now < _BURST / _REPORTS_A_SECOND:
            self._reports_are_due = max(self._reports_are_due, now) + 1 / _REPORTS_A_SECOND
            text = str(message)[:_MESSAGE_CHARACTERS].encode(errors="replace").decode()
            self._ask_host({"ask": "progress", "done": done, "total": total, "message": text}, b"")

    def query(
        self, sql: str, parameters: Mapping[str, Any] | None = None, *, source: str | None = None
    ) -> list[dict[str, Any]]:
        """Runs one read-only query as the caller. `source` is needed if the tool names more than one.

        Raises ToolError if the query is refused or passes the call's row limit; rows are never cut.
        """
        from callwarden_sandbox.sql.decoding import decode_rows

        for name, value in (parameters or {}).items():
            if isinstance(value, (bytes, bytearray)) and f":{name}" in sql:
                raise TypeError(
                    f"{name} cannot be bound as bytes: pass its .hex(), and decode that in the query"
                )
        request = {"ask": "query", "sql": sql, "parameters": dict(parameters or {}), "source": source}
        return decode_rows(self._ask_host(request, b""))

    def save_file(
        self, name: str, content: bytes, media_type: str = "application/octet-stream"
    ) -> dict[str, Any]:
        """Keeps a file for the caller to download, and returns the reference to put in the output."""
        reference: dict[str, Any] = self._ask_host(
            {"ask": "save_file", "name": name, "media_type": media_type}, content
        )
        return reference
