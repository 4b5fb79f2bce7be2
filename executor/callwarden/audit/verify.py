"""Checks every chain, in constant memory, and says where one is broken."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import BaseModel
from pydantic_core import from_json
from sqlalchemy import select

from callwarden.audit.record import FORMAT, GENESIS, details_of, digest, searchable
from callwarden.store.database import Connection, Row
from callwarden.store.tables import audit

_IN_ORDER = select(audit).order_by(audit.c.tenant, audit.c.writer, audit.c.seq)
_FAULTS_KEPT = 100


class Head(BaseModel):
    tenant: str
    writer: str
    seq: int
    hash: str


class Checkpoint(BaseModel):
    """Every chain's last record. Kept elsewhere, it shows when a chain was later cut off or rewritten."""

    heads: list[Head]


@dataclass
class Report:
    records: int = 0
    faults: list[str] = field(default_factory=list)
    checkpoint: Checkpoint = field(default_factory=lambda: Checkpoint(heads=[]))

    def add(self, tenant: str, writer: str, seq: int, fault: str) -> None:
        if len(self.faults) < _FAULTS_KEPT:
            self.faults.append(f"tenant {tenant!r}, writer {writer!r}, record {seq!r}: {fault}")


def verify(connection: Connection, earlier: Checkpoint | None = None) -> Report:
    report = Report()
    unseen = {(head.tenant, head.writer, head.seq): head.hash for head in (earlier.heads if earlier else ())}
    heads: dict[tuple[str, str], tuple[int, str]] = {}
    for row in connection.execute(_IN_ORDER):
        report.records += 1
        chain, seq = (row["tenant"], row["writer"]), row["seq"]
        try:
            for fault in _faults(row, *heads.get(chain, (0, GENESIS))):
                report.add(*chain, seq, fault)
        except (ValueError, LookupError, TypeError, AttributeError):
            report.add(*chain, seq, "the record cannot be read")
        if unseen.pop((*chain, seq), row["hash"]) != row["hash"]:
            report.add(*chain, seq, "it differs from the checkpoint, so the chain was rewritten")
        heads[chain] = (seq, row["hash"])
    for place in unseen:
        report.add(*place, "the checkpoint has it but the audit does not, so the chain was cut off")
    if not report.faults:
        report.checkpoint.heads = [
            Head(tenant=tenant, writer=writer, seq=seq, hash=last)
            for (tenant, writer), (seq, last) in heads.items()
        ]
    return report


def _faults(row: Row, previous_seq: int, previous_hash: str) -> Iterator[str]:
    if digest(row["envelope"]) != row["hash"]:
        yield "the envelope was changed"
        return
    envelope = from_json(row["envelope"])
    if envelope["format"] != FORMAT:
        yield f"format {envelope['format']} needs a newer Callwarden"
        return
    if row["seq"] != previous_seq + 1:
        yield f"records {previous_seq + 1} to {row['seq'] - 1} are missing"
    elif envelope["previous"] != previous_hash:
        yield "it does not follow the record before it, so one of the two was replaced"

    details = details_of(row["details"])
    if [(detail.name, digest(detail.line)) for detail in details] != list(envelope["details"].items()):
        yield "its details were changed or removed"
        return
    caller: dict[str, str] = next((detail.value for detail in details if detail.name == "caller"), {})
    for name, value in searchable(envelope, caller).items():
        if row[name] != value:
            yield f"the column {name} was changed"
