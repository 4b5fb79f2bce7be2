"""Reads an OpenAPI document, and follows the references within it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from pydantic import RootModel

from callwarden.workspace.yaml_file import YamlFile
from callwarden_policy.errors import SetupError

type Node = dict[str, Any]

MAX_BYTES = 128 << 20
_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
_MAX_HOPS = 20
_LEAST_WORK, _WORK_PER_BYTE = 20_000_000, 60
_WORK_PER_STEP = 100


class Unsupported(Exception):
    """Why an operation is skipped."""


class Operation(NamedTuple):
    method: str
    path: str
    node: Node
    item: Node
    """What the operations of one path share."""

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def id(self) -> str:
        return member(self.node, "operationId", str)

    @property
    def tags(self) -> list[str]:
        return [tag for tag in member(self.node, "tags", list) if isinstance(tag, str)]


def member[T](node: Any, key: str, kind: type[T]) -> T:
    """Published documents are full of slips, so a member of the wrong kind counts as an empty one."""
    value = node.get(key) if isinstance(node, dict) else None
    return value if isinstance(value, kind) else kind()


def shortened(text: str, most: int) -> str:
    """The first paragraph on one line, without markup, cut at a sentence where it can be."""
    paragraph = re.split(r"\n\s*\n|</p>", text[: most * 8].strip(), maxsplit=1)[0]
    paragraph = re.sub(r"</?(?:p|a|b|i|br|code|em|strong|ul|li|note)\b[^<>]*>", " ", paragraph)
    line = " ".join(re.sub(r"\[([^][]*)\]\([^()]*\)", r"\1", paragraph).split())
    if len(line) <= most:
        return line
    end = line.rfind(". ", most // 3, most)
    return (
        line[: end + 1]
        if end > 0
        else line[: most - 1].rpartition(" ")[0] + "…"
        if " " in line[:most]
        else line[:most]
    )


class Document:
    def __init__(self, name: str, content: bytes) -> None:
        self.name, self._work = name, _LEAST_WORK + _WORK_PER_BYTE * len(content)
        try:
            # YAML has values and keys that JSON lacks, and JSON can spell half a character.
            text = json.dumps(self._parsed(content), ensure_ascii=False, default=str, skipkeys=True)
            self.root: Node = json.loads(text.encode(errors="replace"), parse_constant=str)
        except RecursionError:
            raise SetupError(f"{name} is nested too deeply, or an alias in it holds itself.") from None
        if isinstance(self.root, dict) and "swagger" in self.root:
            raise SetupError(
                f"{name} is a Swagger 2 document. Convert it to OpenAPI 3 first, for example with swagger2openapi."
            )
        version = str(self.root.get("openapi", "")) if isinstance(self.root, dict) else ""
        if not re.match(r"3\.[01]\b", version):
            said = f"is OpenAPI {version[:20]!r}" if version else "has no `openapi` version at its top"
            raise SetupError(f"{name} {said}. Give an OpenAPI 3.0 or 3.1 document.")
        self.is_3_0 = version.startswith("3.0")
        self.unread: list[tuple[str, str]] = []
        """The paths whose operations cannot even be listed, and why."""
        self.operations = list(self._operations())

    @classmethod
    def read(cls, path: Path) -> "Document":
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise SetupError(f"{path} is larger than {MAX_BYTES >> 20} MB.")
        return cls(str(path), content)

    def spend(self, characters: int = _WORK_PER_STEP) -> None:
        """References and aliases let a small document stand for an enormous one."""
        self._work -= characters
        if self._work < 0:
            raise SetupError(
                f"{self.name} expands to far more than its size, through references or aliases. "
                "If it is a real API's, select fewer operations."
            )

    def target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#"):
            raise Unsupported(
                f"it refers to {reference!s:.100}, outside the document. Bundle the document first"
            )
        self.spend(_WORK_PER_STEP + len(reference))
        node: Any = self.root
        try:
            for step in unquote(reference).removeprefix("#/").split("/"):
                step = step.replace("~1", "/").replace("~0", "~")
                node = node[int(step) if isinstance(node, list) else step]
        except (LookupError, TypeError, ValueError):
            raise Unsupported(f"it refers to {reference:.100}, which is not in the document") from None
        return node

    def resolved(self, node: Any) -> Node:
        for _ in range(_MAX_HOPS):
            self.spend()
            if not isinstance(node, dict) or "$ref" not in node:
                return node if isinstance(node, dict) else {}
            node = self.target(node["$ref"])
        raise Unsupported("its references lead in a circle")

    def _operations(self) -> Iterator[Operation]:
        for path, given in member(self.root, "paths", dict).items():
            try:
                item = {} if path.startswith("x-") else self.resolved(given)
            except Unsupported as why:
                self.unread.append((path, str(why)))
                continue
            for method in _METHODS:
                if isinstance(item.get(method), dict):
                    yield Operation(method.upper(), path, item[method], item)

    def _parsed(self, content: bytes) -> Any:
        try:
            return json.loads(content)
        except ValueError as error:
            if self.name.lower().endswith(".json"):
                raise SetupError(
                    f"{self.name}:{getattr(error, 'lineno', 1)}: this is not JSON ({error})"
                ) from None
        value = YamlFile(self.name, content).parse(RootModel[Any]).root
        self.spend(_expanded_size(value, {}) * _WORK_PER_BYTE // 10)
        return value


def _expanded_size(value: Any, known: dict[int, int]) -> int:
    if not isinstance(value, dict | list | tuple | set):
        return 4 + (len(value) if isinstance(value, str | bytes) else 0)
    if id(value) not in known:
        members = [*value, *value.values()] if isinstance(value, dict) else value
        known[id(value)] = 4 + sum(_expanded_size(each, known) for each in members)
    return known[id(value)]
