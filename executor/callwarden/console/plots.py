"""The geometry of the overview's plots, in a box of 100 by 100."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Bar(NamedTuple):
    series: str
    x: float
    y: float
    width: float
    height: float
    value: float
    start: str


@dataclass
class Plot:
    top: float
    series: list[str]
    bars: list[Bar]


def plot(
    starts: Sequence[str], series: Mapping[str, Sequence[float | None]], *, stacked: bool = True
) -> Plot:
    """Bars that are not stacked stand in front of each other, so give the highest series first."""
    columns = [[value or 0 for value in column] for column in zip(*series.values(), strict=True)]
    top = round_above(max((sum(each) if stacked else max(each) for each in columns), default=0))
    slot, bars = 100 / max(len(starts), 1), []
    for index, (start, column) in enumerate(zip(starts, columns, strict=True)):
        base = 0.0
        for name, value in zip(series, column, strict=True):
            if value:
                height = value / top * 100
                box = ((index + 0.1) * slot, 100 - base - height, slot * 0.8, height)
                x, y, width, tall = (round(each, 3) for each in box)
                bars.append(Bar(name, x, y, width, tall, value, start))
                base += height * stacked
    return Plot(top, list(series), bars)


def round_above(value: float) -> int:
    """An even number, so that the line halfway up is a whole one too."""
    power: int = 10 ** max(math.floor(math.log10(max(value, 1))), 0)
    tops = (round(factor * power) for factor in (1, 2, 3, 4, 6, 8, 10))
    return next(top for top in tops if top >= value and top % 2 == 0)
