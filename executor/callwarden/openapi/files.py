"""Puts imported tools in a workspace, without losing anything that is there."""

import collections
import contextlib
import re
from pathlib import Path
from typing import Any

from pydantic import RootModel

from callwarden.openapi import yaml_text
from callwarden.openapi.document import Node, member
from callwarden.openapi.importer import Imported
from callwarden.openapi.names import snake
from callwarden.registry import folder
from callwarden.workspace.yaml_file import YamlFile
from callwarden_policy.errors import SetupError

_HEAD = """\
# Written by `callwarden import openapi`. Review each tool's risk, url and descriptions:
# models will read the descriptions, which came from the document.
tools:
"""


def texts_of(tools: list[Imported], stem: str, *, split: bool) -> dict[str, str]:
    """By file name."""
    groups = collections.defaultdict(list)
    for tool in tools:
        tag = snake("".join(tool.operation.tags[:1]))[:60] if split else ""
        groups[f"{stem}_{tag}.yaml" if tag else f"{stem}.yaml"].append(tool.text)
    return {name: _HEAD + "\n".join(texts) for name, texts in groups.items()}


def write(into: Path, texts: dict[str, str], names: set[str], *, force: bool) -> None:
    """Writes all the files or none."""
    contents = {into / name: text.encode() for name, text in texts.items()}
    changed = {path: new for path, new in contents.items() if not path.exists() or path.read_bytes() != new}
    if not force and (present := [f"tools/{path.name}" for path in changed if path.exists()]):
        raise SetupError(
            f"Nothing was written, since this would change {', '.join(present)}. "
            "Choose another name with --output, or replace what is there with --force."
        )
    others = [path for path in folder.files_under(into) if path.is_file() and path not in contents]
    total = sum(path.stat().st_size for path in others) + sum(map(len, contents.values()))
    if total > folder.MAX_BYTES or len(others) + len(contents) > folder.MAX_FILES:
        raise SetupError(
            f"Nothing was written, since tools/ would pass {folder.MAX_BYTES >> 20} MB or {folder.MAX_FILES} files. "
            "Select fewer operations."
        )
    for path in others:
        if path.parent == into and (taken := sorted(names & _names_in(path))):
            raise SetupError(
                f"Nothing was written, since tools/{path.name} already has {', '.join(taken[:5])}. "
                "Give a --prefix, or select other operations."
            )
    into.mkdir(exist_ok=True)
    drafts = {path: path.with_name(f".{path.name}.draft") for path in changed}  # A service passes over these.
    try:
        for path, draft in drafts.items():
            draft.write_bytes(changed[path])
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def secret_lines(secrets: dict[str, Node]) -> str:
    entries = {
        name: {
            "env": name.upper(),
            "hosts": sorted(each["hosts"]),
            **each["placement"],
            "tenants": ["YOUR_TENANT"],
        }
        for name, each in secrets.items()
    }
    return "secrets:\n" + yaml_text.written(entries, 2)


def _names_in(path: Path) -> set[str]:
    if path.suffix == ".py":  # Its code is never run here, so a name given as an argument is not seen.
        decorated = re.findall(
            r"^@tool\b.*?^(?:async )?def (\w+)", path.read_text(errors="replace"), re.M | re.S
        )
        return set(decorated)
    if path.suffix in (".yaml", ".yml"):
        with contextlib.suppress(SetupError):
            parsed = YamlFile(path.name, path.read_bytes()).parse(RootModel[Any]).root
            return {member(tool, "name", str) for tool in member(parsed, "tools", list)}
    return set()
