"""The `audit` section of callwarden.yaml."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from callwarden.workspace.yaml_file import Strict


class Destination(Strict):
    folder: Path | None = None
    """Gets a new file for each checkpoint."""
    file: Path | None = None
    """Gets a line for each checkpoint."""
    tenant: Annotated[str, Field(min_length=1)] | None = None
    """Only this tenant's chains."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.folder is None) == (self.file is None):
            raise ValueError("give either folder or file")
        return self


class Audit(Strict):
    retention_days: Annotated[float, Field(gt=0, le=36_500)] | None = None
    """After so long, details are erased. Without it, they are kept."""
    checkpoint_minutes: Annotated[float, Field(gt=0, le=10_080)] = 15
    checkpoints_to: tuple[Destination, ...] = ()
