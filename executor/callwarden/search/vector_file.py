"""Keeps each text's vector on disk, so that a restart or an edit embeds only what is new."""

import contextlib
import hashlib
import logging
import sqlite3
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from callwarden.search.encoder import Encoder, Vectors

log = logging.getLogger(__name__)

_UNSAVED = 500


class VectorFile:
    """It holds nothing that cannot be made again, so a file that cannot be used is only a delay."""

    def __init__(self, folder: Path, encoder: Encoder) -> None:
        self._path, self._encoder = folder / f"vectors-{encoder.identity}.sqlite", encoder
        self._new: list[tuple[bytes, bytes]] = []
        self._known: dict[bytes, Vectors] = {}
        self._used: set[bytes] = set()
        for key, stored in self._run("SELECT key, vector FROM vectors"):
            self._known[key] = np.frombuffer(stored, np.float32)

    def embed(self, text: str) -> Vectors:
        key = hashlib.sha256(text.encode()).digest()[:16]
        self._used.add(key)
        if key not in self._known:
            self._known[key] = self._encoder.vector(text)
            self._new.append((key, self._known[key].tobytes()))
            if len(self._new) >= _UNSAVED:
                self.save()
        return self._known[key]

    def save(self) -> None:
        new, self._new = self._new, []
        if new:
            self._run("INSERT OR IGNORE INTO vectors VALUES (?, ?)", new)

    def forget_unused(self) -> None:
        """Of the vectors that this process has not asked for."""
        if unused := self._known.keys() - self._used:
            self._known = {key: self._known[key] for key in self._used}
            self._run("DELETE FROM vectors WHERE key = ?", [(key,) for key in unused])

    def _run(self, statement: str, rows: Sequence[tuple[bytes, ...]] = ()) -> list[tuple[bytes, bytes]]:
        try:
            with contextlib.closing(sqlite3.connect(self._path)) as connection, connection:
                connection.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
                done = connection.executemany(statement, rows) if rows else connection.execute(statement)
                return done.fetchall()
        except sqlite3.Error as error:
            log.warning("%s cannot be used, so vectors will be made again: %s", self._path.name, error)
            if error.sqlite_errorname in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                self._path.unlink(missing_ok=True)
            return []
