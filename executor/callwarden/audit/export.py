"""Records as JSON Lines, CSV or OCSF. The JSON Lines of whole chains can be verified offline."""

import csv
import hashlib
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic_core import to_json

from callwarden.audit import checkpoints, ocsf
from callwarden.audit.archive import Archive, Batch, opened
from callwarden.audit.checkpoints import Checkpoint, Head
from callwarden.audit.query import BadQuery, Filters
from callwarden.audit.record import details_of
from callwarden.audit.search import record_of, record_or_stub
from callwarden.audit.veil import veiled
from callwarden.store.database import Row, reading

FORMATS = ("jsonl", "csv", "ocsf")
START, END = "export_start", "export_end"
_PIECE = 10
_CSV_COLUMNS = (
    *(
        "time",
        "tenant",
        "kind",
        "subject",
        "end_user",
        "tool",
        "status",
        "code",
        "call_id",
        "run_id",
        "trace_id",
    ),
    *("tool_version", "revision", "ms", "arguments", "details", "facts", "writer", "seq", "hash"),
)
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")

type Chunk = tuple[bytes, int]
"""Some text, and the position in the audit that it has reached."""


def check_format(form: str) -> None:
    if form not in FORMATS:
        raise BadQuery(f"The format must be one of {', '.join(FORMATS)}.")


def is_verifiable(filters: Filters, form: str) -> bool:
    return form == "jsonl" and filters.given.keys() <= {"tenant"}


def export(state: Path, filters: Filters, form: str, key: Ed25519PrivateKey) -> Iterator[Chunk]:
    """Oldest first. One tenant's export is for that tenant to read, whoever makes it."""
    with opened(state, veil=bool(filters.tenant)) as archive:
        if is_verifiable(filters, form):
            with reading(state) as connection:
                start = checkpoints.current(connection, filters.tenant).signed(key)
            yield from _with_proof(archive, filters, start, key)
            return
        if form == "csv":  # The mark makes Excel read UTF-8.
            yield "\ufeff".encode() + _csv([_CSV_COLUMNS]), 0
        for batch in _pieces(archive, filters):
            records = archive.records(batch)
            text = _csv(map(_cells, records)) if form == "csv" else lines(records, form)
            yield text, batch.position


def _pieces(archive: Archive, filters: Filters) -> Iterator[Batch]:
    """In the service, calls wait for the interpreter while a piece is made, so each is small."""
    for batch in archive.batches(filters):
        for start in range(0, len(batch.rows) or 1, _PIECE):
            yield batch._replace(rows=batch.rows[start : start + _PIECE])


def lines(records: Iterable[dict[str, Any]], form: str = "jsonl") -> bytes:
    return b"".join(to_json(ocsf.event(each) if form == "ocsf" else each) + b"\n" for each in records)


def withholding(record_hash: str, names: list[str]) -> dict[str, Any]:
    """What the service signs when it leaves details out."""
    return {"withheld": names, "hash": record_hash}


def _with_proof(
    archive: Archive, filters: Filters, start: Checkpoint, key: Ed25519PrivateKey
) -> Iterator[Chunk]:
    """It reads on to the audit's present end, so it holds every erasure that a record in it has met."""
    yield lines([{"kind": START, "checkpoint": start.document}]), 0
    order, heads, number = hashlib.sha256(), dict[tuple[str, str], Row](), 1
    for batch in _pieces(archive, filters):
        proven = []
        for row in batch.rows:
            number += 1
            order.update(str(row["hash"]).encode())
            heads[row["tenant"], row["writer"]] = row
            proven.append(_proven(row, number, key, veil=bool(filters.tenant)))
        yield lines(proven), batch.position
    last = [Head(**{name: row[name] for name in Head.model_fields}) for _, row in sorted(heads.items())]
    end = Checkpoint(heads=last, tenant=filters.tenant, export=order.hexdigest()).signed(key)
    yield lines([{"kind": END, "checkpoint": end.document}]), batch.position


def _proven(row: Row, number: int, key: Ed25519PrivateKey, *, veil: bool) -> dict[str, Any]:
    record = record_or_stub(row)
    proof = {"line": number, "envelope": str(row["envelope"]), "details": str(row["details"]).rstrip("\n")}
    shown = veiled(record)["details"] if veil else record["details"]
    if withheld := [name for name, value in record["details"].items() if shown.get(name) not in (value,)]:
        kept = (detail.line for detail in details_of(row["details"]) if detail.name not in withheld)
        proof["details"] = "\n".join(kept)
        proof |= {
            "withheld": withheld,
            "signature": checkpoints.sign(key, withholding(row["hash"], withheld)),
        }
        record = shown_with(proof, row["hash"])
    return record | {"proof": proof}


def shown_with(proof: dict[str, Any], record_hash: str) -> dict[str, Any]:
    """The readable part of an export's line, which follows from its proof."""
    record = record_of(proof | {"hash": record_hash})
    if withheld := proof.get("withheld"):
        erased = [name for name in record.pop("erased", ()) if name not in withheld]
        record |= {"withheld": withheld} | ({"erased": erased} if erased else {})
    return record


def _cells(record: dict[str, Any]) -> list[str]:
    details = dict(record["details"])
    cells = {name: details.get("caller", {}).get(name) for name in ("subject", "end_user")} | record
    cells |= {
        "arguments": details.pop("arguments", None),
        "details": details,
        "facts": {
            name: value for name, value in record.items() if name not in (*_CSV_COLUMNS, "format", "previous")
        },
    }
    values = (cells.get(name) for name in _CSV_COLUMNS)
    return [
        _as_text(each) if isinstance(each, str) else "" if each in (None, {}) else to_json(each).decode()
        for each in values
    ]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return (
        f"'{cell}"
        if cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(_FORMULA_STARTS)
        else cell
    )


def _csv(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode()
