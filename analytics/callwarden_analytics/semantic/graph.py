"""Which datasets can be joined without repeating a row."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from callwarden_analytics.semantic.model import Dataset, Join
from callwarden_policy.errors import Fault, Invalid


def reach(joins: Sequence[Join], start: str, without: str = "") -> dict[str, int]:
    """The datasets of which each row of `start` has at most one row, and how many joins away they are."""
    distance, queue = {start: 0}, [start]
    for dataset in queue:
        for join in joins:
            if join.child == dataset and join.parent not in distance and join.name != without:
                distance[join.parent] = distance[dataset] + 1
                queue.append(join.parent)
    return distance


def path(joins: Sequence[Join], start: str, end: str) -> list[Join]:
    """The only way from `start` to `end`. Two ways give different answers, so neither is taken."""
    found = _shortest(joins, start, end)
    for skipped in found:
        if end in reach(joins, start, skipped.name):
            other = _shortest([join for join in joins if join != skipped], start, end)
            ways = [" > ".join(join.name for join in way) for way in (found, other)]
            message = (
                f"{start} is related to {end} in more than one way: by {ways[0]}, and by {ways[1]}. Use another "
                f"dimension, or have the model declare {end} once for each role."
            )
            raise Invalid(Fault("ambiguous_join", message))
    return found


def _shortest(joins: Sequence[Join], start: str, end: str) -> list[Join]:
    distance = reach(joins, start)
    found: list[Join] = []
    while end != start:
        last = next(j for j in joins if j.parent == end and distance.get(j.child) == distance[end] - 1)
        found.insert(0, last)
        end = last.child
    return found


def tree(joins: Sequence[Join], start: str, ends: Iterable[str]) -> list[Join]:
    """Each join once, in an order in which they can be made."""
    return list(dict.fromkeys(join for end in ends for join in path(joins, start, end)))


def roots(joins: Sequence[Join], datasets: Collection[str]) -> list[str]:
    """The coarsest datasets that reach all of these."""
    reached = {name: reach(joins, name) for name in dict.fromkeys([*datasets, *_children(joins)])}
    able = [name for name in reached if reached[name].keys() >= set(datasets)]
    return [
        name
        for name in able
        if not any(other in reached[name] and name not in reached[other] for other in able)
    ]


def nearest_time(joins: Sequence[Join], datasets: Mapping[str, Dataset], start: str) -> str:
    """A dataset without a date has that of what it belongs to, as a line has its order's."""
    dated = {name: far for name, far in reach(joins, start).items() if datasets[name].time}
    nearest = [name for name, far in dated.items() if far == min(dated.values())]
    return datasets[nearest[0]].time if len(nearest) == 1 else ""


def _children(joins: Sequence[Join]) -> Iterator[str]:
    return (join.child for join in joins)
