"""The `alerts` part of callwarden.yaml."""

from typing import Annotated

from pydantic import Field, PositiveInt

from callwarden.workspace.values import Name
from callwarden.workspace.yaml_file import Strict


class AlertSettings(Strict):
    roles: Annotated[tuple[Name, ...], Field(min_length=1)] = ("admin",)
    per_caller: PositiveInt = 50
    per_tenant: PositiveInt = 500
    shortest_seconds: Annotated[int, Field(ge=1, le=31 * 86_400)] = 900
    token_days: Annotated[float, Field(ge=0, le=366)] = 0
    """How long an alert may run on a token's claims, which cannot be looked up again."""
