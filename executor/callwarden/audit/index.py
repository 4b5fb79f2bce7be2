"""The search index: a file of its own, filled in batches, so that no call's commit pays for it.

It holds nothing that the audit does not, and is made again if it is deleted.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from callwarden.audit import counts
from callwarden.audit.query import Filters
from callwarden.store.database import DATABASE_FILE, Row, existing

INDEX_FILE = "search.db"
_BATCH = 20_000
_PROBE = 20_000
_LOCK_SECONDS = 60
_KEYS = ("trace_id", "run_id", "end_user", "subject", "tool", "code", "status", "kind", "tenant")
_PERSONAL = ("subject", "end_user")
_FACT = "CASE WHEN json_valid(envelope) THEN json_extract(envelope, '$.{}') END".format
_COLUMNS = {
    **{name: name for name in ("id", "time", *_KEYS)},
    **{name: _FACT(name) for name in ("trace_id", "code", "ms", "calls")},
    "veiled": f"{_FACT('details.hidden_because')} IS NOT NULL AND {_FACT('hidden')} IS NULL",
}
_SOURCE = f"SELECT {', '.join(f'{sql} AS {name}' for name, sql in _COLUMNS.items())} FROM state.audit"
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, {", ".join(list(_COLUMNS)[1:])});
    {"".join(f"CREATE INDEX IF NOT EXISTS by_{key} ON entries ({key}) WHERE {key} IS NOT NULL;" for key in _KEYS)}
    CREATE TABLE IF NOT EXISTS minutes (minute PRIMARY KEY, first, last) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS mark AS SELECT 0 AS id, NULL AS hash;
    {counts.SCHEMA};
    PRAGMA user_version = 1;
    COMMIT;
"""
_ADD = f"INSERT INTO entries {_SOURCE} WHERE id > :after AND id <= :last"
# Records are not quite in the order of their times, so each minute notes the ids that it spans.
_ADD_MINUTES = """
    INSERT INTO minutes SELECT substr(time, 1, 16), min(id), max(id) FROM entries WHERE id > :after GROUP BY 1
    ON CONFLICT (minute) DO UPDATE SET last = excluded.last
"""
_FOLLOW_ERASURES = """
    UPDATE entries SET (subject, end_user) = (SELECT subject, end_user FROM state.audit WHERE id = entries.id)
    WHERE id IN (
        SELECT erased.id FROM state.audit erasure
        CROSS JOIN json_each(erasure.envelope, '$.erases') part
        CROSS JOIN json_each(part.value, '$.records') seq
        CROSS JOIN state.audit erased ON erased.tenant = erasure.tenant
            AND erased.writer = json_extract(part.value, '$.writer') AND erased.seq = seq.value
        WHERE erasure.id IN (SELECT id FROM entries WHERE kind = 'erasure' AND id > :after)
            AND json_valid(erasure.envelope)
    )
"""
_SAME = " AND ".join(
    f"(e.{name} IS s.{name} OR s.{name} IS NULL)" if name in _PERSONAL else f"e.{name} IS s.{name}"
    for name in _COLUMNS
)
_DIFFERS = f"""
    SELECT 1 FROM ({_SOURCE}) s LEFT JOIN entries e USING (id) LEFT JOIN minutes m ON minute = substr(s.time, 1, 16)
    WHERE s.id <= (SELECT id FROM mark) AND ({_SAME} AND s.id BETWEEN m.first AND m.last) IS NOT TRUE LIMIT 1
"""


