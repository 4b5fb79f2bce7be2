"""OpenAI's Chat Completions and Responses."""

from typing import Any

from callwarden.providers.dialects import OPENAI_STRICT
from callwarden.providers.format import Answer, Format, Offer
from callwarden.providers.replies import Asked, Reply, Unusable, member, objects, sole


class Chat(Format):
    name = "openai"
    strict_dialect = OPENAI_STRICT
    max_tools = 128
    max_description = 1024  # Azure's limit.

    def define(self, offer: Offer) -> dict[str, Any]:
        function = offer.head | {"parameters": offer.schema} | ({"strict": True} if offer.strict else {})
        return {"type": "function", "function": function}

    def read(self, reply: Any) -> Reply:
        if isinstance(reply, dict) and "choices" in reply:
            reply = sole(reply["choices"], "choices")
        message = member(reply, "message") or reply
        if member(message, "function_call"):
            raise Unusable(
                "The reply has the retired function_call. Give the model `tools`, not `functions`."
            )
        is_message = isinstance(message, dict) and not message.keys().isdisjoint(("role", "tool_calls"))
        listed = objects(message.get("tool_calls") if is_message else message, "tool calls")
        reason = member(reply, "finish_reason")
        calls = []
        for call in listed:
            if not isinstance(function := member(call, "function", "custom"), dict):
                raise Unusable(
                    "Give a whole completion, its message or its tool_calls, and not a stream's chunk."
                )
            is_cut = reason == "content_filter" or (reason == "length" and call is listed[-1])
            calls.append(Asked(call.get("id"), function.get("name"), function.get("arguments"), is_cut))
        return Reply(calls, reason == "length")

    def answer(self, answers: list[Answer]) -> list[dict[str, Any]]:
        return [{"role": "tool", "tool_call_id": each.id or "", "content": each.text} for each in answers]


class Responses(Format):
    name = "openai-responses"
    strict_dialect = OPENAI_STRICT
    max_tools = 128

    def define(self, offer: Offer) -> dict[str, Any]:
        # Without `strict`, this API would make the schema strict by itself, and every parameter required.
        return {"type": "function", **offer.head, "parameters": offer.schema, "strict": offer.strict}

    def read(self, reply: Any) -> Reply:
        is_whole = isinstance(reply, dict) and "output" in reply
        items = objects(reply["output"] if is_whole else reply, "output items")
        if not all("type" in item or "role" in item for item in items):
            raise Unusable("Give a whole response, or its output items.")
        status = member(reply, "status") if is_whole else None
        if status not in (None, "completed", "incomplete"):
            raise Unusable(f"The response is {str(status)[:50]}, and only a finished one can be run.")
        filtered = member(member(reply, "incomplete_details"), "reason") == "content_filter"
        cut_off = status == "incomplete" and not filtered
        calls = [
            Asked(
                item.get("call_id"),
                item.get("name"),
                item.get("arguments"),
                filtered or item.get("status") not in (None, "completed") or (cut_off and item is items[-1]),
            )
            for item in items
            if item.get("type") == "function_call"
        ]
        return Reply(calls, cut_off)

    def answer(self, answers: list[Answer]) -> list[dict[str, Any]]:
        return [
            {"type": "function_call_output", "call_id": each.id or "", "output": each.text}
            for each in answers
        ]
