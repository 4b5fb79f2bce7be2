"""What a runtime says about where a call comes from. It is recorded, and never trusted."""

import re
from dataclasses import dataclass

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


@dataclass(frozen=True)
class Origin:
    traceparent: str = ""
    conversation_id: str = ""
    agent: str = ""
    model: str = ""
    prompt_version: str = ""

    @property
    def trace_id(self) -> str:
        found = _TRACEPARENT.match(self.traceparent)
        return found[1] if found else ""

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value}


NO_ORIGIN = Origin()
