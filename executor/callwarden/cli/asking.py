"""The commands that put a model in front of the tools."""

import contextlib
import dataclasses
import functools
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from callwarden.cli.calling import with_client
from callwarden.cli.common import print_json, visible

if TYPE_CHECKING:
    from callwarden.client import Client
    from callwarden.loop.model import Model
    from callwarden.loop.run import Made, Options, Run

_EXIT_CODES = {"answered": 0, "pending_approval": 3, "cancelled": 130}


class _Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail("nan is not a number.", param, ctx) if math.isnan(number) else number


class _Unusable(click.ClickException):
    exit_code = 2


def _field(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals) or name in ("model", "messages", "tools", "stream", "n"):
        raise click.BadParameter("give NAME=VALUE, other than model, messages, tools, stream and n.")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def with_model(command: Callable[..., None]) -> Callable[..., None]:
    """There is no default endpoint, and no provider's own variable is read: data goes only where the user says."""

    @click.option(
        "--model-url",
        envvar="CALLWARDEN_MODEL_URL",
        show_envvar=True,
        required=True,
        help="An OpenAI-compatible base URL. Its key is read from CALLWARDEN_MODEL_KEY.",
    )
    @click.option("--model", envvar="CALLWARDEN_MODEL", show_envvar=True, required=True)
    @click.option("--model-timeout", type=_Number(0, 86_400, min_open=True), default=300, help="Seconds.")
    @click.option(
        "--set",
        "fields",
        multiple=True,
        metavar="NAME=VALUE",
        callback=lambda context, parameter, texts: dict(map(_field, texts)),
        help="Add to each model request, such as temperature=0.",
    )
    @click.option("--system", help="Replace the system prompt.")
    @click.option("--max-tools", type=click.IntRange(1, 128), default=20, help="With more, search for them.")
    @click.option("--max-steps", type=click.IntRange(1), default=10, help="Model requests in a run.")
    @click.option("--max-tokens", type=click.IntRange(1), default=200_000, help="In a run, read and written.")
    @click.option(
        "--max-output-bytes", type=click.IntRange(1000, 640_000), default=16_000, help="Of a result."
    )
    @click.option(
        "--price",
        type=_Number(0, 1e6),
        nargs=2,
        default=(0, 0),
        metavar="IN OUT",
        help="Of a million tokens, for the service's cost budgets.",
    )
    @functools.wraps(command)
    def prepared(
        client: "Client",
        model_url: str,
        model: str,
        model_timeout: float,
        fields: dict[str, Any],
        **rest: Any,
    ) -> None:
        from callwarden.loop.model import Model
        from callwarden.loop.run import Options

        given = {each.name: rest.pop(each.name, None) for each in dataclasses.fields(Options)}
        options = Options(**{name: value for name, value in given.items() if value is not None})
        key = os.environ.get("CALLWARDEN_MODEL_KEY", "").strip()
        try:
            endpoint = Model(model_url, model, key, model_timeout, fields)
        except ValueError as error:
            raise _Unusable(str(error)) from None
        with contextlib.closing(endpoint):
            command(client, endpoint, options, **rest)

    return prepared


@click.command()
@click.argument("request")
@click.option("--tool", "only", multiple=True, help="Offer and allow only these tools.")
@click.option("--wait", type=_Number(0), default=0, help="Seconds to wait for an approval before going on.")
@click.option("--run", "run_id", default="", help="The run's id; a new one by default.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole run as one JSON object.")
@with_client
@with_model
def ask(
    client: "Client", model: "Model", options: "Options", request: str, run_id: str, as_json: bool
) -> None:
    """Have a model carry out REQUEST (- reads standard input) with this key's tools.

    Exits with 0 if it answered, 3 if a call still waits for approval, and otherwise 1.
    """
    from callwarden.loop.run import Loop

    request = sys.stdin.read() if request == "-" else request
    if not request.strip():
        raise _Unusable("The request is empty.")
    try:
        loop = Loop(client, model, options, lambda made: None if as_json else _say(_line_of(made), err=True))
    except ValueError as error:
        raise _Unusable(str(error)) from None
    run = loop.run(request, run_id)
    if as_json:
        print_json(_fields_of(run))
    else:
        for line in run.answer.strip().splitlines():
            _say(line.expandtabs(4))
        _say(f"{run.outcome}: {_spent([run])}, run {run.run_id}. {run.reason}".strip(), err=True)
        for made in run.unfinished:
            _say(f"For the result of {made.tool}: callwarden wait {made.result.call_id}", err=True)
    sys.exit(_EXIT_CODES.get(run.outcome, 1))


