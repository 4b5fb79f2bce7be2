"""An evaluation set: one JSON object a line."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AliasChoices, Field, ValidationError, model_validator

from callwarden.client.results import Status
from callwarden.validation.parsing import parse
from callwarden.workspace.yaml_file import Strict, explain
from callwarden_policy.errors import Invalid


class Expected(Strict):
    tool: str
    arguments: dict[str, Any] | None = None
    ignore: tuple[str, ...] = ()
    """Arguments that may have any value, or none."""
    status: Status | None = None
    output: Any = None
    rows: list[list[Any]] | None = None
    """Of a table, in any order."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"tool": given} if isinstance(given, str) else given


class Case(Strict):
    id: str = ""
    request: Annotated[str, Field(pattern=r"\S", validation_alias=AliasChoices("request", "query"))]
    expected: tuple[Expected, ...]
    allowed: tuple[str, ...] = ()
    """Tools that the model may also call on its way."""
    note: Any = None

    def named(self, line: int) -> Self:
        return self if self.id else self.model_copy(update={"id": f"line {line}"})


def read_cases(name: str, text: str, require: Callable[[str], None]) -> list[Case]:
    """Raises ValueError with every fault and its line, so that no tokens are spent on a broken set."""
    cases, faults = [], []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                cases.append(Case.model_validate(parse(line)).named(number))
                for tool in (*(each.tool for each in cases[-1].expected), *cases[-1].allowed):
                    require(tool)
        except Invalid:
            faults.append(f"{name}:{number}: this is not one whole JSON object without repeated names")
        except ValidationError as error:
            faults += (f"{name}:{number}: {explain(each, Case)}" for each in error.errors())
        except ValueError as error:
            faults.append(f"{name}:{number}: {error}")
    if faults or not cases:
        raise ValueError("\n".join(faults[:20]) or f"{name} has no cases.")
    return cases
