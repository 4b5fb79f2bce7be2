"""The analytics tools of a workspace. Each tenant's has only the models whose sources it may read."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from callwarden.bi.action import AnalyticsAction
from callwarden.registry.declaration import Declaration
from callwarden.registry.tool import Definition, Tool
from callwarden.workspace.settings import Settings
from callwarden_analytics.semantic.model import Model
from callwarden_analytics.tooling.spec import Spec, specs
from callwarden_sandbox.limits import Limits


class _OnModels(Definition):
    @cached_property
    def version(self) -> str:
        """A changed model voids approvals and cached results."""
        assert isinstance(self.action, AnalyticsAction)
        return hashlib.sha256((super().version + self.action.digest).encode()).hexdigest()[:16]


class AnalyticsTool(Tool):
    def __init__(self, spec: Spec, models: Sequence[Model], settings: Settings) -> None:
        owners = [settings.sources[model.source].tenants for model in models]
        tenants = {"tenants": sorted({tenant for each in owners for tenant in each})} if all(owners) else {}
        super().__init__(Definition("built in", _declared(spec, **tenants), AnalyticsAction(spec)), settings)
        self._spec, self._models, self._settings = spec, models, settings
        self._owners = {tenant for each in owners for tenant in each}
        self._seen: dict[str | None, Tool] = {}

    def seen_by(self, tenant: str) -> Tool:
        key = tenant if tenant in self._owners else None
        if key not in self._seen:
            sources = self._settings.sources
            models = tuple(
                each for each in self._models if tenant in (sources[each.source].tenants or [tenant])
            )
            declared = _declared(self._spec, sources=sorted({model.source for model in models}))
            definition = _OnModels("built in", declared, AnalyticsAction(self._spec, models))
            self._seen[key] = Tool(definition, self._settings) if models else self
        return self._seen[key]


def tools_on(models: Sequence[Model], settings: Settings) -> list[Tool]:
    return [AnalyticsTool(spec, models, settings) for spec in specs()]


def _declared(spec: Spec, **more: Any) -> Declaration:
    return Declaration(
        name=spec.name,
        display_name=spec.display_name,
        description=spec.description,
        risk=spec.risk,
        category=spec.category,
        parameters=spec.parameters,
        limits=Limits.model_validate(spec.limits),
        **more,
    )
