"""Records how the tools and settings differ from those last recorded, across restarts and processes."""

from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import bindparam, select
from sqlalchemy.dialects.sqlite import insert

from callwarden.audit.journal import Journal
from callwarden.audit.record import SERVICE_TENANT, Record
from callwarden.registry.catalogue import Catalogue
from callwarden.registry.tool import Tool
from callwarden.store.tables import recorded

_READ = select(recorded.c.state).where(recorded.c.name == bindparam("name"))
_INSERT = insert(recorded).values(name=bindparam("name"), state=bindparam("state"))
_WRITE = _INSERT.on_conflict_do_update(index_elements=["name"], set_={"state": _INSERT.excluded.state})


def record_changes(journal: Journal, catalogue: Catalogue) -> None:
    # The service's chain has every tool. A tenant's has those that are granted to it by name.
    tools: dict[str, dict[str, str]] = {SERVICE_TENANT: {}}
    for tool in catalogue.tools.values():
        for tenant in (SERVICE_TENANT, *_named_tenants(tool)):
            tools.setdefault(tenant, {})[tool.name] = tool.seen_by(tenant).version
    earlier = _exchange(journal, "tools", tools)
    for tenant in sorted(earlier.keys() | tools.keys()):
        if difference := _difference(earlier.get(tenant, {}), tools.get(tenant, {})):
            journal.append(Record(tenant, "tools_changed", difference, {}))

    # A setting can hold a password, so only a keyed digest of each is kept.
    settings = {
        name: journal.sealer.digest("setting", SERVICE_TENANT, to_json(value))[:16]
        for name, value in catalogue.settings.model_dump(mode="json", exclude_unset=True).items()
    }
    if difference := _difference(_exchange(journal, "settings", settings), settings):
        journal.append(Record(SERVICE_TENANT, "settings_changed", difference, {}))


def _named_tenants(tool: Tool) -> set[str]:
    lists = [each for each in (tool.declaration.tenants, *(s.tenants for s in tool.sources.values())) if each]
    return set.intersection(*map(set, lists)) - {SERVICE_TENANT} if lists else set()


def _exchange(journal: Journal, name: str, state: dict[str, Any]) -> dict[str, Any]:
    row = journal.connection.one(_READ, name=name)
    if (earlier := from_json(row["state"]) if row else {}) != state:
        journal.execute(_WRITE, name=name, state=to_json(state).decode())
    return earlier


def _difference(earlier: dict[str, str], later: dict[str, str]) -> dict[str, dict[str, str]]:
    parts = {
        "added": {name: each for name, each in later.items() if name not in earlier},
        "changed": {name: each for name, each in later.items() if earlier.get(name, each) != each},
        "removed": {name: each for name, each in earlier.items() if name not in later},
    }
    return {name: part for name, part in parts.items() if part}
