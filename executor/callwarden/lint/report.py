"""Runs every rule over a catalogue, and gives each remark its file and line."""

import functools
import re
from collections.abc import Iterator

from callwarden.lint import duplicates, schemas, wording
from callwarden.lint.finding import RULES, Finding, Remark
from callwarden.registry.catalogue import Catalogue
from callwarden.registry.folder import ToolFolder
from callwarden.registry.tool import Tool
from callwarden.workspace.layout import SETTINGS_FILE
from callwarden.workspace.yaml_file import YamlFile

MANY_TOOLS = 50
_PLACED = re.compile(r"((?:tools|models)/.+?|callwarden\.yaml):(?:(\d+):)? (.*)", re.S)
_PROBLEM_START = re.compile(r"\n(?=(?:tools|models)/.+?:\d+: )")


def findings(catalogue: Catalogue, folder: ToolFolder) -> list[Finding]:
    @functools.cache
    def parsed(name: str) -> YamlFile:
        return YamlFile(f"tools/{name}", folder.files[name].content)

    homes = {
        definition.declaration.name: (name, index)
        for name, file in sorted(catalogue.files.items())
        for index, definition in enumerate(file.definitions)
    }

    def placed(tool: Tool, remark: Remark) -> Finding:
        name, index = homes[tool.name]
        is_yaml = not name.endswith(".py")
        place = parsed(name).place(("tools", index, *remark.at)) if is_yaml else tool.definition.place
        file, _, line = place.rpartition(":")
        return Finding(file, int(line), RULES[remark.rule], remark.rule, tool.name, remark.message)

    tools = [catalogue.tools[name] for name in homes if name in catalogue.tools]
    found = [each for problem in catalogue.problems for each in _failures(problem)]
    for tool in tools:
        for rule in (wording.remarks, schemas.remarks, schemas.provider_remarks):
            found += (placed(tool, remark) for remark in rule(tool.listing) if _can_mend(tool, remark))
    found += (placed(*each) for each in duplicates.remarks(tools))
    if len(tools) > MANY_TOOLS:
        message = (
            f"The {len(tools):,} tools take about {sum(schemas.tokens(tool.listing) for tool in tools):,} tokens. "
            "Offer a model only those that a search finds, or find_tools and call_tool."
        )
        found.append(Finding(SETTINGS_FILE, 1, RULES["many_tools"], "many_tools", "", message))
    return sorted(found)


def _can_mend(tool: Tool, remark: Remark) -> bool:
    """A free-form SQL tool's parameters are not its author's."""
    return not (tool.is_free_form and remark.at[:1] == ("parameters",))


def _failures(problem: str) -> Iterator[Finding]:
    for text in _PROBLEM_START.split(problem):
        match = _PLACED.fullmatch(text)
        file, line, message = match.groups("1") if match else (SETTINGS_FILE, "1", text)
        yield Finding(file, int(line), RULES["does_not_load"], "does_not_load", "", message)
