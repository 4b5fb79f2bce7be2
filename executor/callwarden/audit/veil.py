"""Keeps other tenants out of a tenant's records: as they are written, and as those of 0.1.0 are read."""

from typing import Any

_OTHERS = "(other tenants)"


def narrowed(tool: dict[str, Any], tenant: str) -> dict[str, Any]:
    """A tool's facts, where each list of tenants says only whether it has this one."""

    def own(facts: Any) -> Any:
        if not (isinstance(facts, dict) and facts.get("tenants")):
            return facts
        return facts | {"tenants": [tenant if tenant in facts["tenants"] else _OTHERS]}

    return {
        name: [own(each) for each in value] if isinstance(value, list) else value
        for name, value in own(tool).items()
    }


def veiled(record: dict[str, Any]) -> dict[str, Any]:
    """The record as its tenant may see it."""
    details = record["details"]
    if isinstance(given := details.get("input"), dict) and isinstance(given.get("tool"), dict):
        details = details | {"input": given | {"tool": narrowed(given["tool"], record["tenant"])}}
    if "hidden" in record or not (
        "hidden_because" in details or "hidden_because" in record.get("erased", ())
    ):
        return record | {"details": details}
    # It shows that a tool exists which may be another tenant's, so it is made to read like an unknown name.
    details = {name: value for name, value in details.items() if name != "hidden_because"}
    shown = {name: value for name, value in record.items() if name not in ("tool", "tool_version")}
    if "erased" in record:
        shown["erased"] = [name.replace("hidden_because", "requested_tool") for name in record["erased"]]
    else:
        details["requested_tool"] = record.get("tool")
    return shown | {"details": details}
