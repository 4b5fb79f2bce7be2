"""Reads a YAML file into a model, and reports each fault with its file and line."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from callwarden.workspace import yaml_quick
from callwarden_policy.errors import SetupError, did_you_mean, nearest

type Location = Sequence[str | int]


class Strict(BaseModel):
    """A misspelt key is an error, since ignoring it could drop a restriction."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class _DatesAsText(SafeConstructor):
    """JSON has no dates, so `default: 2025-01-01` in a schema means that text."""


_DatesAsText.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
_DatesAsText.add_constructor("tag:yaml.org,2002:value", SafeConstructor.construct_yaml_str)  # A bare =


def _reader() -> YAML:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _DatesAsText
    return reader


class YamlFile:
    def __init__(self, name: str, content: bytes) -> None:
        self._name = name
        self._tree: Any = None
        self._lines: yaml_quick.Lines = {}
        if not self._read_quickly(content):
            self._read_fully(content)

    def _read_quickly(self, content: bytes) -> bool:
        reader = _reader()
        resolve, construct = reader.resolver.resolve, reader.constructor.construct_object
        versioned = reader.resolver.versioned_resolver

        def plain(text: str) -> Any:
            if text[:1] not in versioned:
                return text
            return construct(ScalarNode(resolve(ScalarNode, text, (True, False)), text))

        try:
            self._data, self._lines = yaml_quick.read(content, plain)
        except (yaml_quick.Unusual, YAMLError):
            return False
        return True

    def _read_fully(self, content: bytes) -> None:
        reader = _reader()
        try:
            self._tree = reader.compose(content)
            self._data = {} if self._tree is None else reader.constructor.construct_document(self._tree)
        except MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise SetupError(f"{self._name}:{line}: {error.problem or error.context}") from None
        except (YAMLError, RecursionError) as error:
            raise SetupError(f"{self._name}:1: this is not readable as YAML in UTF-8 ({error})") from None

    def parse[T: BaseModel](self, model: type[T]) -> T:
        try:
            return model.model_validate(self._data)
        except ValidationError as error:
            faults = [f"{self.place(each['loc'])}: {explain(each, model)}" for each in error.errors()]
            raise SetupError("\n".join(faults)) from None

    def place(self, location: Location) -> str:
        node, line = self._data if self._lines else self._tree, 0
        for step in location:
            if step in self._lines.get(id(node), ()):
                node, line = node[step], self._lines[id(node)][step]
            elif isinstance(node, MappingNode):
                for key, value in node.value:
                    if key.value == step:
                        node, line = value, key.start_mark.line
                        break
            elif isinstance(node, SequenceNode) and isinstance(step, int):
                node = node.value[step]
                line = node.start_mark.line
        return f"{self._name}:{line + 1}"


def explain(error: ErrorDetails, model: type[BaseModel]) -> str:
    path = ".".join(step for step in error["loc"] if isinstance(step, str) and "[" not in step)
    if error["type"] == "extra_forbidden":
        return f"{path} is not a known key.{did_you_mean(nearest(str(error['loc'][-1]), _keys(model)))}"
    message = "this is required" if error["type"] == "missing" else error["msg"].removeprefix("Value error, ")
    return f"{path}: {message}" if path else message


def _keys(model: type[BaseModel]) -> set[str]:
    schema: dict[str, Any] = model.model_json_schema()
    return {key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", {})}
