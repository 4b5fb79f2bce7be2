"""Reads the syntax trees that `opa parse` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

type Steps = tuple[str, ...]
type Node = Mapping[str, Any]

_COMPARISONS = {("equal",): True, ("eq",): True, ("internal", "member_2"): True, ("neq",): False}


def static(parts: list[Node]) -> Steps:
    """The leading steps of a reference that are known without evaluating it."""
    path: list[str] = []
    for part in parts:
        if part["type"] != ("string" if path else "var"):
            break
        path.append(part["value"])
    return tuple(path)


def resolve(path: Steps, module: Node) -> Steps:
    for imported in module.get("imports", []):
        target = static(imported["path"]["value"])
        if path and path[0] == imported.get("alias", target[-1]):
            return (*target, *path[1:])
    return path


def comparisons(expression: Node, module: Node) -> Iterator[tuple[Steps, list[str], bool]]:
    """If it compares a reference with texts: the reference, the texts, and whether it holds for a match."""
    parts = expression.get("terms")
    if not isinstance(parts, list) or len(parts) != 3 or parts[0]["type"] != "ref":
        return
    if (matches := _COMPARISONS.get(static(parts[0]["value"]))) is None:
        return
    for side, other in (parts[1:], parts[:0:-1]):
        members = other["value"] if other["type"] in ("set", "array") else [other]
        if side["type"] == "ref" and members and all(member["type"] == "string" for member in members):
            texts = [member["value"] for member in members]
            yield resolve(static(side["value"]), module), texts, matches != bool(expression.get("negated"))


def terms(tree: Any, kind: str) -> Iterator[Node]:
    return (node for node in objects(tree) if node.get("type") == kind)


def objects(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for member in tree:
            yield from objects(member)
