"""One exact encoding on both engines, and its way back to Python values."""

import json
import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from callwarden_sandbox.sql.decoding import decode_rows
from tests.sql.shop import by_dialect, table

TEXT = object()
"""The value decodes to its own encoding."""
ID = "123e4567-e89b-12d3-a456-426614174000"
ZONED = "TIMESTAMP WITH TIME ZONE"
BIG = "98765432109876543.21"

BOTH = [
    ("true", "BOOLEAN", True, True),
    ("NULL::date", "DATE", None, None),
    ("9007199254740991::bigint", "BIGINT", 2**53 - 1, 2**53 - 1),
    ("(-9007199254740995)::bigint", "BIGINT", "-9007199254740995", -9007199254740995),
    (f"{BIG}::decimal(20, 2)", "DECIMAL(20,2)", BIG, Decimal(BIG)),
    ("0.00000001::decimal(18, 10)", "DECIMAL(18,10)", "0.0000000100", Decimal("1e-8")),
    ("(-0.5)::decimal(2, 2)", "DECIMAL(2,2)", "-0.50", Decimal("-0.5")),
    ("1.1::real", "FLOAT", 1.1, 1.1),
    ("0.1::float8 + 0.2::float8", "DOUBLE", 0.1 + 0.2, 0.1 + 0.2),
    ("'-inf'::float8", "DOUBLE", "-Infinity", -math.inf),
    ("ARRAY['inf'::float8, NULL, 1]", "DOUBLE[]", ["Infinity", None, 1.0], [math.inf, None, 1.0]),
    ("'ab'::bytea", "BLOB", "YWI=", b"ab"),
    ("DATE '2025-02-03'", "DATE", "2025-02-03", date(2025, 2, 3)),
    ("DATE '9999-12-31'", "DATE", "9999-12-31", date.max),
    ("DATE 'infinity'", "DATE", "infinity", TEXT),
    ("DATE '12000-01-01'", "DATE", "+12000-01-01", TEXT),
    ("DATE '0001-01-01' - 1", "DATE", "0000-12-31", TEXT),
    ("TIMESTAMP '0001-01-01 10:00:00' - INTERVAL '44 years'", "TIMESTAMP", "-0043-01-01T10:00:00", TEXT),
    ("TIMESTAMP '-infinity'", "TIMESTAMP", "-infinity", TEXT),
    (
        "TIMESTAMP '2025-02-03 04:05:06.5'",
        "TIMESTAMP",
        "2025-02-03T04:05:06.5",
        datetime(2025, 2, 3, 4, 5, 6, 500000),
    ),
    (
        "TIMESTAMPTZ '2025-07-01 00:30:00+02'",
        ZONED,
        "2025-06-30T22:30:00Z",
        datetime(2025, 6, 30, 22, 30, tzinfo=UTC),
    ),
    ("TIMESTAMPTZ '12000-01-01 00:00:00+00'", ZONED, "+12000-01-01T00:00:00Z", TEXT),
    ("TIME '04:05:06'", "TIME", "04:05:06", time(4, 5, 6)),
    ("TIME '24:00:00'", "TIME", "24:00:00", TEXT),
    (
        "'04:05:06+02'::timetz",
        "TIME WITH TIME ZONE",
        "04:05:06+02:00",
        time(4, 5, 6, 0, timezone(timedelta(hours=2))),
    ),
    ("INTERVAL '14 months 2 days 3.5 seconds'", "INTERVAL", "P1Y2M2DT3.5S", TEXT),
    ("INTERVAL '-1 day 90 minutes'", "INTERVAL", "P-1DT1H30M", timedelta(days=-1, minutes=90)),
    ("INTERVAL '-100 hours -0.5 seconds'", "INTERVAL", "PT-100H-0.5S", timedelta(hours=-100, seconds=-0.5)),
    ("INTERVAL '0 days'", "INTERVAL", "PT0S", timedelta()),
    (f"'{ID}'::uuid", "UUID", ID, UUID(ID)),
    ("'[9007199254740995]'::json", "JSON", "[9007199254740995]", [9007199254740995]),
    (
        "ARRAY[DATE 'infinity', DATE '2025-01-01']",
        "DATE[]",
        ["infinity", "2025-01-01"],
        ["infinity", date(2025, 1, 1)],
    ),
    ("ARRAY[1.5::decimal(3, 2)]", "DECIMAL(3,2)[]", ["1.50"], [Decimal("1.5")]),
]
DUCKDB = [
    ("(2::HUGEINT << 99)", "HUGEINT", str(2**100), 2**100),
    ("12::BIGNUM", "BIGNUM", 12, 12),
    ("'2025-01-01 00:00:00.123456789'::TIMESTAMP_NS", "TIMESTAMP_NS", "2025-01-01T00:00:00.123456789", TEXT),
    ("'10:00:00.123456789'::TIME_NS", "TIME_NS", "10:00:00.123456789", TEXT),
    ("['a)'::ENUM('a)', 'b')]", "ENUM[]", ["a)"], TEXT),
    ("[[1, 2]::INT[2], NULL]", "INTEGER[2][]", [[1, 2], None], TEXT),
    (
        "{'a, \"b': [1.5], 'n': NULL}",
        'STRUCT("a, ""b" DECIMAL(2,1)[], n "NULL")',
        {'a, "b': ["1.5"], "n": None},
        {'a, "b': [Decimal("1.5")], "n": None},
    ),
    ("(1, 'a'::BLOB)", "TUPLE(INTEGER, BLOB)", [1, "YQ=="], (1, b"a")),
    ("[([1], 2)]", "TUPLE(INTEGER[], INTEGER)[]", [[[1], 2]], [([1], 2)]),
    ("MAP {1.5: 'a'}", "MAP(DECIMAL(2,1), VARCHAR)", [{"key": "1.5", "value": "a"}], {Decimal("1.5"): "a"}),
    ("MAP {[1]: 2}", "MAP(INTEGER[], INTEGER)", [{"key": [1], "value": 2}], [([1], 2)]),
    ("{'a': 1}::VARIANT", "VARIANT", '{"a":1}', {"a": 1}),
    ("union_value(a := 1)", "UNION(a INTEGER)", "1", TEXT),
    ("NULL", '"NULL"', None, None),
]
POSTGRES = [
    ("ARRAY[[1, 2], [3, NULL]]::int8[]", "BIGINT[]", [[1, 2], [3, None]], TEXT),
    ("ARRAY['[1]'::jsonb]", "JSON[]", ["[1]"], [[1]]),
    ("'Infinity'::numeric", "DECIMAL", "Infinity", Decimal("Infinity")),
    ("'10.0.0.0/8'::cidr", "CIDR", "10.0.0.0/8", TEXT),
    ("ROW(1, 'a')", "RECORD", "(1,a)", TEXT),
]


