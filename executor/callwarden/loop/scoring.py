"""Scores a run against its case. Each measure is right or wrong for the case as a whole."""

import contextlib
import functools
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from callwarden.client import ToolInfo
from callwarden.loop.cases import Case, Expected
from callwarden.loop.run import FIND, Made, Run
from callwarden.validation.parameters import Parameters
from callwarden_policy.errors import Invalid

MEASURES = ("selection", "arguments", "execution")
_LOOKING_AROUND = (FIND, "list_tables", "describe_table")
_ACCEPTED = ("ok", "pending_approval")


@dataclass(frozen=True)
class Score:
    """For each measure: what was wrong, nothing if all was right, or None if the case does not test it."""

    selection: list[str]
    arguments: list[str] | None
    execution: list[str] | None

    @property
    def verdicts(self) -> dict[str, bool | None]:
        return {name: None if wrong is None else not wrong for name, wrong in vars(self).items()}

    @property
    def wrong(self) -> dict[str, list[str]]:
        return {name: wrong for name, wrong in vars(self).items() if wrong}


class Tally:
    def __init__(self) -> None:
        self._counts = Counter[tuple[str, bool | None]]()

    def add(self, score: Score) -> None:
        self._counts.update(score.verdicts.items())

    @property
    def totals(self) -> dict[str, dict[str, Any]]:
        def total(right: int, wrong: int) -> dict[str, Any]:
            cases = right + wrong
            return {"right": right, "cases": cases, "score": right / cases if cases else None}

        return {name: total(self._counts[name, True], self._counts[name, False]) for name in MEASURES}

    def is_below(self, measure: str, least: float) -> bool:
        score = self.totals[measure]["score"]
        return score is not None and score < least


class _Miss(NamedTuple):
    arguments: str
    execution: str


class Scorer:
    def __init__(self, tools: Mapping[str, ToolInfo]) -> None:
        self._tools = tools
        self._parameters = functools.cache(lambda name: Parameters(tools[name].input_schema, {}, ()))

    def score(self, case: Case, run: Run) -> Score:
        wanted, called = {each.tool for each in case.expected}, {made.tool for made in run.calls}
        broken = [run.reason] if run.outcome in ("failed", "cancelled") else []
        selection = [f"{name} was not called" for name in sorted(wanted - called)] + [
            f"{name} was called" for name in sorted(called - wanted - {*case.allowed, *_LOOKING_AROUND})
        ]
        misses, spare = self._matched(case, run)
        # Another refund is wrong, however right the first was. The same one again is taken as a retry.
        matched = {(made.tool, made.arguments) for made in run.calls if made not in spare}
        extra = [
            f"{made.tool} was also called with {made.arguments[:200]}"
            for made in spare
            if made.tool in wanted - {*case.allowed}
            and self._tools[made.tool].risk != "read"
            and made.result.status in _ACCEPTED
            and (made.tool, made.arguments) not in matched
        ]
        arguments = [miss.arguments for miss in misses if miss.arguments] + extra
        execution = [miss.execution for miss in misses if miss.execution]
        if run.outcome in ("stuck", "budget_exceeded"):
            execution.append(run.reason)
        return Score(
            broken or selection,
            broken or arguments if any(each.arguments is not None for each in case.expected) else None,
            broken or execution if case.expected else None,
        )

    def _matched(self, case: Case, run: Run) -> tuple[list[_Miss], list[Made]]:
        """Gives each expected call the best call that is left, closest pairs first. Returns the unused too."""
        pairs = [
            (self._miss(expected, made), wanted, index)
            for wanted, expected in enumerate(case.expected)
            for index, made in enumerate(run.calls)
            if made.tool == expected.tool
        ]
        pairs.sort(key=lambda p: (*map(bool, p[0]), _looseness(case.expected[p[1]]), -p[2]))
        misses: dict[int, _Miss] = {}
        spare = dict(enumerate(run.calls))
        for miss, wanted, index in pairs:
            if wanted not in misses and index in spare:
                misses[wanted] = miss
                del spare[index]
        return [
            misses.get(wanted) or _Miss(*[f"a call of {each.tool} is missing"] * 2)
            for wanted, each in enumerate(case.expected)
        ], list(spare.values())

    def _miss(self, expected: Expected, made: Made) -> _Miss:
        return _Miss(self._wrong_arguments(expected, made), _wrong_result(expected, made))

    def _wrong_arguments(self, expected: Expected, made: Made) -> str:
        if expected.arguments is None:
            return ""
        wanted = self._final(made.tool, json.dumps(expected.arguments))
        given = self._final(made.tool, made.arguments)
        if wanted is None or given is None:
            return f"{made.tool} was not given a JSON object"
        return "; ".join(
            f"{made.tool}.{name} was {_shown(given, name)}, not {_shown(wanted, name)}"
            for name in sorted((wanted.keys() | given.keys()) - {*expected.ignore})
            if _canonical(given.get(name, ...)) != _canonical(wanted.get(name, ...))
        )

    def _final(self, tool: str, text: str) -> dict[str, Any] | None:
        """As the tool would see them: repaired, and with the defaults."""
        parameters = self._parameters(tool)
        with contextlib.suppress(Invalid):
            return parameters.shown.with_defaults(parameters.read(text)[1])
        return None


def _looseness(expected: Expected) -> tuple[bool, int]:
    return expected.arguments is None, len(expected.ignore)


def _wrong_result(expected: Expected, made: Made) -> str:
    result = made.result
    if result.status not in ((expected.status,) if expected.status else _ACCEPTED):
        return f"{made.tool} ended as {result.status}{f': {result.error.message}' if result.error else ''}"
    if made.rehearsed:
        return ""
    is_wrong = "output" in expected.model_fields_set and _canonical(result.output) != _canonical(
        expected.output
    )
    if expected.rows is not None:
        rows = result.output.get("rows") if isinstance(result.output, dict) else None
        is_wrong |= not isinstance(rows, list) or (
            Counter(map(_canonical, rows)) != Counter(map(_canonical, expected.rows))
        )
    return f"{made.tool} gave {json.dumps(result.output, ensure_ascii=False)[:200]}" if is_wrong else ""


def _canonical(value: Any) -> Any:
    """Hashable, and equal for 5 and 5.0 but not for 1 and true."""
    if isinstance(value, dict):
        return frozenset((name, _canonical(each)) for name, each in value.items())
    if isinstance(value, list):
        return tuple(map(_canonical, value))
    return (bool, value) if isinstance(value, bool) else value


def _shown(arguments: dict[str, Any], name: str) -> str:
    return json.dumps(arguments[name], ensure_ascii=False)[:200] if name in arguments else "left out"
