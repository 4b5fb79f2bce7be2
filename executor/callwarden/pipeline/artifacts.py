"""Files and large outputs, kept in sealed chunks so that a page or a stream never loads the whole."""

import base64
import bisect
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from pydantic_core import from_json, to_json
from sqlalchemy import bindparam, delete, insert, select

from callwarden.audit.journal import Journal
from callwarden.store.store import Store
from callwarden.store.tables import artifact_chunks as chunks
from callwarden.store.tables import artifacts, now
from callwarden.workspace.settings import Settings

_CHUNK_BYTES = 256 * 1024
_JSON = "application/json"

_ADD = insert(artifacts).values({column.name: bindparam(column.name) for column in artifacts.c})
_ADD_CHUNK = insert(chunks).values({column.name: bindparam(column.name) for column in chunks.c})
_FIND = select(artifacts).where(artifacts.c.id == bindparam("id"), artifacts.c.expires_at > bindparam("now"))
_CHUNK_AT = (
    select(chunks)
    .where(chunks.c.artifact_id == bindparam("id"), chunks.c.start <= bindparam("offset"))
    .order_by(chunks.c.start.desc())
    .limit(1)
)
_EXPIRED = (
    select(artifacts.c.id)
    .where(artifacts.c.expires_at <= bindparam("now"))
    .order_by(artifacts.c.expires_at)
    .limit(8)
)
_REMOVE = delete(artifacts).where(artifacts.c.id == bindparam("id"))
_REMOVE_CHUNKS = delete(chunks).where(chunks.c.artifact_id == bindparam("id"))


