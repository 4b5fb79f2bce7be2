"""Small files that every node must see: in the state folder with SQLite, and in a table with PostgreSQL."""

import contextlib
import os
import time
from pathlib import Path

from sqlalchemy import bindparam, delete, select
from sqlalchemy.dialects.sqlite import insert

from callwarden.store.connection import Connection
from callwarden.store.tables import files

FOLDERS = ("policy", "sessions")

_HERE = files.c.folder == bindparam("folder")
_THIS = _HERE & (files.c.name == bindparam("name"))
PUT = insert(files).values({each.name: bindparam(each.name) for each in files.c}).on_conflict_do_nothing()
_GET = select(files.c.content, files.c.written).where(_THIS)
_LIST = select(files.c.name, files.c.written).where(_HERE)
_REMOVE = delete(files).where(_THIS)


class Shelf:
    """A file is written once. Each change stands alone, so it needs no transaction and waits for none."""

    def __init__(self, state: Path, folder: str, connection: Connection | None) -> None:
        assert folder in FOLDERS
        self._path, self._folder = state / folder, folder
        self._shared = connection if connection and connection.is_shared else None

    def put(self, name: str, content: bytes) -> None:
        if self._shared:
            self._shared.execute(PUT, folder=self._folder, name=name, content=content, written=time.time())
        else:
            self._path.mkdir(mode=0o700, exist_ok=True)
            (self._path / name).write_bytes(content)

    def get(self, name: str) -> tuple[bytes, float] | None:
        """The content, and when it was written."""
        if self._shared:
            row = self._shared.one(_GET, folder=self._folder, name=name)
            return (row["content"], row["written"]) if row else None
        with contextlib.suppress(FileNotFoundError):
            return (self._path / name).read_bytes(), (self._path / name).stat().st_mtime
        return None

    def listing(self) -> dict[str, float]:
        if self._shared:
            return dict(self._shared.execute(_LIST, folder=self._folder).fetchall())
        found = {}
        for entry in os.scandir(self._path) if self._path.is_dir() else ():
            with contextlib.suppress(FileNotFoundError):
                found[entry.name] = entry.stat().st_mtime
        return found

    def remove(self, name: str) -> None:
        if self._shared:
            self._shared.execute(_REMOVE, folder=self._folder, name=name)
        else:
            (self._path / name).unlink(missing_ok=True)
