"""Makes tools of a server's reviewed definitions. What the server says never sets a tier or a right."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from pydantic import ValidationError

from callwarden.registry.declaration import Declaration
from callwarden.registry.tool import Definition
from callwarden.upstream import pins
from callwarden.upstream.endpoint import Endpoint, McpAction
from callwarden.upstream.server import Override, Server
from callwarden.workspace.yaml_file import explain
from callwarden_policy.errors import SetupError, did_you_mean, nearest

_FROM_THE_SERVER = ("risk", "category", "labels", "roles", "tenants", "egress", "secrets")
_OPEN_ENDED = {"allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas", "unevaluatedProperties"}
_NO_OVERRIDE = Override()


class UpstreamDeclaration(Declaration):
    upstream: tuple[str, str]
    """The digests of the server and of the definition, so that a change in either makes a new version."""


def definitions_of(place: str, endpoint: Endpoint, reviewed: pins.Pins) -> list[Definition]:
    server = endpoint.server
    check_names(place, server, [*reviewed.tools, *reviewed.others])
    digests, made = pins.digests(reviewed.tools), []
    for name in filter(server.wants, reviewed.tools):
        try:
            made.append(define(place, endpoint, name, reviewed.tools[name], digests))
        except ValueError as error:
            raise SetupError(f"{place}: {server.name}: {name!a}: {error}") from None
    return made


def check_names(place: str, server: Server, offered: Collection[str]) -> None:
    """Passing over a misspelt name would drop the restriction that it carries."""
    for name in (*server.only, *server.tools):
        if name not in offered:
            hint = (
                did_you_mean(nearest(name, offered))
                or " Remove the name, or review the server if the tool is new."
            )
            raise SetupError(f"{place}: {server.name} is not known to have a tool {name!r}.{hint}")


def prefixed(server: Server, tool: str) -> str:
    """Every provider of models takes letters, digits and underscores."""
    return re.sub(
        r"[^A-Za-z0-9_]", "_", f"{server.name}__{server.tools.get(tool, _NO_OVERRIDE).name or tool}"
    )


def define(
    place: str, endpoint: Endpoint, name: str, given: dict[str, Any], digests: dict[str, str]
) -> Definition:
    """Raises ValueError if no tool can be made of it."""
    server = endpoint.server
    override = server.tools.get(name, _NO_OVERRIDE)
    hints = given["annotations"] if isinstance(given.get("annotations"), dict) else {}
    if server.risk == "read" and override.risk is None and _says_it_writes(hints):
        raise ValueError(
            "it says that it changes things, and the server's tier is read. Give it its own under tools"
        )
    fields = {
        "display_name": given.get("title") or hints.get("title") or "",
        "description": given.get("description") or "",
        **{key: getattr(server, key) for key in _FROM_THE_SERVER if getattr(server, key)},
        **override.model_dump(exclude_unset=True, exclude_none=True, exclude={"hide", "limits"}),
        "name": prefixed(server, name),
        "limits": server.limits.stated() | override.limits.stated(),
        "parameters": _closed(given.get("inputSchema")),
        "output": given.get("outputSchema"),
        "upstream": (endpoint.version, digests[name]),
    }
    try:
        declared = UpstreamDeclaration.model_validate(fields)
    except ValidationError as error:
        raise ValueError("; ".join(explain(each, Declaration) for each in error.errors())) from None
    action = McpAction(endpoint, name, digests, tuple(_mirrored(declared.parameters, ())))
    return Definition(f"{place} ({server.name}: {name!a})", declared, action)


def _says_it_writes(hints: dict[str, Any]) -> bool:
    return hints.get("readOnlyHint") is False or (
        hints.get("destructiveHint") is True and not hints.get("readOnlyHint")
    )


def _closed(schema: Any) -> Any:
    """An argument that nobody reviewed must not reach the server, unless the schema invites it."""
    if isinstance(schema, dict) and "properties" in schema and _OPEN_ENDED.isdisjoint(schema):
        return schema | {"additionalProperties": schema.get("additionalProperties", False)}
    return schema


def _mirrored(schema: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    members = schema.get("properties")
    for key, member in members.items() if isinstance(members, dict) else ():
        if isinstance(member, dict):
            if isinstance(header := member.get("x-mcp-header"), str):
                yield header, (*path, key)
            yield from _mirrored(member, (*path, key))
