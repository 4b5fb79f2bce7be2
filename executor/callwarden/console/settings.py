"""The `console` section of callwarden.yaml."""

from typing import Annotated

from pydantic import Field

from callwarden.workspace.values import Name, Secret
from callwarden.workspace.yaml_file import Strict


class SignIn(Strict):
    issuer: str
    """One of those under `oidc`, which says how its claims are read."""
    client_id: Name
    client_secret: Secret | None = None
    label: Name | None = None
    scopes: tuple[Name, ...] = ()


class Console(Strict):
    enabled: bool = True
    sign_in: tuple[SignIn, ...] = ()
    sign_in_by_key: bool = True
    session_hours: Annotated[float, Field(gt=0, le=720)] = 8
    show_shared_rules: bool = False
    """Files in rego/ may name any tenant, so without this only operators read them."""