@pytest.mark.parametrize(("engine", "sql", "kind", "encoded", "decoded"), by_dialect(BOTH, DUCKDB, POSTGRES))
def test_encodes_and_decodes(sessions, engine, sql, kind, encoded, decoded):
    result = table(sessions[engine], f"SELECT {sql} AS v")
    assert result == {"columns": [{"name": "v", "type": kind}], "rows": [[encoded]], "truncated": False}
    assert type(result["rows"][0][0]) is type(encoded)
    assert decode_rows(json.loads(json.dumps(result, allow_nan=False))) == [
        {"v": encoded if decoded is TEXT else decoded}
    ]


def test_nan_has_one_spelling(session):
    result = table(session, "SELECT 'nan'::float8 AS a, 'nan'::real AS b")
    assert result["rows"] == [["NaN", "NaN"]]
    assert all(map(math.isnan, decode_rows(result)[0].values()))


def test_repeated_names_lose_no_value(session):
    assert decode_rows(table(session, "SELECT 1 AS a, 2 AS a, 3 AS a_1")) == [{"a": 1, "a_2": 2, "a_1": 3}]


def test_the_databases_own_settings_do_not_matter(make_source):
    source = make_source("postgres", "")
    settings = (
        "TimeZone='Asia/Tokyo' DateStyle=German IntervalStyle=sql_standard standard_conforming_strings=off"
    )
    source.change(";".join(f"ALTER DATABASE {source.database} SET {setting}" for setting in settings.split()))
    with source.open() as session:
        result = table(session, r"SELECT '2025-02-03'::timestamptz, INTERVAL '1 month', 'a\'")
    assert result["rows"] == [["2025-02-03T00:00:00Z", "P1M", "a\\"]]