@dataclass(frozen=True)
class Artifact:
    """Rows are chunked as JSON arrays, and `frame` is the table around them. Anything else is bytes."""

    reference: dict[str, Any]
    chunks: list[tuple[int, bytes]]
    length: int
    frame: dict[str, Any] | None = None
    has_rows: bool = False

    @property
    def size(self) -> int:
        return int(self.reference["size"])

    @classmethod
    def of_bytes(cls, name: str, media_type: str, content: bytes, settings: Settings) -> Self:
        pieces = [
            (start, content[start : start + _CHUNK_BYTES]) for start in range(0, len(content), _CHUNK_BYTES)
        ]
        return cls(_reference(name, media_type, len(content), settings), pieces, len(content))

    @classmethod
    def of_output(cls, value: Any, text: bytes, settings: Settings) -> Self:
        rows = rows_of(value)
        if not rows:
            return cls.of_bytes("output.json", _JSON, text, settings)
        step = max(1, len(rows) * _CHUNK_BYTES // len(text))
        pieces = [(start, to_json(rows[start : start + step])) for start in range(0, len(rows), step)]
        frame = (
            {key: each for key, each in value.items() if key != "rows"} if isinstance(value, dict) else None
        )
        size = sum(map(len, _joined(frame, (piece for _, piece in pieces))))
        return cls(_reference("output.json", _JSON, size, settings), pieces, len(rows), frame, True)


def rows_of(value: Any) -> list[Any] | None:
    rows = value.get("rows") if isinstance(value, dict) and "columns" in value else value
    return rows if isinstance(rows, list) else None


def _reference(name: str, media_type: str, size: int, settings: Settings) -> dict[str, Any]:
    expires_at = now(timedelta(hours=settings.artifact_hours))
    return {
        "id": secrets.token_hex(16),
        "name": name,
        "media_type": media_type,
        "size": size,
        "expires_at": expires_at,
    }


def _joined(frame: dict[str, Any] | None, pieces: Iterator[bytes]) -> Iterator[bytes]:
    yield to_json({**frame, "rows": []})[:-2] if frame else b"["
    for index, piece in enumerate(pieces):
        yield (b"," if index else b"") + piece[1:-1]
    yield b"]}" if frame else b"]"


class Stored:
    """An artifact that has not expired."""

    def __init__(self, store: Store, artifact_id: str) -> None:
        row = store.reading.one(_FIND, id=artifact_id, now=now())
        if row is None:
            raise KeyError(artifact_id)
        self._store, self._id, self.call_id = store, artifact_id, row["call_id"]
        self.artifact = Artifact(chunks=[], **from_json(store.sealer.unseal(row["description"], artifact_id)))

    def stream(self) -> Iterator[bytes]:
        pieces = self._pieces(0) if not self.artifact.has_rows else map(to_json, self._pieces(0))
        whole = _joined(self.artifact.frame, pieces) if self.artifact.has_rows else pieces
        for piece in whole:
            yield from (piece[start : start + _CHUNK_BYTES] for start in range(0, len(piece), _CHUNK_BYTES))

    def page(self, offset: int, budget: int) -> bytes:
        return page_of(self.artifact, self._pieces(offset), offset, budget)

    def _pieces(self, offset: int) -> Iterator[Any]:
        while offset < self.artifact.length:
            row = self._store.reading.one(_CHUNK_AT, id=self._id, offset=offset)
            if row is None:
                raise KeyError(self._id)  # It expired meanwhile.
            content = self._store.sealer.unseal(row["content"], f"{self._id}/{row['start']}")
            piece = (from_json(content) if self.artifact.has_rows else content)[offset - row["start"] :]
            yield piece
            offset += len(piece)


def page_of(artifact: Artifact, pieces: Iterator[Any], offset: int, budget: int) -> bytes:
    """As much as fits in `budget` bytes of JSON, with the way to the rest."""
    taken: Any = [] if artifact.has_rows else b""
    size = 0
    for piece in pieces:
        taken += piece
        size += len(to_json(piece)) if artifact.has_rows else len(piece)
        if size > budget:
            break

    def render(count: int, frame: dict[str, Any] | None) -> bytes:
        if artifact.has_rows:
            page = {**(frame or {}), "rows": taken[:count], "total_rows": artifact.length}
        elif artifact.reference["media_type"].startswith(("text/", _JSON)):
            while 0 < count < len(taken) and taken[count] & 0xC0 == 0x80:  # Not inside a character.
                count -= 1
            page = {"text": taken[:count].decode(errors="replace")}
        else:
            page = {"base64": base64.b64encode(taken[:count]).decode()}
        if offset + count < artifact.length:
            advice = (
                "Read on from next_offset in the artifact, or ask for less."
                if count
                else "Download the artifact."
            )
            page |= {
                "truncated": True,
                "artifact_id": artifact.reference["id"],
                "next_offset": offset + count,
            }
            page["notice"] = (
                f"This is a part of {artifact.size} bytes. {advice} {page.get('notice', '')}".strip()
            )
        return to_json(page)

    frame = artifact.frame if len(render(0, artifact.frame)) <= budget else None
    if len(whole := render(len(taken), frame)) <= budget:
        return whole
    return render(
        max(0, bisect.bisect(range(len(taken)), budget, key=lambda count: len(render(count, frame))) - 1),
        frame,
    )


def saver(store: Store, call_id: str, made: list[Artifact]) -> Callable[[Journal], None]:
    def save(journal: Journal) -> None:
        for artifact in made:
            name = artifact.reference["id"]
            described = {key: value for key, value in vars(artifact).items() if key != "chunks"}
            description = store.sealer.seal(to_json(described), name)
            journal.execute(
                _ADD,
                id=name,
                call_id=call_id,
                description=description,
                expires_at=artifact.reference["expires_at"],
            )
            for start, content in artifact.chunks:
                journal.execute(
                    _ADD_CHUNK,
                    artifact_id=name,
                    start=start,
                    content=store.sealer.seal(content, f"{name}/{start}"),
                )

    return save


def any_expired(store: Store) -> bool:
    return store.reading.one(_EXPIRED, now=now()) is not None


def remove_expired(journal: Journal) -> None:
    """A few at a time, so that calls do not wait long for their commits."""
    for row in journal.execute(_EXPIRED, now=now()).fetchall():
        journal.execute(_REMOVE_CHUNKS, id=row["id"])
        journal.execute(_REMOVE, id=row["id"])
