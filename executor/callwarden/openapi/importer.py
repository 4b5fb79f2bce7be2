"""Selects a document's operations, and makes a declaration of each that the service will load."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import ValidationError

from callwarden.openapi import access, yaml_text
from callwarden.openapi.arguments import Arguments
from callwarden.openapi.bundling import bundled
from callwarden.openapi.document import Document, Node, Operation, Unsupported, member, shortened
from callwarden.openapi.names import names_of, risk_of, snake
from callwarden.openapi.requests import request_of
from callwarden.openapi.schemas import Schemas
from callwarden.registry.declaration import ToolsFile
from callwarden.validation.parameters import Parameters
from callwarden.workspace.yaml_file import YamlFile
from callwarden_policy.errors import SetupError, did_you_mean, nearest

_SUMMARY, _DESCRIPTION = 200, 500
_COST_OF_LOADING = 4


@dataclass(frozen=True)
class Options:
    tags: Sequence[str] = ()
    paths: Sequence[str] = ()
    operations: Sequence[str] = ()
    methods: Sequence[str] = ()
    deprecated: bool = False
    base_url: str | None = None
    private: bool = False
    prefix: str = ""
    scheme: str | None = None
    secrets: Sequence[str] = ()
    omitted: Sequence[str] = ()
    risks: Mapping[str, str] = field(default_factory=dict)


class Imported(NamedTuple):
    operation: Operation
    declaration: Node
    text: str
    """An item for a file's list of tools."""


class Importer:
    def __init__(self, document: Document, options: Options) -> None:
        self._document, self._options, self._schemas = document, options, Schemas(document)
        title = member(member(document.root, "info", dict), "title", str)
        self.api = snake(options.prefix) or snake(title)[:40].strip("_") or "api"
        self.tools: list[Imported] = []
        self.skipped = list(document.unread)
        self.secrets: dict[str, Node] = {}
        """What callwarden.yaml needs, by name."""

    def run(self) -> None:
        options, operations = self._options, self._document.operations
        prefix = options.prefix + "_" * options.prefix[-1:].isalnum()
        for operation, name in self._selected(
            list(zip(operations, names_of(operations, prefix), strict=True))
        ):
            try:
                self._add(operation, name)
            except Unsupported as why:
                self.skipped.append((str(operation), str(why)))
            except RecursionError:
                self.skipped.append((str(operation), "its schemas are nested too deeply"))

    def _selected(self, named: list[tuple[Operation, str]]) -> list[tuple[Operation, str]]:
        """An operation must meet each kind of filter that is given. A filter that meets none is a mistake."""
        options, chosen = self._options, set(range(len(named)))
        for flag, patterns, texts in (
            ("--tag", options.tags, [each.tags for each, _ in named]),
            ("--path", options.paths, [[each.path] for each, _ in named]),
            ("--operation", options.operations, [[each.id, name] for each, name in named]),
            ("--method", options.methods, [[each.method] for each, _ in named]),
        ):
            met = set()
            for pattern in patterns:
                glob = pattern.lower().replace("[", "[[]")
                found = [n for n, own in enumerate(texts) if fnmatch.filter(map(str.lower, own), glob)]
                if not found:
                    hint = did_you_mean(nearest(pattern, {text[:200] for own in texts for text in own}))
                    raise SetupError(f"No operation matches {flag} {pattern}.{hint}")
                met.update(found)
            chosen &= met if patterns else chosen
        schemes = member(member(self._document.root, "components", dict), "securitySchemes", dict)
        if options.scheme and options.scheme not in schemes:
            raise SetupError(
                f"The document's security schemes are {list(schemes)!s:.500}, not {options.scheme!r}."
            )
        return [named[index] for index in sorted(chosen)]

    def _add(self, operation: Operation, name: str) -> None:
        document, options = self._document, self._options
        if operation.method in ("OPTIONS", "TRACE"):
            raise Unsupported(f"{operation.method} is of no use to a model")
        if operation.node.get("deprecated") is True and not options.deprecated:
            raise Unsupported("it is deprecated. See --deprecated")
        base = options.base_url or access.base_of(document, operation)
        try:
            schemes = access.schemes_of(document, operation, options.scheme)
        except Unsupported:
            if not options.secrets:
                raise
            schemes = []
        arguments = Arguments(self._schemas, options.omitted)
        http = request_of(operation, base, arguments, {scheme.fills for scheme in schemes})
        secrets = {} if options.secrets else {access.secret_name(self.api, each): each for each in schemes}
        by_method = options.risks.get(operation.method)
        declaration = {
            "name": name,
            "description": _description(operation),
            "risk": by_method or risk_of(operation),
            "secrets": list(options.secrets or secrets),
            "http": http | ({"private": True} if options.private else {}),
            "parameters": bundled(self._schemas, arguments.schema) if arguments.properties else None,
        }
        declaration = {key: value for key, value in declaration.items() if value}
        text = yaml_text.written([declaration], 2)
        document.spend(len(text) * _COST_OF_LOADING)
        host = _host_of_loaded(text)
        if any(
            self.secrets.get(key, {}).get("placement", each.placement) != each.placement
            for key, each in secrets.items()
        ):
            raise Unsupported("two security schemes have nearly the same name. See --secret")
        self.tools.append(Imported(operation, declaration, text))
        for key, scheme in secrets.items():
            self.secrets.setdefault(key, {"placement": scheme.placement, "hosts": set()})["hosts"].add(host)


def _description(operation: Operation) -> str:
    summary = shortened(member(operation.node, "summary", str), _SUMMARY).rstrip(".")
    more = shortened(member(operation.node, "description", str), _DESCRIPTION)
    if not summary or more.lower().startswith(summary.lower()):
        return more or shortened(str(operation), _SUMMARY)
    return f"{summary}. {more}".strip()


def _host_of_loaded(text: str) -> str:
    """Reads the text as the service will."""
    try:
        [declared] = YamlFile("", f"tools:\n{text}".encode()).parse(ToolsFile).tools
        assert declared.http
        Parameters(declared.parameters, {}, ())
        declared.http.check_against(declared.parameters, ())
    except (SetupError, ValidationError, ValueError) as error:
        raise Unsupported(f"its tool would not load ({str(error).lstrip(':0123456789 '):.200})") from None
    return str(declared.http.grants[0])
