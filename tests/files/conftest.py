from dataclasses import dataclass

import duckdb
import pytest

from callwarden_policy.errors import Failed
from callwarden_sandbox.files.build import build_database
from callwarden_sandbox.files.discovery import find_files
from callwarden_sandbox.files.options import FileOptions


@dataclass
class Table:
    columns: list[str]
    types: list[str]
    rows: list[tuple]
    """Each value as DuckDB prints it."""


class Source:
    """A folder of data files."""

    def __init__(self, root):
        self.root = root
        self.target = root / "built.duckdb"

    def path(self, name):
        path = self.root / "source" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, content, name="t.csv"):
        self.path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def build(self, memory_mb=512, spill_mb=100, **options):
        folder = self.root / "source"
        files = {path.relative_to(folder).as_posix(): path for path in find_files(folder)}
        limits = {
            "memory_mb": memory_mb,
            "threads": 2,
            "spill_dir": self.root / "spill",
            "spill_mb": spill_mb,
        }
        build_database(files, self.target, FileOptions(**options), **limits)

    def tables(self, **options):
        self.build(**options)
        with duckdb.connect(self.target, read_only=True) as db:
            db.execute("SET TimeZone = 'UTC'")
            tables = {}
            for (name,) in db.execute("SHOW TABLES").fetchall():
                table = db.sql(f'FROM "{name}"')
                rows = table.select("COLUMNS(*)::VARCHAR").fetchall()
                tables[name] = Table(table.columns, list(map(str, table.types)), rows)
        return tables

    def table(self, **options):
        (table,) = self.tables(**options).values()
        return table

    def refusal(self, **options):
        with pytest.raises(Failed) as caught:
            self.build(**options)
        assert caught.value.code == "source_unreadable"
        assert str(self.root) not in str(caught.value)
        return caught.value


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path / "it's [1]")
