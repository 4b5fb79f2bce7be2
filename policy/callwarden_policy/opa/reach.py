"""What an answer can depend on, found from the syntax alone. It may find too much, but never too little."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from callwarden_policy.opa.bundle import DATA_FILES, Bundle
from callwarden_policy.opa.syntax import Node, Steps, comparisons, objects, resolve, static

DECISION = ("data", "callwarden", "decision")
RULES = ("data", "callwarden", "rules")
_TOOL_NAME = ("input", "tool", "name")


def overlap(first: Steps, second: Steps) -> bool:
    return first[: len(second)] == second[: len(first)]


@dataclass(frozen=True)
class Reach:
    paths: frozenset[Steps]
    """The parts of `input` and `data` that may be read, and the functions that may be called."""
    digest: str
    """Equal for two policies that give the same answer to every input, because it comes from the same rules."""

    def reads(self, path: Steps) -> bool:
        return path in self._beginnings or any(path[:length] in self.paths for length in range(1, len(path)))

    @cached_property
    def _beginnings(self) -> set[Steps]:
        return {path[:length] for path in self.paths for length in range(1, len(path) + 1)}


class _Rule:
    def __init__(self, node: Node, module: Node) -> None:
        self._node, self._module = node, module
        self.path = (*static(module["package"]["path"]), *static(node["head"]["ref"]))
        self.replaces = any("with" in each for each in objects(node))

    def paths(self, tool: str | None) -> tuple[set[Steps], bool]:
        """What it reads in a call of `tool`, and whether it can hold. It stops at a test for other tools."""
        body = self._node.get("body", []) if tool is not None and "else" not in self._node else []
        for index, expression in enumerate(body):
            for path, texts, matches in comparisons(expression, {}):
                if matches and path == _TOOL_NAME and tool not in texts:
                    return self._resolved(body[:index]), False
        head = self._node["head"]
        return self._resolved({**self._node, "head": head | {"ref": head["ref"][1:]}}), True

    def _resolved(self, tree: Any) -> set[Steps]:
        package = static(self._module["package"]["path"])
        return {each for path in _paths(tree) for each in (resolve(path, self._module), (*package, *path))}

    @cached_property
    def digest(self) -> str:
        parts = [self._node, *map(self._module.get, ("package", "imports"))]
        return hashlib.sha256(json.dumps(_without_places(parts), sort_keys=True).encode()).hexdigest()


class Dependencies:
    def __init__(self, bundle: Bundle, modules: Mapping[str, Node]) -> None:
        self._rules = [_Rule(rule, module) for module in modules.values() for rule in module.get("rules", [])]
        self._data = {
            ("data", *path.parent.parts, path.name): hashlib.sha256(content).hexdigest()
            for name, content in bundle.files.items()
            if (path := PurePosixPath(name)).name in DATA_FILES
        }
        self._known: dict[tuple[Steps, str | None], Reach] = {}

    def of(self, entry: Steps, tool: str | None = None) -> Reach:
        """Of the rule at `entry`, in a call of `tool` or of any."""
        if (entry, tool) not in self._known:
            self._known[entry, tool] = self._follow(entry, tool)
        return self._known[entry, tool]

    def _follow(self, entry: Steps, tool: str | None) -> Reach:
        paths, fresh, unseen = {entry}, {entry}, self._rules
        digests = set()
        while fresh:
            newest = Reach(frozenset(fresh), "")
            reached = {rule for rule in unseen if newest.reads(rule.path)}
            unseen, fresh = [rule for rule in unseen if rule not in reached], set()
            for rule in reached:
                if rule.replaces and tool is not None:  # `with` can put another tool's name in the input.
                    return self.of(entry)
                read, can_hold = rule.paths(tool)
                fresh |= read - paths
                if can_hold or read:
                    digests.add(rule.digest)
            paths |= fresh
        for place, digest in self._data.items():
            if any(overlap(place[:-1], path) for path in paths):
                digests.add(f"{place}{digest}")
        return Reach(frozenset(paths), hashlib.sha256("".join(sorted(digests)).encode()).hexdigest())


def _paths(tree: Any) -> Iterator[Steps]:
    if isinstance(tree, list):
        if path := _looked_up(tree):
            yield path
            yield from _paths(tree[3:])
        else:
            for member in tree:
                yield from _paths(member)
    elif isinstance(tree, dict):
        if tree.get("type") == "var":
            yield (tree["value"],)
        elif tree.get("type") == "ref" and (path := static(tree["value"])):
            yield path
            yield from _paths(tree["value"][len(path) :])
        elif tree.get("type") in ("array", "set"):  # Their members are no call, whatever they look like.
            for member in tree["value"]:
                yield from _paths(member)
        else:
            for name, member in tree.items():
                if name not in ("location", "annotations"):
                    yield from _paths(member)


def _looked_up(call: list[Any]) -> Steps | None:
    """`object.get(input.a, "b", ...)` reads only input.a.b."""
    if len(call) != 4 or not all(isinstance(term, dict) and "type" in term for term in call):
        return None
    function, target, key, _ = call
    steps = [target] if target["type"] == "var" else target["value"] if target["type"] == "ref" else []
    is_get = function["type"] == "ref" and static(function["value"]) == ("object", "get")
    if is_get and key["type"] == "string" and steps and len(static(steps)) == len(steps):
        return (*static(steps), key["value"])
    return None


def _without_places(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {
            name: member if name == "annotations" else _without_places(member)
            for name, member in tree.items()
            if name != "location"
        }
    return [_without_places(member) for member in tree] if isinstance(tree, list) else tree
