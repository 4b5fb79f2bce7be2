"""Runs analytics tools in the jail."""

import functools
import importlib
import json
from datetime import datetime
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter

from callwarden_analytics.semantic.model import Model
from callwarden_analytics.tooling.arguments import resolve
from callwarden_analytics.tooling.context import Context
from callwarden_sandbox.inside import worker
from callwarden_sandbox.inside.encoding import encode
from callwarden_sandbox.runners.refusals import as_refusals

_MODELS = TypeAdapter(list[Model])


def load(settings: dict[str, Any]) -> worker.Runner:
    return functools.partial(_handle, {name: importlib.import_module(name) for name in settings["modules"]})


@as_refusals()
def _handle(modules: dict[str, ModuleType], order: dict[str, Any], body: bytes) -> bytes:
    module, given = modules[order["module"]], json.loads(body)
    ask = functools.partial(_ask, _answers(order["call"]))
    ctx = Context(_models(order["models"]), datetime.fromisoformat(order["now"]), given["masks"], ask)
    ctx.rows = order["rows"]
    if order["do"] == "run":
        return encode(module.run(ctx, given["arguments"]))
    arguments = getattr(module, "prepare", resolve)(ctx, given["arguments"])
    return encode({"arguments": arguments, "reading": ctx.reading})


def _ask(answers: dict[bytes, Any], request: dict[str, Any], body: bytes) -> Any:
    if not request.get("keep"):
        return worker.ask_host(request, body)
    if (key := encode(request)) not in answers:
        answers[key] = worker.ask_host(request, body)
    return answers[key]


@functools.lru_cache(1)
def _answers(call_id: str) -> dict[bytes, Any]:
    """What `prepare` has learnt about the source, so that the same call's `run` need not ask again."""
    return {}


@functools.lru_cache(1)
def _models(digest: str) -> list[Model]:
    return _MODELS.validate_json(worker.exchange({"ask": "models"}, b""))
