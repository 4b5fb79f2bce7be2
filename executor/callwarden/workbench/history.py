"""Reads the audit's decisions back as cases."""

import dataclasses
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from cachetools import LRUCache
from pydantic_core import from_json
from sqlalchemy import ColumnElement, bindparam, func, or_, select

from callwarden.audit.record import details_of
from callwarden.audit.veil import narrowed
from callwarden.store.database import Connection, Row
from callwarden.store.tables import audit
from callwarden.workbench.cases import ERROR, Case, Gap, Verdict
from callwarden_policy.errors import SetupError

_PAGE = 2000
_CALLS_IN_PROGRESS = 10_000
_ROW = select(audit.c.id, audit.c.kind, audit.c.call_id, audit.c.envelope, audit.c.details)
_BY_ID = _ROW.where(audit.c.id == bindparam("id"))
_HIDDEN_TOOL = _ROW.where(audit.c.call_id == bindparam("call_id"), audit.c.kind == "hidden_tool")


def moment_of(text: str) -> str:
    """A date or time as the audit writes it. One without an offset is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise SetupError(
            f"{text[:80]!r} is not a time. Write 2026-03-01, or 2026-03-01T09:30:00+01:00."
        ) from None
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


class Selection(NamedTuple):
    tenant: str | None
    """None for every tenant."""
    tool: str | None = None
    since: str | None = None
    until: str | None = None
    by_operator: bool = False
    """Whether whoever chose one tenant may know of the others."""

    @property
    def is_restricted(self) -> bool:
        return self.tenant is not None and not self.by_operator

    @classmethod
    def of(cls, tenant: str | None, tool: str | None, since: str | None, until: str | None) -> Self:
        return cls(tenant, tool, moment_of(since) if since else None, moment_of(until) if until else None)

    def conditions(self) -> list[ColumnElement[bool]]:
        given = [
            (self.tenant, audit.c.tenant == (self.tenant or "")),
            (self.tool, or_(audit.c.tool == (self.tool or ""), audit.c.tool.is_(None))),
            (self.since, audit.c.time >= (self.since or "")),
            (self.until, audit.c.time < (self.until or "")),
        ]
        return [condition for value, condition in given if value is not None]


class Recorded:
    def __init__(self, row: Row) -> None:
        self.size = len(row["details"])
        self.facts: dict[str, Any] = from_json(row["envelope"])
        self._lines = {each.name: each for each in details_of(row["details"])}

    def has(self, name: str) -> bool:
        """Whether it was recorded, even if it has been erased since."""
        return name in self.facts["details"]

    def get(self, name: str) -> Any:
        return self._lines[name].value if name in self._lines else None

    def complete(self, aside: "Recorded") -> None:
        self.facts["tool"] = aside.facts["tool"]
        self.facts["details"] |= aside.facts["details"]
        self._lines |= aside._lines

    def case(self, restricted: bool) -> Case | None:
        """None if the call ended before policy was asked, or while OPA was down."""
        facts = self.facts
        if self.has("hidden_because"):
            return self._case({}, Verdict("deny"), [Gap("hidden", ("input",))], "hidden")
        if not self.has("input") or not (self.has("decision") or facts.get("code") == ERROR):
            return None
        given, caller, arguments = map(self.get, ("input", "caller", "arguments"))
        if given is None:
            return self._case({}, self._verdict(), [Gap("erased", ("input",))])
        parts = {"caller": caller, "arguments": arguments}
        gaps = [Gap("erased", ("input", name)) for name, part in parts.items() if part is None]
        gaps += [
            Gap("redacted", ("input", "arguments", name))
            for name, value in (arguments or {}).items()
            if _is_digest(value)
        ]
        if "usage" not in given:  # It is only counted while some rule reads it.
            gaps.append(Gap("not_recorded", ("input", "usage")))
        if "grants" not in (
            tool := given["tool"]
        ):  # In 0.1.0, tools had no secrets, and grants only as text.
            tool |= {"secrets": [], "grants": []}
            if tool["egress"]:
                gaps.append(Gap("not_recorded", ("input", "tool", "grants")))
        if restricted:
            given["tool"] = narrowed(given["tool"], facts["tenant"])
        return self._case(given | parts, self._verdict(), gaps)

    def _case(
        self, given: dict[str, Any], verdict: Verdict | None, gaps: list[Gap], kind: str = "call"
    ) -> Case:
        named = (self.facts.get(name, "") for name in ("call_id", "tenant", "tool", "time", "revision"))
        call_id, tenant, tool, time, revision = named
        return Case(call_id, tenant, tool, time, revision, given, verdict, gaps, kind, self.size)

    def _verdict(self) -> Verdict | None:
        if not self.has("decision"):
            return Verdict(ERROR)
        if (decision := self.get("decision")) is None:
            return None
        obligations = None if _is_digest(decision["obligations"]) else decision["obligations"]
        return Verdict.from_parts(decision["effect"], decision["risk"], decision["approval"], obligations)


def _read(connection: Connection, row: Row, restricted: bool) -> Recorded:
    """That an unknown tool was in fact a hidden one may be on record for operators alone."""
    record = Recorded(row)
    if restricted and record.has("hidden_because") and "hidden" not in record.facts:
        del record.facts["tool"], record.facts["details"]["hidden_because"]  # 0.1.0 named others' tools too.
    is_unknown = record.facts.get("code") == "unknown_tool" and not restricted
    if is_unknown and (aside := connection.one(_HIDDEN_TOOL, call_id=row["call_id"])):
        record.complete(Recorded(aside))
    return record


def _is_digest(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"redacted"}


def rows(connection: Connection, selection: Selection, kinds: tuple[str, ...]) -> Iterator[Row]:
    """Oldest first, up to the present. It reads in pages, so that no transaction stays open for long."""
    newest = connection.one(select(func.max(audit.c.id).label("id")))
    page = (
        _ROW.where(
            audit.c.id > bindparam("after"), audit.c.id <= bindparam("through"), *selection.conditions()
        )
        .where(or_(*(audit.c.kind == kind for kind in kinds)))
        .order_by(audit.c.id)
    )
    last = (newest and newest["id"]) or 0
    for after in range(0, last, _PAGE):
        yield from connection.execute(page, after=after, through=min(after + _PAGE, last))


def cases(connection: Connection, selection: Selection) -> Iterator[Case | None]:
    """Each decision, and each distinct query that a tool's code made. None for a call that policy never saw."""
    restricted = selection.is_restricted
    may_query: LRUCache[str, int] = LRUCache(_CALLS_IN_PROGRESS)
    for row in rows(connection, selection, ("decision", "outcome")):
        try:
            if row["kind"] == "decision":
                record = _read(connection, row, restricted)
                if selection.tool not in (None, record.facts.get("tool")):
                    continue
                case = record.case(restricted)
                tool = case.input.get("tool", {}) if case else {}
                if tool.get("sources") and tool["kind"] != "sql":
                    may_query[row["call_id"]] = row["id"]
                yield case
            elif (opening := may_query.pop(row["call_id"], None)) and (
                decision := connection.one(_BY_ID, id=opening)
            ):
                yield from _queries(Recorded(decision).case(restricted), Recorded(row))
        except (ValueError, LookupError, TypeError):
            raise SetupError(f"audit row {row['id']} cannot be read. Run: callwarden audit verify") from None


def _queries(call: Case | None, outcome: Recorded) -> Iterator[Case]:
    if call is None or not outcome.has("queries"):
        return
    call = dataclasses.replace(call, kind="query", verdict=None)
    made: list[Mapping[str, Any]] | None = outcome.get("queries")
    if made is None:
        yield dataclasses.replace(call, gaps=[*call.gaps, Gap("erased", ("input", "query"))])
    for query in {str(each["query"]): each for each in made or () if "query" in each}.values():
        verdict = Verdict("allow") if "rows" in query else None
        yield dataclasses.replace(call, input=call.input | {"query": query["query"]}, verdict=verdict)


def of_call(connection: Connection, call_id: str, tenant: str | None) -> list[Recorded]:
    """Another tenant's call looks like one that does not exist."""
    conditions = (audit.c.call_id == call_id, *Selection(tenant).conditions())
    return [
        _read(connection, row, tenant is not None)
        for row in connection.execute(_ROW.where(*conditions).order_by(audit.c.id)).fetchall()
    ]
