"""Prepares a policy for trials: it cannot reach outside OPA, and it says which of its rules fired."""

import base64
import functools
import json
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from callwarden_policy.errors import SetupError
from callwarden_policy.opa import checks
from callwarden_policy.opa.bundle import DEFAULTS, Bundle, is_test, place_of
from callwarden_policy.opa.command import SECONDS, Command, on_copy
from callwarden_policy.opa.reach import DECISION, RULES, Dependencies
from callwarden_policy.opa.syntax import Node, static

HIDE = (*RULES, "hide")
_FETCH_SCHEMAS = ("json.match_schema", "json.verify_schema")
_CLOCK = ("time", "now_ns")
_TRIAL = """package callwarden.trial

answers := [answer |
	some case in input.cases
	answer := judged with input as case.input {clock}
]

judged := {{"decision": data.callwarden.decision, "fired": [{fired}], "hidden": {hidden}}}

hidden := reasons if {{
	seen := {{"caller": input.caller, "tool": input.tool}}
	reasons := data.callwarden.rules.{hide} with input as seen
}}
"""


class Rule(NamedTuple):
    hook: str
    """The set that it adds to."""
    place: str
    head: str


@dataclass(frozen=True)
class Draft:
    bundle: Bundle
    dependencies: Dependencies
    plain: Bundle
    numbered: Bundle
    """Also says which rules fired, and takes twice as long."""
    rules: list[Rule]
    """By their numbers in that bundle."""
    reads_clock: bool

    @classmethod
    def of(
        cls,
        opa: Path,
        bundle: Bundle,
        *,
        check: bool = True,
        tools: checks.Tools | None = None,
        seconds: float = SECONDS,
    ) -> Self:
        """Evaluates nothing, not even tests. Without `check`, the bundle is one that has been served."""
        served = Bundle({name: content for name, content in bundle.files.items() if not is_test(name)})
        with on_copy(opa, served, seconds) as command:
            modules = command.modules()
            _refuse_what_is_impure(opa, command, modules)
            if check and served.workspace_modules:
                checks.check_rules(command, served, tools, modules)
        dependencies = Dependencies(served, modules)
        reach = dependencies.of(DECISION)
        hooks = [hook for hook in _hooks(modules) if reach.reads((*RULES, hook))]
        # The service first asks `hide` with only the caller and the tool, which matters if it reads more.
        asks_twice = any(
            path[0] == "input" and path[1:2] not in (("caller",), ("tool",))
            for path in dependencies.of(HIDE).paths
        )

        def entry_point(named: list[str]) -> dict[str, bytes]:
            text = _TRIAL.format(
                clock="with time.now_ns as case.now" if reach.reads(_CLOCK) else "",
                fired=", ".join(f"data.callwarden.rules.callwarden_fired_{hook}" for hook in named),
                hide="callwarden_fired_hide" if named else "hide",
                hidden="hidden" if asks_twice else "[]",
            )
            return {f"{DEFAULTS}trial.rego": text.encode()}

        files, rules = _numbered(served, modules, hooks)
        plain, numbered = Bundle(served.files | entry_point([])), Bundle(files | entry_point(hooks))
        return cls(bundle, dependencies, plain, numbered, rules, reach.reads(_CLOCK))


def _refuse_what_is_impure(opa: Path, command: Command, modules: Mapping[str, Node]) -> None:
    for module in modules.values():
        checks.fail_on(module.get("errors", ()))
        for annotation in module.get("annotations", ()):  # The compiler would open what a schema refers to.
            if any("definition" in schema for schema in annotation.get("schemas", ())):
                raise SetupError(f"{place_of(annotation['location'])}: a draft cannot define a schema")
    allowed, impure = _capabilities(opa)
    options = ("--capabilities", command.beside("capabilities.json", allowed), "--max-errors", "-1")
    errors = command.json("check", ".", *options).get("errors", [])
    for error in errors:
        if error["message"].removeprefix("undefined function ") in impure:
            name = error["message"].split()[-1]
            error["message"] = f"{name} depends on more than the call, so it cannot be used in a trial"
    checks.fail_on(errors)


@functools.cache
def _capabilities(opa: Path) -> tuple[bytes, set[str]]:
    """Those of this OPA without the impure functions, and their names. The clock stays, since it gets set."""
    printed = subprocess.run([opa, "capabilities", "--current"], capture_output=True, check=True).stdout
    known = json.loads(printed)
    impure = {each["name"] for each in known["builtins"] if each.get("nondeterministic")}
    impure = impure.union(_FETCH_SCHEMAS) - {".".join(_CLOCK)}
    pure = [each for each in known["builtins"] if each["name"] not in impure]
    return json.dumps(known | {"builtins": pure, "allow_net": []}).encode(), impure


def _additions(module: Node) -> list[tuple[str, Node]]:
    """Each rule that adds to a set of callwarden.rules, with the set's name."""
    if static(module["package"]["path"]) != RULES:
        return []
    heads = ((rule["head"], rule) for rule in module.get("rules", []))
    return [
        (head["ref"][0]["value"], rule)
        for head, rule in heads
        if len(head["ref"]) == 1 and "key" in head and "value" not in head
    ]


def _hooks(modules: Mapping[str, Node]) -> list[str]:
    """The sets that the default rules declare, but for those that nothing adds to."""
    added = [(name, *addition) for name, module in modules.items() for addition in _additions(module)]
    declared = {hook for name, hook, _ in added if name.startswith(DEFAULTS)}
    used = {
        hook
        for name, hook, rule in added
        if not (name.startswith(DEFAULTS) and _text(rule).endswith(" in []"))
    }
    return sorted(declared & used)


def _text(node: Node) -> str:
    return base64.b64decode(node["location"]["text"]).decode()


def _numbered(
    bundle: Bundle, modules: Mapping[str, Node], hooks: list[str]
) -> tuple[dict[str, bytes], list[Rule]]:
    """Turns `deny contains X` into `callwarden_fired_deny contains [7, X]`. Every line stays where it is."""
    files, rules = dict(bundle.files), list[Rule]()
    for name, module in modules.items():
        text = files[name].decode()
        starts = [0, *(match.end() for match in re.finditer("\n", text))]
        for hook, rule in reversed(_additions(module)):
            if hook not in hooks:
                continue
            place, head = rule["head"]["location"], _text(rule["head"])
            start = text.index(head, starts[place["row"] - 1] + max(0, place["col"] - 2))
            added = re.sub(r"\bcontains\b", f"contains [{len(rules)}, (", head, count=1)
            text = f"{text[:start]}callwarden_fired_{added})]{text[start + len(head) :]}"
            rules.append(Rule(hook, place_of(place), head))
        files[name] = text.encode()
    sets = (f"{hook} contains entry[1] if some entry in callwarden_fired_{hook}" for hook in hooks)
    files[f"{DEFAULTS}sets.rego"] = "\n".join(["package callwarden.rules", *sets]).encode()
    return files, rules
