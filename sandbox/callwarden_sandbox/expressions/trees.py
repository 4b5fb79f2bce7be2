"""The parse tree of a CEL expression. The library gives it only as protobuf, and has no classes for it."""

from collections.abc import Iterator
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory

type Node = Any

# The fields of cel.expr.ParsedExpr that are read here. The others pass through as unknown fields.
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Parsed": {"expr": (2, "Expr")},
    "Expr": {
        "ident": (4, "Ident"),
        "select": (5, "Select"),
        "call": (6, "Call"),
        "list": (7, "List"),
        "struct": (8, "Struct"),
        "loop": (9, "Loop"),
    },
    "Ident": {"name": (1, "")},
    "Select": {"operand": (1, "Expr"), "field": (2, "")},
    "Call": {"target": (1, "Expr"), "function": (2, ""), "args": (3, "Expr*")},
    "List": {"elements": (1, "Expr*")},
    "Struct": {"entries": (2, "Entry*")},
    "Entry": {"key": (3, "Expr"), "value": (4, "Expr")},
    "Loop": {
        "variable": (1, ""),
        "range": (2, "Expr"),
        "accumulator": (3, ""),
        "start": (4, "Expr"),
        "condition": (5, "Expr"),
        "step": (6, "Expr"),
        "result": (7, "Expr"),
    },
}


def _parsed_class() -> Any:
    file, field = descriptor_pb2.FileDescriptorProto(name="tree.proto"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for member, (number, kind) in fields.items():
            message.field.add(
                name=member,
                number=number,
                label=field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL,
                type=field.TYPE_MESSAGE if kind else field.TYPE_STRING,
                type_name=kind.rstrip("*") or None,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Parsed"))


_PARSED = _parsed_class()


class Tree:
    def __init__(self, serialized: bytes) -> None:
        self._envelope = any_pb2.Any.FromString(serialized)
        self._parsed = _PARSED.FromString(self._envelope.value)

    def free_names(self) -> set[tuple[str, str]]:
        """Each name that no macro binds, with the field that is taken from it, if one is."""
        return set(_free(self._parsed.expr, frozenset()))

    def renamed(self, old: str, new: str) -> bytes:
        """Serialized, with one function in place of another."""
        waiting = [self._parsed.expr]
        while waiting:
            node = waiting.pop()
            if node.DESCRIPTOR.name == "Call" and node.function == old:
                node.function = new
            waiting += _children(node)
        self._envelope.value = self._parsed.SerializeToString()
        return self._envelope.SerializeToString()


def _children(node: Node) -> Iterator[Node]:
    for field, value in node.ListFields():
        if field.message_type:
            yield from value if field.is_repeated else [value]


def _free(node: Node, bound: frozenset[str]) -> Iterator[tuple[str, str]]:
    kind = node.DESCRIPTOR.name
    if kind == "Ident" or (kind == "Select" and node.operand.HasField("ident")):
        name, field = (node.name, "") if kind == "Ident" else (node.operand.ident.name, node.field)
        if name not in bound:
            yield name, field
    elif kind == "Loop":
        for outside in (node.range, node.start):
            yield from _free(outside, bound)
        for inside in (node.condition, node.step, node.result):
            yield from _free(inside, bound | {node.variable, node.accumulator})
    else:
        for child in _children(node):
            yield from _free(child, bound)
