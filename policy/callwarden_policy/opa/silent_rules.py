"""Finds rules that compile but can never take effect, since a deny that never fires is an open door."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from ruamel.yaml import YAML

from callwarden_policy.errors import did_you_mean, nearest
from callwarden_policy.opa.bundle import DATA_FILES, Bundle, is_test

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
    "deny_approver",
)
_RULES = ("data", "callwarden", "rules")
type _Path = tuple[str, ...]
type _Node = Mapping[str, Any]


def find(bundle: Bundle, modules: Mapping[str, _Node], schema: _Node) -> list[str]:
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


def _unused(module: _Node, used: set[_Path]) -> Iterator[tuple[_Node, str]]:
    package = _static(module["package"]["path"])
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


def _undefined(module: _Node, known: _Node) -> Iterator[tuple[_Node, str]]:
    for term in _terms(module.get("rules", []), "ref"):
        path, level = _resolve(_static(term["value"]), module), known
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


def _impossible(module: _Node, schema: _Node) -> Iterator[tuple[_Node, str]]:
    """Comparisons of a field that has fixed values, such as the risk tier, with some other text."""
    for expression in _objects(module.get("rules", [])):
        terms = expression.get("terms")
        if not isinstance(terms, list) or len(terms) != 3 or terms[0]["type"] != "ref":
            continue
        if _static(terms[0]["value"]) not in (("equal",), ("eq",), ("neq",), ("internal", "member_2")):
            continue
        for side, other in (terms[1:], terms[:0:-1]):
            path = _resolve(_static(side["value"]), module) if side["type"] == "ref" else ()
            field = schema if path[:1] == ("input",) else {}
            for step in path[1:]:
                field = field.get("properties", {}).get(step, {})
            members = other["value"] if other["type"] in ("set", "array") else [other]
            for member in members if "enum" in field else ():
                if member["type"] == "string" and member["value"] not in field["enum"]:
                    yield expression, f"{'.'.join(path)} is one of {field['enum']}, never {member['value']!r}"


def _documents(bundle: Bundle, modules: Mapping[str, _Node]) -> dict[str, Any]:
    """Everything under `data`, as nested dictionaries that end at rules and values."""
    root: dict[str, Any] = {}

    def at(path: _Path) -> dict[str, Any]:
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
        at(_static(module["package"]["path"])).update({_name(rule): True for rule in module.get("rules", [])})
    return root


def _uses(rule: _Node, module: _Node) -> Iterator[_Path]:
    package = _static(module["package"]["path"])
    parts = [{**rule, "head": None}, {**rule["head"], "ref": None}]
    refs = list(_terms(parts, "ref"))
    starts = {id(term["value"][0]) for term in refs}
    paths = [_static(term["value"]) for term in refs]
    paths += [(term["value"],) for term in _terms(parts, "var") if id(term) not in starts]
    for path in filter(None, paths):
        yield _resolve(path, module)
        yield (*package, path[0])


def _resolve(path: _Path, module: _Node) -> _Path:
    for imported in module.get("imports", []):
        target = _static(imported["path"]["value"])
        if path and path[0] == imported.get("alias", target[-1]):
            return (*target, *path[1:])
    return path


def _overlap(first: _Path, second: _Path) -> bool:
    return first[: len(second)] == second[: len(first)]


def _name(rule: _Node) -> str:
    return str(rule["head"]["ref"][0]["value"])


def _static(parts: list[_Node]) -> _Path:
    """The leading steps of a reference that are known without evaluating it."""
    path: list[str] = []
    for part in parts:
        if part["type"] != ("string" if path else "var"):
            break
        path.append(part["value"])
    return tuple(path)


def _terms(tree: Any, kind: str) -> Iterator[_Node]:
    return (node for node in _objects(tree) if node.get("type") == kind)


def _objects(tree: Any) -> Iterator[_Node]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for member in tree:
            yield from _objects(member)
