"""Python values as strict JSON. Common values do without pydantic, whose import would slow each fork."""

from __future__ import annotations

import json
from typing import Any


def _simplify(value: Any) -> Any:
    kind = type(value).__name__
    if kind in ("Decimal", "UUID"):
        return str(value)
    if kind == "DataFrame":
        return value.to_dict("records")
    if kind in ("NAType", "NaTType"):
        return None
    for method in ("isoformat", "tolist"):  # Dates and times; numpy and pandas values.
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {kind} has no JSON form")


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_simplify)


def encode(value: Any) -> bytes:
    try:
        return _encoder.encode(value).encode()
    except (TypeError, ValueError):
        from pydantic_core import to_json

        return to_json(value, by_alias=True, inf_nan_mode="strings", bytes_mode="base64", fallback=_simplify)
