"""Checks chains in constant memory, and says where one is broken."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import select

from callwarden.audit.checkpoints import Checkpoint, Head
from callwarden.audit.record import (
    CALLER_COLUMNS,
    FORMAT,
    GENESIS,
    UNREADABLE,
    details_of,
    digest,
    searchable,
)
from callwarden.store.database import Connection, Row
from callwarden.store.tables import audit

_IN_ORDER = select(audit).order_by(audit.c.id)
_FAULTS_KEPT = 100
_PROGRESS_EVERY = 1000
_UNEXPLAINED = """
    SELECT tenant, writer, seq, group_concat(name.value, ', ') FROM gaps g, json_each(g.names) name WHERE NOT EXISTS (
        SELECT 1 FROM erased e, json_each(e.names) explained
        WHERE (e.tenant, e.writer, e.seq) = (g.tenant, g.writer, g.seq) AND explained.value = name.value
    ) GROUP BY g.rowid
"""

type Place = tuple[str, str, int]


@dataclass
class Report:
    records: int = 0
    erased: int = 0
    """Records that lack details, each by a recorded erasure."""
    withheld: int = 0
    faults: list[str] = field(default_factory=list)
    checkpoint: Checkpoint = field(default_factory=lambda: Checkpoint(heads=[]))
    anchors: int = 0
    """The outside checkpoints that were compared."""
    anchored_at: str | None = None
    unanchored: int = 0
    """Records that came after all of them."""

    def add(self, fault: str) -> None:
        if len(self.faults) < _FAULTS_KEPT:
            self.faults.append(fault)


class Chains:
    """Takes records in the order of their writing. An erasure comes later than what it explains, so
    records with missing details wait in a temporary database, which spills to disk."""

    def __init__(self) -> None:
        self.report = Report()
        self._heads: dict[tuple[str, str], tuple[int, str]] = {}
        self._expected: dict[Place, set[str]] = {}
        self._anchored: dict[tuple[str, str], int] = {}
        self._notes = sqlite3.connect("")
        self._notes.executescript("""
            CREATE TABLE gaps (tenant, writer, seq, names);
            CREATE TABLE erased (tenant, writer, seq, names, PRIMARY KEY (tenant, writer, seq, names)) WITHOUT ROWID;
        """)

    def expect(self, heads: Iterable[Head]) -> None:
        for head in heads:
            self._expected.setdefault((head.tenant, head.writer, head.seq), set()).add(head.hash)

    def anchor(self, checkpoint: Checkpoint, tenant: str | None) -> None:
        """Takes what an outside checkpoint says of this tenant, or of all."""
        if tenant is not None and checkpoint.tenant not in (None, tenant):
            return
        self.expect(heads := [head for head in checkpoint.heads if tenant in (None, head.tenant)])
        for head in heads:
            chain = head.tenant, head.writer
            self._anchored[chain] = max(self._anchored.get(chain, 0), head.seq)
        self.report.anchors += bool(heads)
        self.report.anchored_at = max(self.report.anchored_at or "", checkpoint.time or "") or None

    def add(self, row: Row | Mapping[str, Any], withheld: Collection[str] = (), where: str = "") -> None:
        self.report.records += 1
        chain, seq = (row["tenant"], row["writer"]), row["seq"]
        previous = self._heads.get(chain, (0, GENESIS))
        try:
            if seq > previous[0]:
                self._heads[chain] = (seq, row["hash"])
            for fault in self._faults(row, withheld, *previous):
                self.fault((*chain, seq), fault, where)
        except UNREADABLE:
            self.fault((*chain, seq), "the record cannot be read", where)
        if (hashes := self._expected.pop((*chain, seq), None)) and hashes != {row["hash"]}:
            self.fault((*chain, seq), "it differs from the checkpoint, so the chain was rewritten", where)

    def fault(self, place: Place, fault: str, where: str = "") -> None:
        self.report.add(f"{where}tenant {place[0]!r}, writer {place[1]!r}, record {place[2]!r}: {fault}")

    @property
    def heads(self) -> list[Head]:
        return [
            Head(tenant=tenant, writer=writer, seq=seq, hash=last)
            for (tenant, writer), (seq, last) in sorted(self._heads.items())
        ]

    def finish(self) -> Report:
        for tenant, writer, seq, gone in self._notes.execute(_UNEXPLAINED):
            self.fault(
                (tenant, writer, seq), f"its details were changed or removed: no erasure explains {gone}"
            )
        self._notes.close()
        for (tenant, writer), seq in {place[:2]: place[2] for place in sorted(self._expected)}.items():
            if seq > (last := self._heads.get((tenant, writer), (0, ""))[0]):
                fault = f"the checkpoint has it but the audit does not, so the chain was cut off after record {last}"
                self.fault((tenant, writer, seq), fault)
        if not self.report.faults:
            self.report.checkpoint.heads = self.heads
            self.report.unanchored = self.report.records - sum(self._anchored.values())
        return self.report

    def _faults(
        self, row: Row | Mapping[str, Any], withheld: Collection[str], previous_seq: int, previous_hash: str
    ) -> Iterator[str]:
        if digest(row["envelope"]) != row["hash"]:
            yield "the envelope was changed"
            return
        envelope = from_json(row["envelope"], cache_strings="keys")
        if envelope["format"] != FORMAT:
            yield f"format {envelope['format']} needs a newer Callwarden"
            return
        if row["seq"] != envelope["seq"]:
            yield f"it was written as record {envelope['seq']}, so it was moved"
        elif row["seq"] <= previous_seq:
            yield f"it comes after record {previous_seq}, so it was moved or repeated"
        elif row["seq"] != previous_seq + 1:
            yield f"records {previous_seq + 1} to {row['seq'] - 1} are missing"
        elif envelope["previous"] != previous_hash:
            yield "it does not follow the record before it, so one of the two was replaced"

        details, promised = details_of(row["details"]), envelope["details"]
        present = {detail.name: detail for detail in details}
        kept = [(name, promise) for name, promise in promised.items() if name in present]
        if [(detail.name, digest(detail.line)) for detail in details] != kept:
            yield "its details were changed or removed"
            return
        if len(kept) < len(promised):
            self._note_gap(row, [name for name in promised if name not in present and name not in withheld])
        if envelope["kind"] == "erasure":
            self._note_erasure(envelope)
        if isinstance(row, sqlite3.Row):
            caller = present["caller"].value if "caller" in present else {}
            for name, value in searchable(envelope, caller).items():
                if row[name] != value:
                    gone = name in CALLER_COLUMNS and "caller" in promised and not caller
                    yield "its details were changed or removed" if gone else f"the column {name} was changed"

    def _note_gap(self, row: Row | Mapping[str, Any], names: list[str]) -> None:
        if names:
            self.report.erased += 1
            place = row["tenant"], row["writer"], row["seq"]
            self._notes.execute("INSERT INTO gaps VALUES (?, ?, ?, ?)", (*place, to_json(names).decode()))

    def _note_erasure(self, envelope: dict[str, Any]) -> None:
        for part in envelope.get("erases", ()):
            chain, names = (envelope["tenant"], str(part["writer"])), to_json(part["details"]).decode()
            self._notes.executemany(
                "INSERT OR IGNORE INTO erased VALUES (?, ?, ?, ?)",
                ((*chain, int(seq), names) for seq in part["records"]),
            )


def verify(
    connection: Connection,
    earlier: Iterable[Checkpoint] = (),
    tenant: str | None = None,
    progress: Callable[[int], None] = lambda records: None,
) -> Report:
    """One statement reads every record, so all are of one moment."""
    chains = Chains()
    for checkpoint in earlier:
        chains.anchor(checkpoint, tenant)
    # The concatenation keeps SQLite from reading by the index of chains, and then sorting.
    for row in connection.stream(
        _IN_ORDER if tenant is None else _IN_ORDER.where(audit.c.tenant + "" == tenant)
    ):
        chains.add(row)
        if not chains.report.records % _PROGRESS_EVERY:
            progress(row["id"])
    report = chains.finish()
    report.checkpoint.tenant = tenant
    return report
