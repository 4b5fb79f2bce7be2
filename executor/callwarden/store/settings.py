"""The `state` part of callwarden.yaml."""

from typing import Annotated

from pydantic import Field

from callwarden.workspace.values import Secret
from callwarden.workspace.yaml_file import Strict


class State(Strict):
    postgres: Secret
    key: Secret | None = None
    """The same on every node. Without it, secret.key in the state folder."""
    lease_seconds: Annotated[float, Field(ge=2, le=300)] = 10
    """How long a node may be silent before the others take over its work."""
