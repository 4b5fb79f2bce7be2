"""Verifies an export with nothing but a public key."""

import codecs
import hashlib
import json
from collections.abc import Iterable
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic_core import from_json, to_json

from callwarden.audit.checkpoints import Checkpoint, is_signed
from callwarden.audit.export import END, START, shown_with, withholding
from callwarden.audit.record import UNREADABLE
from callwarden.audit.verify import Chains, Report
from callwarden_policy.errors import SetupError

_NO_START = (
    "Line 1 is not the signed start of an export: it was removed, or the file is of another kind. "
    "Only `audit export --format jsonl`, with no filter but --tenant, can be verified."
)


def verify_export(
    lines: Iterable[bytes], key: Ed25519PublicKey, earlier: Iterable[Checkpoint] = ()
) -> Report:
    filled = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    try:
        first = from_json(next(filled)[1].removeprefix(codecs.BOM_UTF8))
        start = Checkpoint.model_validate(first["checkpoint"] if first["kind"] == START else None)
    except (StopIteration, *UNREADABLE):
        raise SetupError(_NO_START) from None
    if not start.is_signed_by(key):
        raise SetupError("Line 1 was changed after it was signed, or another key signed this export.")
    check = _Export(key, start, earlier)
    for number, line in filled:
        check.add(number, line)
    return check.finish()


class _Export:
    def __init__(self, key: Ed25519PublicKey, start: Checkpoint, earlier: Iterable[Checkpoint]) -> None:
        self._key, self._start, self._chains = key, start, Chains()
        self._order, self._line, self._last_number = hashlib.sha256(), 1, 1
        self._end: Checkpoint | None = None
        self._chains.expect(start.heads)
        for checkpoint in earlier:
            if (checkpoint.time or "") <= (start.time or ""):  # A later one has records that this could not.
                self._chains.anchor(checkpoint, start.tenant)

    def add(self, number: int, line: bytes) -> None:
        report, where, self._last_number = self._chains.report, f"line {number}: ", number
        try:
            given = from_json(line)
            if self._end:
                report.add(f"{where}it comes after the export's signed end, so it was added or moved")
            elif given["kind"] == END and "proof" not in given:
                self._end = Checkpoint.model_validate(given["checkpoint"])
            else:
                self._add_record(given, where)
        except UNREADABLE:
            report.add(f"{where}it cannot be read as a record")

    def _add_record(self, given: dict[str, Any], where: str) -> None:
        chains, proof, before = self._chains, given.pop("proof"), len(self._chains.report.faults)
        record = shown_with(proof, given["hash"])
        place = record["tenant"], record["writer"], record["seq"]
        self._order.update(record["hash"].encode())
        if withheld := proof.get("withheld", []):
            chains.report.withheld += 1
            if not is_signed(self._key, withholding(record["hash"], withheld), proof.get("signature", "")):
                chains.fault(place, "details were removed, and the service did not sign for that", where)
        if not _same(given, record):
            chains.fault(place, "what it shows was changed, and differs from its proof", where)
        chains.add(record | proof, withheld, where)
        if proof["line"] != self._line + 1 and len(chains.report.faults) == before:
            fault = (
                f"it was line {proof['line']} and follows line {self._line}, so lines were moved or removed"
            )
            chains.fault(place, fault, where)
        self._line = proof["line"]

    def finish(self) -> Report:
        report, end, start = self._chains.finish(), self._end, self._start
        if end is None:
            report.add(f"line {self._last_number}: the signed end does not follow, so the export was cut off")
        elif not (end.is_signed_by(self._key) and end.export and end.tenant == start.tenant):
            report.add("the last line was changed after it was signed, or belongs to another export")
        elif not report.faults and end.export != self._order.hexdigest():
            signed = {(head.tenant, head.writer): head for head in end.heads}
            found = {(head.tenant, head.writer): head for head in report.checkpoint.heads}
            for chain in sorted(signed.keys() | found.keys()):
                if signed.get(chain) != found.get(chain):
                    seq = (signed.get(chain) or found[chain]).seq
                    self._chains.fault(
                        (*chain, seq), "the chain does not end as was signed: it was cut or rewritten"
                    )
            if not report.faults:
                report.add(
                    "the records are not in the order that was signed: those of different chains were moved"
                )
        report.checkpoint.tenant, report.checkpoint.time = start.tenant, start.time
        return report


def _same(given: Any, record: Any) -> bool:
    """As JSON, where true is not 1. The order of members does not count."""
    return to_json(given) == to_json(record) or json.dumps(given, sort_keys=True) == json.dumps(
        record, sort_keys=True
    )