class Index:
    def __init__(self, state: Path) -> None:
        audit = existing(state / DATABASE_FILE)
        # State that may only be read, such as a backup, gets a temporary index.
        path = (state / INDEX_FILE).as_uri() if os.access(state, os.W_OK) else ""
        self._driver = sqlite3.connect(
            path, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        self._driver.row_factory = sqlite3.Row
        self.execute = self._driver.execute
        self._driver.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        if not self.execute("PRAGMA user_version").fetchone()[0]:
            self._driver.executescript(_SCHEMA)
        self.execute("ATTACH ? AS state", [f"{audit.as_uri()}?mode=ro"])

    @property
    def last(self) -> int:
        return int(self.execute("SELECT id FROM mark").fetchone()[0])

    @property
    def newest(self) -> int:
        return int(self.execute("SELECT coalesce(max(id), 0) FROM state.audit").fetchone()[0])

    def advance(self) -> bool:
        """Takes in one batch. True if more are waiting."""
        if self.last == self.newest and self._is_of_this_audit():
            return False
        with self._writing():
            if not self._is_of_this_audit():  # The state was restored from a backup, or cut off.
                self._empty()
            after = self.last
            last, taken = self.execute(
                "SELECT max(id), count(*) FROM (SELECT id FROM state.audit WHERE id > ? ORDER BY id LIMIT ?)",
                [after, _BATCH],
            ).fetchone()
            for statement in (_ADD, _ADD_MINUTES, _FOLLOW_ERASURES, counts.ADD) if taken else ():
                self.execute(statement, {"after": after, "last": last})
            self.execute(
                "UPDATE mark SET (id, hash) = (SELECT id, hash FROM state.audit WHERE id = :last) WHERE :last",
                {"last": last},
            )
        return bool(taken == _BATCH)

    def find(
        self, filters: Filters, low: int, high: int, limit: int, *, newest: bool, veil: bool
    ) -> list[int]:
        """The ids of the newest or oldest matches from `low` to `high`."""
        values: dict[str, Any] = filters.given | {"low": low, "high": high, "limit": limit}
        conditions = ["id BETWEEN :low AND :high", *(f"{key} = :{key}" for key in _KEYS if key in values)]
        if filters.since or filters.until:
            values |= {"since": filters.since or "", "until": filters.until or "~"}
            first, last = self.execute(
                "SELECT min(first), max(last) FROM minutes WHERE minute BETWEEN substr(:since, 1, 16) AND :until",
                values,
            ).fetchone()
            values |= {"low": max(low, first or 0), "high": min(high, last or 0)}
            conditions.append("time >= :since AND time < :until")
        if filters.call_id is not None:
            conditions.append("id IN (SELECT id FROM state.audit WHERE call_id = :call_id)")
        if veil and filters.tool is not None:
            conditions.append("NOT veiled")
        rows = self.execute(
            f"SELECT id FROM entries {self._way(values)} WHERE {' AND '.join(conditions)} "
            f"ORDER BY id {'DESC' if newest else 'ASC'} LIMIT :limit",
            values,
        )
        return [row[0] for row in rows]

    def row(self, record_id: int) -> Row | None:
        found: Row | None = self.execute("SELECT * FROM state.audit WHERE id = ?", [record_id]).fetchone()
        return found

    def differs(self) -> bool:
        """Whether a search could miss a record, because the index was changed."""
        return self._is_of_this_audit() and bool(self.execute(_DIFFERS).fetchall())

    def clear(self) -> None:
        with self._writing():
            self._empty()

    def close(self) -> None:
        self._driver.close()

    def _way(self, values: dict[str, Any]) -> str:
        """SQLite cannot know which of the values is rare, so each is counted, up to a bound."""
        keys = [key for key in _KEYS if key in values]
        if "call_id" in values or not keys:
            return "NOT INDEXED"

        def reach(key: str) -> int:
            """How far back so many matches go: the rarer the value, the further."""
            row = self.execute(
                f"SELECT id FROM entries INDEXED BY by_{key} WHERE {key} = :{key} AND id BETWEEN :low AND :high "
                f"ORDER BY id DESC LIMIT 1 OFFSET {_PROBE}",
                values,
            ).fetchone()
            return int(row[0]) if row else 0

        return f"INDEXED BY by_{min(keys, key=reach) if len(keys) > 1 else keys[0]}"

    def _is_of_this_audit(self) -> bool:
        same = "SELECT hash IS (SELECT hash FROM state.audit WHERE id = mark.id) FROM mark"
        return bool(self.execute(same).fetchone()[0])

    def _empty(self) -> None:
        for table in ("entries", "minutes", "tallies"):
            self.execute(f"DELETE FROM {table}")
        self.execute("UPDATE mark SET id = 0, hash = NULL")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._driver:
            self.execute("BEGIN")
            self.execute("UPDATE mark SET id = id")  # Locks this file only, and never the audit.
            yield
