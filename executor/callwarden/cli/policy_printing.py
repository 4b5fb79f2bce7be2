"""Explanations and replay reports, for a terminal."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from callwarden.cli.common import print_json, print_rows, visible

if TYPE_CHECKING:
    from callwarden.workbench.explain import Explanation
    from callwarden.workbench.replay import Report


def print_explanation(explanation: "Explanation") -> None:
    called = f"Call {explanation.call_id}" if explanation.call_id else "Imagined call"
    lines = [f"{called}: {explanation.tool} for {explanation.tenant} at {explanation.time[:19]}Z"]
    if explanation.recorded:
        lines.append(f"Recorded: {_verdict(explanation.recorded)}")
    if explanation.decision:
        answer = "the same" if explanation.same_as_recorded else _verdict(explanation.decision)
        lines.append(f"Revision {explanation.revision}: {answer}")
    if explanation.note:
        lines.append(explanation.note)
    if explanation.decision and explanation.decision["effect"] == "allow":
        held = any(rule["hook"] == "require_approval" for rule in explanation.rules)
        lines.append("It has the approvals that it needs." if held else "No rule refuses or holds it.")
    for line in lines:
        click.echo(visible(line))
    if explanation.rules:
        click.echo()
        rows = [
            {
                "decides": "yes" if rule["decides"] else "",
                "set": rule["hook"],
                "rule": rule["place"],
                "adds": json.dumps(rule["value"], ensure_ascii=False),
            }
            for rule in explanation.rules
        ]
        print_rows(rows, ("decides", "set", "rule", "adds"))


def _verdict(verdict: Mapping[str, Any]) -> str:
    terms = {name: value for name, value in verdict.items() if name != "effect"}
    return f"{verdict['effect']} {json.dumps(terms, ensure_ascii=False) if terms else ''}".rstrip()


def print_report(report: "Report", as_json: bool) -> None:
    if as_json:
        print_json(vars(report), None)
        return
    total = report.unchanged + report.changed + report.unjudged
    click.echo(
        f"Revision {report.draft} on {total:,} decisions: {report.changed:,} change "
        f"({report.stricter:,} to a stricter effect), {report.unjudged:,} cannot be judged."
    )
    if report.never_asked:
        click.echo(f"Left out: {report.never_asked:,} calls that ended before policy decided.")
    for counts, columns in (
        (report.by_tool, ("tool", "change", "calls")),
        (report.by_tenant, ("tenant", "change", "calls")),
        (report.by_rule, ("rule", "change", "calls")),
        (report.unjudged_by_tool, ("tool", "cannot be judged", "calls")),
    ):
        cells = [(name, kind, count) for name, kinds in counts.items() for kind, count in kinds.items()]
        cells.sort(key=lambda row: (-row[2], row))
        _table([dict(zip(columns, row, strict=True)) for row in cells], columns)
    examples = [
        {"for example": each["call_id"], "change": f"unknown ({each.get('unjudged')})"} | each
        for each in (*report.changed_examples, *report.unjudged_examples)
    ]
    _table(examples, ("for example", "tenant", "tool", "change"))


def _table(rows: list[dict[str, Any]], columns: tuple[str, ...]) -> None:
    if rows:
        click.echo()
        print_rows(rows, columns)
