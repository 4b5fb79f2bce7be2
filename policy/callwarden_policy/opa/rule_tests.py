"""Runs a workspace's Rego tests, and finds the lines of its rules that they never reach."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from callwarden_policy.opa.bundle import DEFAULTS, is_test, place_of, shown_path
from callwarden_policy.opa.command import Command


@dataclass(frozen=True)
class RuleTest:
    name: str
    place: str
    outcome: Literal["pass", "fail", "error", "skip"]
    detail: str
    """The error, if it ended in one."""


@dataclass(frozen=True)
class Coverage:
    file: str
    covered: int
    missed: list[int]


def run_tests(command: Command, *options: str) -> list[RuleTest]:
    results = command.json("test", "--bundle", ".", *options) or []
    return [
        RuleTest(
            test["name"],
            place_of(test["location"]),
            next((outcome for outcome in _NOT_PASSED if test.get(outcome)), "pass"),
            test.get("error", {}).get("message", ""),
        )
        for test in sorted(results, key=lambda test: (test["location"]["file"], test["location"]["row"]))
    ]


_NOT_PASSED: tuple[Literal["error", "fail", "skip"], ...] = ("error", "fail", "skip")


def coverage(command: Command, *options: str) -> list[Coverage]:
    """Of the workspace's rules. The tests themselves and the default rules do not count."""
    report = command.json("test", "--bundle", ".", "--coverage", *options)
    files = {shown_path(name): each for name, each in report.get("files", {}).items()}
    return [
        Coverage(name, len(_rows(lines, "covered") - missed), sorted(missed))
        for name, lines in sorted(files.items())
        if not (is_test(name) or name.startswith(DEFAULTS))
        for missed in [_rows(lines, "not_covered")]
    ]


def _rows(lines: Mapping[str, Any], kind: str) -> set[int]:
    return {
        row for span in lines.get(kind, ()) for row in range(span["start"]["row"], span["end"]["row"] + 1)
    }
