"""A random table, saved in a random style, reads back as it was."""

import csv
import datetime as dt
import io
import os
import random
from decimal import Decimal

import pytest

SEEDS = int(os.environ.get("ROUND_TRIP_SEEDS", "20"))
DATE_FORMATS = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"]


def random_row(rng, scale):
    text = "x" + "".join(rng.choices("ab ,;|\t\n\"'\\é霸1", k=rng.randrange(8))) + "y"
    size = 10 ** rng.randrange(1, 25)
    return [
        rng.randrange(-size, size),
        text,
        Decimal(rng.randrange(-size, size)).scaleb(-scale),
        dt.datetime(1950, 1, 1) + dt.timedelta(seconds=rng.randrange(3 * 10**9)),
        f"{rng.randrange(10**4):05}",
        rng.random() < 0.5,
    ]


def random_style(rng):
    point, group = rng.choice([(".", ""), (".", ","), (",", "."), (",", "\u00a0"), (".", "'")])
    negative = rng.choice(["-{}", "({})", "{}-"])
    moment = rng.choice(DATE_FORMATS) + rng.choice([" %H:%M:%S", " %I:%M:%S %p"])
    pad = rng.choice(["", " "])

    def spell(value):
        if value is None:
            return ""
        if isinstance(value, dt.datetime):
            return value.strftime(moment)
        if isinstance(value, str | bool):
            return f"{pad}{value}{pad}"
        digits = f"{Decimal(abs(value)):,f}".translate({ord(","): group, ord("."): point})
        return negative.format(digits) if value < 0 else digits

    return spell


def printed(value):
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else f"{value:f}" if isinstance(value, Decimal) else str(value)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_round_trip(source, seed):
    rng = random.Random(seed)
    scale = rng.randrange(1, 6)
    rows = [random_row(rng, scale) for _ in range(rng.randrange(2, 30))]
    for row in rows[1:]:
        row[rng.randrange(len(row))] = None
    # One row that shows the decimal mark and the date order.
    rows[0][2:4] = Decimal(1).scaleb(-scale), dt.datetime(2024, 1, 31)
    rng.shuffle(rows)

    header = ["id", "note", "amount", "at", "zip", "ok"]
    file = io.StringIO()
    file.write(rng.choice(["", "\ufeff"]))
    writer = csv.writer(
        file,
        delimiter=rng.choice(",;\t|"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    spell, trailing = random_style(rng), [""] * rng.randrange(3)
    writer.writerows(rng.choice([[], [["Report"]], [["Report"], ["Made", "today"], []]]))
    for row in [header, *rows]:
        writer.writerows([[*map(spell, row), *trailing]] + [[]] * (rng.random() < 0.1))

    table = source.write(file.getvalue()).table()
    assert table.columns == header
    assert table.rows == [tuple(map(printed, row)) for row in rows]
