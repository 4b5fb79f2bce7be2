"""What a result was made from. It may be released only while the caller may still read all of that."""

import copy
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import from_json

from callwarden.data.reader import Touched
from callwarden.pipeline import artifacts
from callwarden.pipeline.call import Call
from callwarden.pipeline.result import Result
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.store.sealing import Sealer
from callwarden.store.store import Store

REFERRING = frozenset({"create_chart", "apply_chart_style", "compose_dashboard", "export_report"})
_CHART_TYPE = "application/vnd.vegalite.v6+json"
_COPIED_BYTES = 256 << 10


class Ground(BaseModel):
    """A call whose output went into a result: what policy must still allow for that result to be released."""

    tool: str
    run_id: str
    rights: str
    arguments: dict[str, Any]
    touched: list[Touched]
    call_id: str = ""
    output: Any = None
    """A copy of what was handed on. An erasure by text cannot search a PDF, so it searches this."""
    is_unsearchable: bool = False

    @classmethod
    def of(cls, call: Call) -> "Ground":
        return cls.model_construct(
            tool=call.tool.name,
            run_id=call.request.run_id,
            rights=call.rights,
            arguments=call.arguments,
            touched=[call.touched, *call.read],
            call_id=call.id,
        )

    def having_given(self, output: bytes) -> "Ground":
        if self.tool in REFERRING:  # Its own grounds and arguments have all that it says.
            return self
        if len(output) <= _COPIED_BYTES:
            with suppress(ValueError):  # Any tool can call a file a chart.
                return self.model_copy(update={"output": from_json(output)})
        return self.model_copy(update={"is_unsearchable": True})


class Referred(NamedTuple):
    output: bytes
    grounds: list[Ground]
    """Its own call first, then all that it was made from."""


def grounds_of(sealer: Sealer, row: Row) -> list[Ground]:
    stored = calls.request_of(sealer, row) if row["request"] else {}
    own = Ground(
        tool=row["tool"],
        run_id=row["run_id"] or "",
        rights=row["rights"],
        arguments=stored.get("arguments", {}),
        touched=stored.get("touched", []),
        call_id=row["id"],
    )
    return [own, *map(Ground.model_validate, stored.get("grounds", ()))]


def inherit_labels(call: Call, grounds: list[Ground]) -> None:
    """For this call alone, its tool also has the labels of the tools whose results it takes."""
    tools = [call.tool, *filter(None, (call.catalogue.tools.get(each.tool) for each in grounds))]
    labels = tuple(dict.fromkeys(label for tool in tools for label in tool.declaration.labels))
    tool = call.found = copy.copy(call.tool)
    tool.declaration = tool.declaration.model_copy(update={"labels": labels})
    tool.facts = tool.facts | {"labels": list(labels)}


def whole_output(store: Store, result: Result) -> bytes | None:
    """A chart stands for its specification, and the first page of a large output for all of it."""
    for each in result.artifacts:
        is_paged = (
            each["name"] == "output.json" and b'"artifact_id":"%s"' % each["id"].encode() in result.output
        )
        if is_paged or each["media_type"] == _CHART_TYPE:
            return b"".join(artifacts.content(store, each["id"])) or None
    return result.output
