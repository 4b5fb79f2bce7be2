"""Ordinary SQL is accepted, and gives what the engine gives directly."""

import pytest

from callwarden_sandbox.sql.decoding import decode_rows
from tests.sql.accepted import ACCEPTED
from tests.sql.shop import table


@pytest.mark.parametrize(("engine", "sql"), ACCEPTED)
def test_gives_what_the_engine_gives(shops, sessions, engine, sql):
    names, expected = shops[engine].directly(sql)
    result = table(sessions[engine], sql)
    assert [column["name"] for column in result["columns"]] == names
    assert [tuple(row.values()) for row in decode_rows(result)] == expected


def test_long_flat_queries_are_not_too_deep(session):
    assert table(session, "SELECT 1 WHERE " + " OR ".join(f"1 = {n}" for n in range(900)))["rows"] == [[1]]
    assert len(table(session, " UNION ALL ".join(["SELECT 1"] * 300))["rows"]) == 300
