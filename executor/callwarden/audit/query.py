"""What a reader asks for."""

import re
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from pydantic_core import to_json

from callwarden.audit.record import CALLER_COLUMNS, Record
from callwarden.store.sealing import Sealer
from callwarden_policy.errors import SetupError

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_MAX_TEXT = 1024


class BadQuery(SetupError):
    pass


@dataclass(frozen=True)
class Filters:
    """A record must equal each that is given. Times are as `moment` reads them; `until` is excluded."""

    tenant: str | None = None
    subject: str | None = None
    end_user: str | None = None
    tool: str | None = None
    status: str | None = None
    code: str | None = None
    kind: str | None = None
    call_id: str | None = None
    run_id: str | None = None
    trace_id: str | None = None
    since: str | None = None
    until: str | None = None

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def checked(self) -> Self:
        """With its times as they are stored."""
        for name, value in self.given.items():
            if len(value) > _MAX_TEXT or not value.isprintable():
                raise BadQuery(f"{name} must be at most {_MAX_TEXT} printable characters.")
        since, until = (moment(each) if each else None for each in (self.since, self.until))
        if since and until and since > until:
            raise BadQuery(f"since ({since}) is later than until ({until}).")
        return replace(self, since=since, until=until)


FILTER_NAMES = tuple(field.name for field in fields(Filters))


def duration(text: str) -> timedelta | None:
    match = re.fullmatch(r"([0-9]{1,6})([smhd])", text)
    return timedelta(**{_UNITS[match[2]]: int(match[1])}) if match else None


def moment(text: str) -> str:
    """An ISO 8601 date or time, in UTC unless it says otherwise; or how long ago, such as 24h."""
    try:
        ago = duration(text)
        time = datetime.fromisoformat(text) if ago is None else datetime.now(UTC) - ago
        return stamp(time if time.tzinfo else time.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise BadQuery(
            f"{text[:60]!r} is not a time. Write 2026-03-01, 2026-03-01T09:30+01:00, or how long ago: 15m, 24h, 7d."
        ) from None


def stamp(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def seconds_of(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def reading_record(
    sealer: Sealer, tenant: str, action: str, filters: Filters, who: dict[str, Any], **facts: Any
) -> Record:
    asked: dict[str, Any] = filters.given
    if not facts.get("records"):  # Or looking for somebody who was erased would write their name again.
        for name in asked.keys() & CALLER_COLUMNS:
            asked[name] = {"redacted": sealer.digest("argument", tenant, to_json(asked[name]))}
    kind = "audit_export" if action == "export" else "audit_read"
    return Record(tenant, kind, {"action": action, "status": "ok"} | facts, who | {"filters": asked})
