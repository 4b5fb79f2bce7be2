"""Gemini's generateContent."""

import contextlib
import json
import re
from typing import Any

from callwarden.providers.dialects import GEMINI
from callwarden.providers.format import Answer, Format, Offer
from callwarden.providers.replies import Asked, Reply, Unusable, member, objects, sole

_BEYOND_A_DOUBLE = re.compile(r"(?<![\d.])\d{16}")
_WHOLE = ("candidates", "promptFeedback", "prompt_feedback")
_OTHER_FORMATS = ("type", "choices", "output", "tool_calls", "error")


class Gemini(Format):
    name = "gemini"
    dialect = GEMINI
    max_tools = 512
    frame = b'[{"functionDeclarations":[%s]}]'

    def define(self, offer: Offer) -> dict[str, Any]:
        # The older `parameters` cannot say a map, a value of any type or an enum of numbers.
        takes_none = not offer.schema["properties"] and offer.schema.get("additionalProperties") is False
        return offer.head | ({} if takes_none else {"parametersJsonSchema": offer.schema})

    def read(self, reply: Any) -> Reply:
        if isinstance(reply, dict) and not reply.keys().isdisjoint(_WHOLE):
            reply = sole(reply.get("candidates"), "candidates")
        content = member(reply, "content") or reply
        parts = objects(member(content, "parts") if member(content, "role", "parts") else content, "parts")
        if any(member(part, *_OTHER_FORMATS) for part in parts):
            raise Unusable("Give a whole response, a candidate, its content or its parts.")
        reason = member(reply, "finishReason", "finish_reason")
        cut_off, calls = reason == "MAX_TOKENS", []
        withdrawn = reason not in (None, "STOP", "MAX_TOKENS", "FINISH_REASON_UNSPECIFIED")
        for part in parts:
            if call := part if "name" in part else member(part, "functionCall", "function_call"):
                is_cut = (
                    withdrawn
                    or (cut_off and part is parts[-1])
                    or bool(member(call, "willContinue", "will_continue"))
                )
                calls.append(Asked(member(call, "id"), member(call, "name"), member(call, "args"), is_cut))
        return Reply(calls, cut_off, reason == "MALFORMED_FUNCTION_CALL")

    def answer(self, answers: list[Answer]) -> list[dict[str, Any]]:
        return [{"role": "user", "parts": [{"functionResponse": _response(each)} for each in answers]}]

    def tell(self, text: str) -> list[dict[str, Any]]:
        return [{"role": "user", "parts": [{"text": text}]}]


def _response(answer: Answer) -> dict[str, Any]:
    """Gemini holds numbers as doubles, so a result with one that it would round stays text."""
    value: Any = answer.text
    if not _BEYOND_A_DOUBLE.search(value):
        with contextlib.suppress(ValueError, RecursionError):  # AwaitTurn's texts come from the runtime.
            value = json.loads(value)
    response = {"name": answer.name, "response": {"error" if answer.is_error else "output": value}}
    return response | {"id": answer.id} if answer.id else response
