"""callwarden policy"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from callwarden.cli import policy_trials
from callwarden.cli.common import json_option, print_json, print_rows, visible, workspace_option
from callwarden.cli.starting import prepare, run
from callwarden.workspace.layout import Workspace
from callwarden_policy.errors import SetupError

if TYPE_CHECKING:
    from callwarden_policy.opa.bundle import Bundle

_rules_option = click.option(
    "--draft", type=click.Path(path_type=Path), help="A folder of rules to take in place of rego/."
)


@click.group(commands=policy_trials.COMMANDS)
def policy() -> None:
    """Check, test, explain, replay and ship the Rego policy."""
    prepare()


def _checked(workspace: Workspace, draft: Path | None, *, with_tools: bool) -> "Bundle":
    from callwarden import programs
    from callwarden.outside import secrets
    from callwarden.registry.reloader import Reloader
    from callwarden.workbench.offline import load, own_sandbox
    from callwarden_policy.opa import checks

    async def loaded() -> Reloader:
        async with own_sandbox(workspace) as (sandbox, folder):
            return await load(workspace, sandbox, folder, draft or workspace.rego)

    bundle = policy_trials.rules_of(workspace, draft)
    if not with_tools:
        checks.check(run(programs.opa()), bundle, None)
        return bundle
    reloader = run(loaded())
    for warning in reloader.warnings:
        click.echo(f"Warning: {warning}", err=True)
    unread = set(secrets.problems(workspace.root, reloader.catalogue.settings))  # CI has none of them.
    if (problems := [each for each in reloader.problems if each not in unread]) or reloader.bundle is None:
        raise SetupError("\n".join(problems))
    return reloader.bundle


@policy.command()
@workspace_option
@_rules_option
@click.option("--no-tools", is_flag=True, help="Needs no jail, and leaves argument names unchecked.")
def check(workspace: Workspace, draft: Path | None, no_tools: bool) -> None:
    """Run the checks that a revision must pass to load. Exits with 1, and gives file and line, if it fails."""
    bundle = _checked(workspace, draft, with_tools=not no_tools)
    click.echo(f"OK: revision {bundle.revision} passes its checks and tests.")


@policy.command()
@workspace_option
@_rules_option
@click.option("--run", "pattern", help="Only the tests whose names match this regular expression.")
@click.option("--min-coverage", type=click.FloatRange(0, 100), default=0, help="Fail below this percentage.")
@json_option
def test(
    workspace: Workspace, draft: Path | None, pattern: str | None, min_coverage: float, as_json: bool
) -> None:
    """Run the Rego tests, and list the lines that they miss. Exits with 1 if one fails, or none runs."""
    from callwarden import programs
    from callwarden_policy.opa import checks, rule_tests
    from callwarden_policy.opa.command import on_copy

    options = ("--run", pattern) if pattern else ()
    with on_copy(run(programs.opa()), policy_trials.rules_of(workspace, draft)) as command:
        checks.fail_on(command.json("check", ".").get("errors", ()))
        tests = rule_tests.run_tests(command, *options)
        failed = [each for each in tests if each.outcome in ("fail", "error")]
        passed = sum(each.outcome == "pass" for each in tests)
        # OPA reports no coverage while a test fails.
        files = rule_tests.coverage(command, *options) if passed and not failed else []
    covered = _percent(sum(each.covered for each in files), sum(len(each.missed) for each in files))
    if as_json:
        listed = {"tests": list(map(vars, tests)), "files": list(map(vars, files))}
        print_json(listed | {"coverage": covered if files else None}, None)
    elif files:
        rows: list[dict[str, Any]] = [
            {
                "file": each.file,
                "covered": f"{_percent(each.covered, len(each.missed)):g}%",
                "lines missed": list(map(str, each.missed)),
            }
            for each in files
        ]
        print_rows(rows, ("file", "covered", "lines missed"))
    if failed:
        faults = [visible(f"{each.place}: {each.name} {each.detail}".rstrip()) for each in failed]
        raise SetupError("\n  ".join([f"{len(failed)} of {len(tests)} tests fail:", *faults]))
    if not passed:
        raise SetupError("No test ran. Add rules named test_... to a file named ..._test.rego.")
    if covered < min_coverage:
        raise SetupError(
            f"The tests cover {covered:g}% of the rules' lines, which is below {min_coverage:g}%."
        )
    if not as_json:
        click.echo(f"OK: {passed} of {len(tests)} tests pass, and cover {covered:g}% of the rules' lines.")


def _percent(covered: int, missed: int) -> float:
    """Rounded down, so that 100 means every line."""
    return covered * 1000 // (covered + missed) / 10 if missed else 100


@policy.command()
@click.argument("which", type=click.Choice(["input", "decision"]))
def schema(which: str) -> None:
    """Print the JSON Schema of what rules are given, or of what OPA must answer."""
    from callwarden_policy.opa.answers import Decision
    from callwarden_policy.opa.checks import input_schema

    print_json(input_schema() if which == "input" else Decision.model_json_schema())


@policy.command()
@workspace_option
@_rules_option
@click.option("--sign", "key", type=click.Path(path_type=Path), help="An ECDSA or RSA private key, as PEM.")
@click.option("--no-tools", is_flag=True, help="Needs no jail, and leaves argument names unchecked.")
@click.argument("target", type=click.Path(path_type=Path))
def bundle(workspace: Workspace, draft: Path | None, key: Path | None, no_tools: bool, target: Path) -> None:
    """Check the rules, and write them with the default ones as an OPA bundle (.tar.gz)."""
    from callwarden import programs
    from callwarden_policy.opa.signing import sign

    checked = _checked(workspace, draft, with_tools=not no_tools)
    signature, algorithm = sign(run(programs.opa()), checked, key) if key else (None, "")
    checked.archive(target, signature)
    click.echo(f"Wrote revision {checked.revision} to {target}{algorithm and f', signed with {algorithm}'}.")


@policy.command()
@click.argument("archive", type=click.Path(path_type=Path))
@click.option("--key", type=click.Path(path_type=Path), required=True, help="The public key, as PEM.")
def verify(archive: Path, key: Path) -> None:
    """Verify a signed bundle. Exits with 1 if it was changed, or signed with another key."""
    from callwarden import programs
    from callwarden_policy.opa.signing import verified

    click.echo(
        f"OK: revision {verified(run(programs.opa()), archive, key).revision} is signed with that key."
    )


@policy.command()
@workspace_option
@click.argument("revision", required=False)
@click.option("--to", "target", type=click.Path(path_type=Path), help="A new folder for REVISION's rules.")
@json_option
def revisions(workspace: Workspace, revision: str | None, target: Path | None, as_json: bool) -> None:
    """List the revisions that are kept, or write out the rules of one."""
    from datetime import UTC, datetime

    from callwarden.workbench.revisions import kept, load

    if bool(revision) != bool(target):
        raise click.UsageError("Give both REVISION and --to, or neither.")
    if revision and target:
        files = load(workspace.state, revision).workspace_files
        target.mkdir(parents=True)
        for name, content in files.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(content)
        click.echo(f"Wrote {len(files)} files to {target}.")
        return
    rows = [
        {
            "revision": path.name.partition(".")[0],
            "kept_since": f"{datetime.fromtimestamp(path.stat().st_mtime, UTC):%FT%TZ}",
            "bundle": str(path),
        }
        for path in kept(workspace.state)
    ]
    print_rows(rows, ("revision", "kept_since", "bundle"), as_json)
