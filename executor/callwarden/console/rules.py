"""Which files of the active policy a person may read."""

import asyncio
from dataclasses import dataclass

from callwarden.console.visit import Visit
from callwarden.workbench import api
from callwarden_policy.errors import SetupError
from callwarden_policy.opa.bundle import DEFAULTS, is_test


@dataclass
class Rules:
    revision: str
    files: dict[str, str]
    withheld: bool = False
    """Shared files that apply to the tenant are left out."""
    problem: str = ""

    @property
    def editable(self) -> dict[str, str]:
        return {
            name: text
            for name, text in self.files.items()
            if not (name.startswith(DEFAULTS) or is_test(name))
        }


async def active_rules(visit: Visit) -> Rules:
    revision, tenant = visit.core.policy.revision, visit.tenant
    if visit.parts.started_with.opa:
        return Rules(revision, {}, problem="An outside OPA decides, so its rules are not kept here.")
    try:
        files = await asyncio.to_thread(api.policy_files, visit.core.workspace.state, revision, tenant=tenant)
    except SetupError:
        return Rules(
            revision, {}, problem="No policy is loaded, or its copy cannot be read. Tell the operator."
        )
    if tenant is None or visit.settings.console.show_shared_rules:
        return Rules(revision, files)
    own = {
        name: text
        for name, text in files.items()
        if name.startswith(DEFAULTS) or name.split("/")[:3] == ["rego", "tenants", tenant]
    }
    return Rules(revision, own, withheld=len(own) < len(files))
