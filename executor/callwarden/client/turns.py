"""A model's reply on its way in, and the messages that answer it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from callwarden.client.results import Fault, Result
from callwarden.v1 import tools_pb2 as pb

type Format = Literal["openai", "openai-responses", "anthropic", "gemini", "mcp"]

UNFINISHED = ("running", "pending_approval")


@dataclass(frozen=True)
class ExportNote:
    tool: str
    code: str
    message: str


class Definitions(list[Any]):
    """A list to pass as `tools`. Its `notes` say where a definition differs from its tool."""

    def __init__(self, tools: Iterable[Any] = (), notes: Iterable[ExportNote] = ()) -> None:
        super().__init__(tools)
        self.notes = list(notes)

    @classmethod
    def of(cls, pages: list[pb.ExportToolsResponse]) -> Self:
        return cls(
            (tool for page in pages for tool in json.loads(page.tools_json)),
            (ExportNote(note.tool, note.code, note.message) for page in pages for note in page.notes),
        )


@dataclass(frozen=True)
class TurnCall:
    name: str
    """As the model wrote it."""
    result: Result
    text: str
    """The result as the model reads it."""


@dataclass(frozen=True)
class Turn:
    format: str
    messages: list[Any]
    """To append to the conversation after the reply. Empty when the model has answered."""
    calls: list[TurnCall]
    fault: Fault | None
    """Why a reply without calls is no answer. The messages tell the model."""
    wire: pb.Turn = field(repr=False, compare=False)

    @property
    def results(self) -> list[Result]:
        return [call.result for call in self.calls]

    @property
    def pending(self) -> list[Result]:
        return [result for result in self.results if result.status in UNFINISHED]

    @classmethod
    def of(cls, format: str, turn: pb.Turn) -> Self:
        calls = [TurnCall(call.name, Result.of(call.result), call.text) for call in turn.calls]
        fault = Fault.list_of([turn.fault])[0] if turn.HasField("fault") else None
        return cls(format, json.loads(turn.messages_json), calls, fault, turn)


def as_text(value: Any) -> str:
    """JSON text of a mapping, a list or an SDK's own object. Text stays as it is."""
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes) or hasattr(value, "isoformat"):
        return None  # Signatures, images and times, which Gemini's SDK decodes. No call is made of them.
    raise TypeError(
        f"a reply is an SDK's object, a dict, a list or JSON text, and not a {type(value).__name__}"
    )
