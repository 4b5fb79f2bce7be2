"""What a running analytics tool can reach."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from callwarden_analytics.semantic.layer import Layer
from callwarden_analytics.semantic.model import Model
from callwarden_analytics.semantic.names import chosen_model
from callwarden_analytics.semantic.source import Source

type AskHost = Callable[[dict[str, Any], bytes], Any]


class Context:
    """A tool refuses bad arguments by raising `callwarden_policy.errors.Invalid`."""

    def __init__(
        self, models: Sequence[Model], now: datetime, masks: Sequence[Mapping[str, str]], ask_host: AskHost
    ) -> None:
        self.models = models
        """Those whose source the caller's tenant may read."""
        self.now = now
        self.ask_host = ask_host
        self.rows = 10_000
        """How many rows all the call's queries may return together."""
        self.reading: tuple[str, str] | None = None
        self._masks = masks
        self._layers: dict[str, Layer] = {}

    def layer(self, arguments: Mapping[str, Any]) -> Layer:
        """The model that the arguments name or imply, as this caller sees it."""
        model = chosen_model(self.models, arguments)
        if model.name not in self._layers:
            source = Source(model, self._masks, self.ask_host)
            source.row_limit = self.rows
            self._layers[model.name] = Layer(model, source, self.now)
        return self._layers[model.name]

    def will_read(self, layer: Layer, sql: str) -> None:
        """In `prepare`: puts this query's tables and columns before policy, so that a rule can ask for approval.

        Every query is judged when it runs, announced or not.
        """
        self.reading = (layer.model.source, sql)

    def save_file(self, name: str, content: bytes, media_type: str) -> dict[str, Any]:
        """Keeps a file for the caller to download, and returns the reference to put in the output."""
        reference: dict[str, Any] = self.ask_host(
            {"ask": "save_file", "name": name, "media_type": media_type}, content
        )
        return reference
