"""Finds rules that compile but can never take effect, since a deny that never fires is an open door."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from ruamel.yaml import YAML

from callwarden_policy.errors import did_you_mean, nearest
from callwarden_policy.opa.bundle import DATA_FILES, Bundle, is_test
from callwarden_policy.opa.syntax import Node, Steps, comparisons, objects, resolve, static, terms

HOOKS = (
    "hide",
    "deny",
    "require_approval",
    "risk",
    "approvers",
    "limits",
    "row_filters",
    "masks",
    "budgets",
    "charges",
    "egress_only",
    "read_egress",
    "deny_approver",
)
_RULES = ("data", "callwarden", "rules")


def find(bundle: Bundle, modules: Mapping[str, Node], schema: Node) -> list[str]:
    """`modules` holds the syntax tree of each Rego file, as `opa parse` gives it."""
    known = _documents(bundle, modules)
    own = {name: modules[name] for name in bundle.workspace_modules if not is_test(name)}
    used = {
        path for module in own.values() for rule in module.get("rules", []) for path in _uses(rule, module)
    }
    return [
        f"rego/{name}:{node['location']['row']}: {fault}"
        for name, module in own.items()
        for node, fault in (*_unused(module, used), *_undefined(module, known), *_impossible(module, schema))
    ]


def _unused(module: Node, used: set[Steps]) -> Iterator[tuple[Node, str]]:
    package = static(module["package"]["path"])
    if package[:2] == _RULES[:2] and package != _RULES:
        yield module["package"], "this package is not read. Write: package callwarden.rules"
        return
    for rule in module.get("rules", []):
        name = _name(rule)
        if package == _RULES and name in HOOKS:
            if "key" not in rule["head"] or "value" in rule["head"]:
                yield rule, f"{name} is a set. Write: {name} contains ... if ..."
        elif not name.startswith("test_") and not any(_overlap(path, (*package, name)) for path in used):
            if name in HOOKS:
                yield rule, f"{name} has no effect in this package. Write: package callwarden.rules"
            elif package == _RULES or "value" not in rule["head"] or nearest(name, (*HOOKS, "allow"), 0.75):
                hint = did_you_mean(nearest(name, HOOKS)) or f" The rules that are read: {', '.join(HOOKS)}."
                yield rule, f"nothing reads the rule {name}, so it has no effect.{hint}"


def _undefined(module: Node, known: Node) -> Iterator[tuple[Node, str]]:
    for term in terms(module.get("rules", []), "ref"):
        path, level = resolve(static(term["value"]), module), known
        for depth, step in enumerate(path if path[:1] == ("data",) else ()):
            if not isinstance(level, Mapping):
                break
            if step not in level:
                hint = (
                    did_you_mean(nearest(step, map(str, level)))
                    or " Data files are named data.json or data.yaml."
                )
                yield term["value"][0], f"{'.'.join(path[: depth + 1])} is not defined.{hint}"
                break
            level = level[step]


def _impossible(module: Node, schema: Node) -> Iterator[tuple[Node, str]]:
    """Comparisons of a field that has fixed values, such as the risk tier, with some other text."""
    for expression in objects(module.get("rules", [])):
        for path, texts, _ in comparisons(expression, module):
            field = schema if path[:1] == ("input",) else {}
            for step in path[1:]:
                field = field.get("properties", {}).get(step, {})
            for text in sorted(set(texts) - set(field.get("enum", texts))):
                yield expression, f"{'.'.join(path)} is one of {field['enum']}, never {text!r}"


def _documents(bundle: Bundle, modules: Mapping[str, Node]) -> dict[str, Any]:
    """Everything under `data`, as nested dictionaries that end at rules and values."""
    root: dict[str, Any] = {}

    def at(path: Steps) -> dict[str, Any]:
        level = root
        for step in path:
            level = level.setdefault(step, {})
        return level

    at(("data", "callwarden_bundle"))["revision"] = True
    for name, content in bundle.files.items():
        if PurePosixPath(name).name in DATA_FILES:
            *parents, last = ("data", *PurePosixPath(name).parent.parts)
            value = YAML(typ="safe").load(content)
            if isinstance(value, dict):
                at((*parents, last)).update({str(key): each for key, each in value.items()})
            else:
                at(tuple(parents))[last] = value
    for module in modules.values():
        at(static(module["package"]["path"])).update({_name(rule): True for rule in module.get("rules", [])})
    return root


def _uses(rule: Node, module: Node) -> Iterator[Steps]:
    package = static(module["package"]["path"])
    parts = [{**rule, "head": None}, {**rule["head"], "ref": None}]
    refs = list(terms(parts, "ref"))
    starts = {id(term["value"][0]) for term in refs}
    paths = [static(term["value"]) for term in refs]
    paths += [(term["value"],) for term in terms(parts, "var") if id(term) not in starts]
    for path in filter(None, paths):
        yield resolve(path, module)
        yield (*package, path[0])


def _overlap(first: Steps, second: Steps) -> bool:
    return first[: len(second)] == second[: len(first)]


def _name(rule: Node) -> str:
    return str(rule["head"]["ref"][0]["value"])