@click.command("eval")
@click.argument("path", metavar="CASES", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--min-selection", type=_Number(0, 1), default=1.0, help="The share of cases that must be right."
)
@click.option("--min-arguments", type=_Number(0, 1), default=1.0)
@click.option("--min-execution", type=_Number(0, 1), default=1.0)
@click.option("--side-effects", is_flag=True, help="Really run, or hold, the calls that are not plain reads.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each case, then the totals.")
@with_client
@with_model
def evaluate(
    client: "Client",
    model: "Model",
    options: "Options",
    path: Path,
    side_effects: bool,
    as_json: bool,
    **least: float,
) -> None:
    """Score a model on the requests in a JSONL file. Reads run; other calls are only checked.

    Exits with 1 if a score is below its minimum, and with 2 if the set or the model cannot be used.
    """
    from callwarden.loop.cases import read_cases
    from callwarden.loop.rehearsal import Rehearsal
    from callwarden.loop.run import Loop
    from callwarden.loop.scoring import MEASURES, Scorer, Tally

    loop = (Loop if side_effects else Rehearsal)(client, model, options)
    try:
        cases = read_cases(path.name, path.read_text(encoding="utf-8-sig"), loop.require)
    except UnicodeDecodeError:
        raise _Unusable(f"{path.name} is not UTF-8 text.") from None
    except ValueError as error:
        raise _Unusable("\n".join(map(visible, str(error).split("\n")))) from None
    scorer, tally, runs = Scorer(loop.tools), Tally(), list["Run"]()
    for case in cases:
        runs.append(run := loop.run(case.request))
        if run.outcome == "cancelled":
            raise click.Abort
        if not runs[0].steps:
            raise _Unusable(visible(run.reason))
        tally.add(score := scorer.score(case, run))
        if as_json:
            print_json({"id": case.id, **score.verdicts, "wrong": score.wrong, **_fields_of(run)}, None)
            continue
        _say(f"{'FAIL' if score.wrong else 'ok  '}  {case.id}")
        for measure, reasons in score.wrong.items():
            _say(f"      {measure}: {'; '.join(reasons)}")
    short = [name for name in MEASURES if tally.is_below(name, least[f"min_{name}"])]
    if as_json:
        tokens = sum(run.input_tokens + run.output_tokens for run in runs)
        print_json({"totals": tally.totals, "model": model.name, "tokens": tokens, "passed": not short}, None)
    else:
        for name, total in tally.totals.items():
            share = "not tested" if total["score"] is None else "{right}/{cases} {score:.1%}".format(**total)
            _say(f"{name:10} {share}" + (f", below {least[f'min_{name}']:.1%}" if name in short else ""))
        _say(_spent(runs))
    sys.exit(bool(short))


def _say(line: str, err: bool = False) -> None:
    click.echo(visible(line), err=err)


def _line_of(made: "Made") -> str:
    result = made.result
    arguments = made.arguments if len(made.arguments) <= 200 else f"{made.arguments[:200]}..."
    said = f": {result.error.message[:300]}" if result.error else " (repaired)" if result.repairs else ""
    held = f" [{result.call_id}]" if result.status == "pending_approval" else ""
    return f"{made.tool[:128]} {arguments} -> {result.status}{held}{said}"


def _spent(runs: list["Run"]) -> str:
    steps, read, written, cost = (
        sum(getattr(run, name) for run in runs) for name in ("steps", "input_tokens", "output_tokens", "cost")
    )
    about = "about " if any(run.tokens_estimated for run in runs) else ""
    spent = f"{runs[0].model}, {steps} step{'s' * (steps != 1)}, {about}{read} tokens in and {written} out"
    return f"{spent}, cost {cost:.4g}" if cost else spent


def _fields_of(run: "Run") -> dict[str, Any]:
    calls = [
        {
            "tool": made.tool,
            "arguments": made.arguments,
            "call_id": made.result.call_id,
            "status": made.result.status,
            "output": made.result.output,
            "error": made.result.error and made.result.error.message,
            "only_checked": made.rehearsed,
        }
        for made in run.calls
    ]
    return vars(run) | {"calls": calls}


COMMANDS = (ask, evaluate)
