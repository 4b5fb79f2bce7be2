"""The Model Context Protocol, for a runtime that relays its messages."""

from typing import Any

from callwarden.providers.format import Answer, Format, Offer
from callwarden.providers.replies import Asked, Reply, Unusable, member, objects
from callwarden.registry.listing import Listing


class Mcp(Format):
    name = "mcp"

    def define(self, offer: Offer) -> dict[str, Any]:
        title = {"title": offer.listing.display_name} if offer.listing.display_name else {}
        return offer.head | title | {"inputSchema": offer.schema, "annotations": hints(offer.listing)}

    def read(self, reply: Any) -> Reply:
        calls = []
        for request in objects(reply, "requests"):
            params = request.get("params") if request.get("method") == "tools/call" else request
            if member(params, "name") is None or member(params, "type", "args", "role"):
                raise Unusable("Give tools/call requests, or their params.")
            calls.append(Asked(request.get("id"), member(params, "name"), member(params, "arguments")))
        return Reply(calls)

    def answer(self, answers: list[Answer]) -> list[dict[str, Any]]:
        results = (
            {
                "resultType": "complete",
                "content": [{"type": "text", "text": each.text}],
                "isError": each.is_error,
            }
            for each in answers
        )
        return [
            result if each.id is None else {"jsonrpc": "2.0", "id": each.id, "result": result}
            for each, result in zip(answers, results, strict=True)
        ]

    def tell(self, text: str) -> list[dict[str, Any]]:
        return []


def hints(listing: Listing) -> dict[str, bool]:
    return {
        "readOnlyHint": listing.risk == "read",
        "destructiveHint": listing.risk in ("high", "critical"),
        "idempotentHint": listing.risk == "read" or listing.idempotent,
        "openWorldHint": listing.reaches_outside,
    }
