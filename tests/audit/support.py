import contextlib
import json
import sqlite3

from click.testing import CliRunner

from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.cli import main
from callwarden.store.store import Store
from tests.support.service import write


def audit(*words, env=None, **options):
    """Runs `callwarden audit` in this process, which saves a second each time."""
    return CliRunner().invoke(main, ["audit", *map(str, words)], env=env, catch_exceptions=False, **options)


def said(*words, **options):
    done = audit(*words, **options)
    assert done.exit_code == 0, done.output
    return done.stdout


def listed(*words, **options):
    return [json.loads(line) for line in said("list", "--json", *words, **options).splitlines()]


def append(root, records, role="node"):
    """Records are (tenant, kind, facts, details)."""
    with contextlib.closing(Store(write(root, {}) / ".callwarden", role)) as store:
        journal = Journal(store)
        with journal.transaction():
            for record in records:
                journal.append(Record(*record))
    return root


def call(tenant, number, user="ana", **facts):
    details = {"caller": {"tenant": tenant, "subject": "bot", "end_user": user}, "arguments": {"n": number}}
    return tenant, "outcome", {"call_id": f"c{number}", "tool": "t", "status": "ok"} | facts, details


def change(root, sql, file="state.db"):
    with contextlib.closing(sqlite3.connect(root / ".callwarden" / file)) as database:
        database.executescript(sql)
