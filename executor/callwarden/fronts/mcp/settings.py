"""The `mcp` section of callwarden.yaml."""

from typing import Annotated

from pydantic import Field

from callwarden.workspace.yaml_file import Strict

_SITE = r"^https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?$"


class Mcp(Strict):
    origins: tuple[Annotated[str, Field(pattern=_SITE)], ...] = ()
    """Other sites whose pages may call it."""
    authorization_servers: tuple[str, ...] | None = None
    """The issuers that clients are sent to for a token; without it, all of `oidc`."""
    task_tools: tuple[str, ...] = ()
    """Tools that run as tasks for clients that can take one, with * for any text."""
    max_output_bytes: Annotated[int, Field(ge=1000, le=3_000_000)] = 100_000
    """An output goes straight to a model, so this is lower than over gRPC."""
