"""Kinds of value that several parts of callwarden.yaml share."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from callwarden.workspace.yaml_file import Strict
from callwarden_policy.errors import SetupError

type Name = Annotated[str, Field(min_length=1, max_length=256)]


class Secret(Strict):
    """Where a value is kept, so that it need not stand in the workspace."""

    env: str | None = None
    file: Path | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.env is None) == (self.file is None):
            raise ValueError("give either env or file")
        return self

    def reveal(self, root: Path) -> str:
        try:
            if self.file:
                return (root / self.file).read_text("utf-8-sig").strip()
            return os.environ[self.env or ""]
        except (OSError, KeyError, UnicodeError):
            raise SetupError(f"the secret in {self.file or self.env} cannot be read") from None
