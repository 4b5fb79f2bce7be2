"""What a tool says about how far it has come."""

from typing import Annotated

from pydantic import BaseModel, Field

MAX_MESSAGE = 500
type _Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Progress(BaseModel):
    done: _Amount
    total: _Amount | None = None
    message: Annotated[str, Field(max_length=MAX_MESSAGE)] = ""

    def __str__(self) -> str:
        total = "" if self.total is None else f"/{self.total:.15g}"
        return f"{self.done:.15g}{total} {self.message}".strip()
