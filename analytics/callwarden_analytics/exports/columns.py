"""Shares a page's width among a table's columns. Text wraps; a number never does."""

from typing import NamedTuple

from callwarden_analytics.pictures import fonts
from callwarden_analytics.pictures.sections import Grid

PAD = 5
_MOST_SPARE = 120
_SIZES = (9.5, 8.0)
_NARROWEST_TEXT, _WIDEST = 11, 30
"""In em."""


class Band(NamedTuple):
    """The columns that stand side by side. A wider table goes on in further bands, each with its first column."""

    indexes: list[int]
    widths: list[float]
    size: float


def needs(grid: Grid) -> list[tuple[float, float]]:
    """Each column's least and wanted width, in em."""
    found = []
    for index, heading in enumerate(grid.headings):
        longest = sorted({row[index] for row in grid.rows}, key=len)[-50:]
        total = fonts.width(grid.total[index], 1, bold=True) if grid.total else 0
        cells = min(max(total, *(fonts.width(each, 1) for each in ["", *longest])), _WIDEST)
        word = max(fonts.width(each, 1, bold=True) for each in heading.split() or [""])
        least = max(
            cells if grid.is_number[index] else min(cells, _NARROWEST_TEXT), min(word, _NARROWEST_TEXT), 1
        )
        found.append((least, max(least, cells, min(fonts.width(heading, 1, bold=True), _WIDEST))))
    return found


def least_width(grid: Grid) -> float:
    return sum(least * _SIZES[-1] + 2 * PAD for least, _ in needs(grid))


def bands(grid: Grid, room: float) -> list[Band]:
    ems = needs(grid)
    size = _SIZES[sum(least * _SIZES[0] + 2 * PAD for least, _ in ems) > room]
    least, wanted = ([each[n] * size + 2 * PAD for each in ems] for n in (0, 1))
    groups = [[0]]
    for index in range(1, len(ems)):
        if len(groups[-1]) > 1 and sum(least[each] for each in [*groups[-1], index]) > room:
            groups.append([0])
        groups[-1].append(index)
    return [
        Band(each, _shared([least[n] for n in each], [wanted[n] for n in each], room), size)
        for each in groups
    ]


def _shared(least: list[float], wanted: list[float], room: float) -> list[float]:
    if sum(wanted) <= room:
        return [each + min((room - sum(wanted)) / len(wanted), _MOST_SPARE) for each in wanted]
    share = max(room - sum(least), 0) / (sum(wanted) - sum(least) or 1)
    return [low + (high - low) * share for low, high in zip(least, wanted, strict=True)]
