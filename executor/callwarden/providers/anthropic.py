"""Anthropic's Messages."""

from typing import Any

from callwarden.providers.dialects import ANTHROPIC, ANTHROPIC_STRICT
from callwarden.providers.format import Answer, Format, Offer
from callwarden.providers.replies import Asked, Reply, Unusable, member, objects

_OUT_OF_TOKENS = ("max_tokens", "model_context_window_exceeded")
_WITHDRAWN = ("refusal", "schema_enforcement_failed")


class Anthropic(Format):
    name = "anthropic"
    dialect = ANTHROPIC
    strict_dialect = ANTHROPIC_STRICT

    def define(self, offer: Offer) -> dict[str, Any]:
        return offer.head | {"input_schema": offer.schema} | ({"strict": True} if offer.strict else {})

    def read(self, reply: Any) -> Reply:
        content = (
            reply.get("content") if member(reply, "role") or member(reply, "type") == "message" else reply
        )
        blocks = (
            [] if isinstance(content, str) and content is not reply else objects(content, "content blocks")
        )
        if not all(block.get("type") not in (None, "error") for block in blocks):
            raise Unusable("Give a whole message, or its content blocks.")
        reason = member(reply, "stop_reason")
        cut_off, withdrawn = reason in _OUT_OF_TOKENS, reason in _WITHDRAWN
        calls = [
            Asked(
                block.get("id"),
                block.get("name"),
                block.get("input"),
                withdrawn or (cut_off and block is blocks[-1]),
            )
            for block in blocks
            if block["type"] == "tool_use"
        ]
        return Reply(calls, cut_off)

    def answer(self, answers: list[Answer]) -> list[dict[str, Any]]:
        results = [
            {
                "type": "tool_result",
                "tool_use_id": each.id or "",
                "content": each.text,
                "is_error": each.is_error,
            }
            for each in answers
        ]
        return [{"role": "user", "content": results}]
