"""What a result was made from. It may be released only while the caller may still read all of that."""

import copy
from typing import Any, NamedTuple

from pydantic import BaseModel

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


class Ground(BaseModel):
    """A call whose output went into a result: what policy must still allow for that result to be released."""

    tool: str
    run_id: str
    rights: str
    arguments: dict[str, Any]
    touched: list[Touched]

    @classmethod
    def of(cls, call: Call) -> "Ground":
        return cls.model_construct(
            tool=call.tool.name,
            run_id=call.request.run_id,
            rights=call.rights,
            arguments=call.arguments,
            touched=[call.touched, *call.read],
        )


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
