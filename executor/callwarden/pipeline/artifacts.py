"""Files and large outputs, kept in sealed chunks so that a page or a stream never loads the whole."""

import contextlib
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from pydantic_core import from_json, to_json
from sqlalchemy import bindparam, delete, insert, select

from callwarden.audit.journal import Journal
from callwarden.pipeline.pages import Form, Pager, frame_fits
from callwarden.store.database import Connection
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
_ALL = select(artifacts.c.id, artifacts.c.call_id)
_REMOVE = delete(artifacts).where(artifacts.c.id == bindparam("id"))
_REMOVE_CHUNKS = delete(chunks).where(chunks.c.artifact_id == bindparam("id"))


@dataclass(frozen=True)
class Artifact:
    """A chunk holds bytes, or rows with one on each line. `frame` is the table around the rows."""

    reference: dict[str, Any]
    chunks: list[tuple[int, bytes]]
    length: int
    form: Form
    frame: dict[str, Any] | None = None

    @property
    def size(self) -> int:
        return int(self.reference["size"])

    @classmethod
    def of_bytes(cls, name: str, media_type: str, content: bytes, settings: Settings) -> Self:
        is_text = media_type.startswith(("text/", _JSON)) and _is_utf8(content)
        reference = _reference(name, media_type, len(content), settings)
        return cls(reference, list(_cut(content)), len(content), "text" if is_text else "base64")

    @classmethod
    def of_output(cls, value: Any, text: bytes, budget: int, settings: Settings) -> Self:
        rows = rows_of(value)
        frame = (
            {key: each for key, each in value.items() if key != "rows"} if rows and rows is not value else {}
        )
        if not (rows and frame_fits(frame, budget)):
            return cls.of_bytes("output.json", _JSON, text, settings)
        pieces = list(_grouped(map(to_json, rows)))
        size = sum(map(len, _joined(frame, (piece for _, piece in pieces))))
        return cls(_reference("output.json", _JSON, size, settings), pieces, len(rows), "rows", frame)

    def preview(self, budget: int) -> bytes:
        return self.page(lambda _: iter(self.chunks), 0, budget)

    def page(
        self, chunks_from: Callable[[int], Iterator[tuple[int, bytes]]], offset: int, budget: int
    ) -> bytes:
        def pieces(first: int) -> Iterator[bytes]:
            for start, content in chunks_from(first):
                skipped = max(0, first - start)
                yield from content.split(b"\n")[skipped:] if self.form == "rows" else [content[skipped:]]

        pager = Pager(self.reference["id"], self.size, self.form, self.length, self.frame or {}, pieces)
        return pager.page(offset, budget)


def rows_of(value: Any) -> list[Any] | None:
    rows = value.get("rows") if isinstance(value, dict) and "columns" in value else value
    return rows if isinstance(rows, list) else None


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True


def _cut(content: bytes) -> Iterator[tuple[int, bytes]]:
    return ((start, content[start : start + _CHUNK_BYTES]) for start in range(0, len(content), _CHUNK_BYTES))


def _grouped(rows: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    start, size, group = 0, 0, list[bytes]()
    for row in rows:
        if size > _CHUNK_BYTES:
            yield start, b"\n".join(group)
            start, size, group = start + len(group), 0, []
        group.append(row)
        size += len(row) + 1
    yield start, b"\n".join(group)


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
        yield (b"," if index else b"") + piece.replace(b"\n", b",")
    yield b"]}" if frame else b"]"


class NoSuchArtifact(Exception):
    def __init__(self) -> None:
        super().__init__("There is no such artifact for you. It may have expired; make the call again.")


class Stored:
    """An artifact that has not expired."""

    def __init__(self, store: Store, artifact_id: str) -> None:
        row = store.reading.one(_FIND, id=artifact_id, now=now())
        if row is None:
            raise NoSuchArtifact
        self._store, self._id, self.call_id = store, artifact_id, row["call_id"]
        self.artifact = Artifact(chunks=[], **from_json(store.sealer.unseal(row["description"], artifact_id)))

    def stream(self) -> Iterator[bytes]:
        contents = (content for _, content in self._chunks_from(0))
        for content in _joined(self.artifact.frame, contents) if self.artifact.form == "rows" else contents:
            yield from (piece for _, piece in _cut(content))

    def page(self, offset: int, budget: int) -> bytes:
        return self.artifact.page(self._chunks_from, offset, budget)

    def _chunks_from(self, offset: int) -> Iterator[tuple[int, bytes]]:
        while offset < self.artifact.length:
            row = self._store.reading.one(_CHUNK_AT, id=self._id, offset=offset)
            if row is None:
                raise NoSuchArtifact  # It expired meanwhile.
            content = self._store.sealer.unseal(row["content"], f"{self._id}/{row['start']}")
            yield row["start"], content
            offset = row["start"] + (
                content.count(b"\n") + 1 if self.artifact.form == "rows" else len(content)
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
        remove(journal, row["id"])


def remove(journal: Journal, artifact_id: str) -> None:
    journal.execute(_REMOVE_CHUNKS, id=artifact_id)
    journal.execute(_REMOVE, id=artifact_id)


def by_call(connection: Connection) -> dict[str, list[str]]:
    made: dict[str, list[str]] = {}
    for row in connection.execute(_ALL):
        made.setdefault(row["call_id"], []).append(row["id"])
    return made


def content(store: Store, artifact_id: str) -> Iterator[bytes]:
    """Nothing, if it has expired."""
    with contextlib.suppress(NoSuchArtifact):
        yield from Stored(store, artifact_id).stream()
