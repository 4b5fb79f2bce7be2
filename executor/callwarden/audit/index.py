"""The search index: a file of its own, filled in batches, so that no call's commit pays for it.

It holds nothing that the audit does not, and is made again if it is deleted.
"""

import contextlib
import itertools
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import bindparam, func, select

from callwarden.audit import counts
from callwarden.audit.query import Filters
from callwarden.audit.search import newest_id
from callwarden.audit.staging import Stage
from callwarden.store.database import DATABASE_FILE, Row, connect
from callwarden.store.tables import audit

INDEX_FILE = "search.db"
_BATCH, _STAGED_BATCH = 20_000, 2000
_AT_ONCE = 25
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
_FOLLOWING = (
    select(audit.c.id).where(audit.c.id > bindparam("after")).order_by(audit.c.id).limit(bindparam("batch"))
).subquery()
_NEXT = select(func.max(_FOLLOWING.c.id), func.count())
_HASH = select(audit.c.hash).where(audit.c.id == bindparam("id"))
_OF_CALL = select(audit.c.id).where(audit.c.call_id == bindparam("call_id"))
_ID_NAMES = [f"id{number}" for number in range(_AT_ONCE)]
_BY_IDS = select(audit).where(audit.c.id.in_([bindparam(name) for name in _ID_NAMES]))


class Index:
    def __init__(self, state: Path) -> None:
        self._audit = connect(state)
        self._stage: Stage | None = None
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
        if self._audit.is_shared:
            self._stage = Stage(self._driver, self._audit)
        else:
            self.execute("ATTACH ? AS state", [f"{(state / DATABASE_FILE).as_uri()}?mode=ro"])

    @property
    def last(self) -> int:
        return int(self.execute("SELECT id FROM mark").fetchone()[0])

    @property
    def newest(self) -> int:
        return newest_id(self._audit)

    def advance(self) -> bool:
        """Takes in one batch. True if more are waiting."""
        if self.last == self.newest and self._is_of_this_audit():
            return False
        with self._writing():
            if not self._is_of_this_audit():  # The state was restored from a backup, or cut off.
                self._empty()
            after = self.last
            last, taken = self._take(after)
            if self._stage:
                self._stage.add_erased()
            for statement in (_ADD, _ADD_MINUTES, _FOLLOW_ERASURES, counts.ADD) if taken else ():
                self.execute(statement, {"after": after, "last": last})
            self.execute(
                "UPDATE mark SET (id, hash) = (SELECT id, hash FROM state.audit WHERE id = :last) WHERE :last",
                {"last": last},
            )
            if self._stage:
                self._stage.clear()
        return taken == self._batch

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
            values["ids"] = str([row[0] for row in self._audit.execute(_OF_CALL, call_id=filters.call_id)])
            conditions.append("id IN (SELECT value FROM json_each(:ids))")
        if veil and filters.tool is not None:
            conditions.append("NOT veiled")
        rows = self.execute(
            f"SELECT id FROM entries {self._way(values)} WHERE {' AND '.join(conditions)} "
            f"ORDER BY id {'DESC' if newest else 'ASC'} LIMIT :limit",
            values,
        )
        return [row[0] for row in rows]

    def rows(self, ids: list[int]) -> Iterator[Row | None]:
        """The records, read a few at a time as they are wanted."""
        for some in itertools.batched(ids, _AT_ONCE):
            asked: dict[Any, Any] = dict(itertools.zip_longest(_ID_NAMES, some, fillvalue=some[0]))
            yield from map({row["id"]: row for row in self._audit.execute(_BY_IDS, **asked)}.get, some)

    def differs(self) -> bool:
        """Whether a search could miss a record, because the index was changed."""
        if not self._is_of_this_audit():
            return False
        if not self._stage:
            return bool(self.execute(_DIFFERS).fetchall())
        after: int | None = 0
        while after is not None and after < self.last:
            after, _ = self._take(after)
            if self.execute(_DIFFERS).fetchall():
                return True
        return False

    def clear(self) -> None:
        with self._writing():
            self._empty()

    def close(self) -> None:
        self._driver.close()
        self._audit.close()

    @property
    def _batch(self) -> int:
        return _STAGED_BATCH if self._stage else _BATCH

    def _take(self, after: int) -> tuple[int | None, int]:
        """The next batch's last id and its size. Its records can then be read in state.audit."""
        [(last, taken)] = self._audit.execute(_NEXT, after=after, batch=self._batch)
        if self._stage:
            self._stage.fill(after, last or after)
        return last, taken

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
        last, marked = self.execute("SELECT id, hash FROM mark").fetchone()
        row = self._audit.one(_HASH, id=last)
        return bool(marked == (row["hash"] if row else None))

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
