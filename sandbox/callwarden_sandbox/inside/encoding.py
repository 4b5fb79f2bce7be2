"""Python values as strict JSON. Common values do without pydantic, whose import would slow each fork."""

from __future__ import annotations

import json
from typing import Any


def _simplify(value: Any) -> Any:
    kind = type(value).__name__
    if kind in ("Decimal", "UUID"):
        return str(value)
    if kind in ("DataFrame", "Series") and hasattr(value, "notna"):
        return _from_pandas(value)
    if kind == "datetime64":  # In nanoseconds, its `tolist` gives a bare number.
        return value.astype("datetime64[us]").tolist()
    if kind in ("NAType", "NaTType"):
        return None
    for method in ("isoformat", "tolist"):  # Dates and times; numpy and pandas values.
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {kind} has no JSON form")


def _from_pandas(value: Any) -> Any:
    """An index that means something, such as the keys of a groupby, is kept. Missing values are null."""
    labelled = any(value.index.names) or value.index.dtype.kind != "i"
    if value.ndim == 2 and labelled:
        value = value.reset_index(drop=all(name in value.columns for name in value.index.names))
    value = value.astype(object).where(value.notna(), None)
    if value.ndim == 2:
        return value.to_dict("records")
    return value.to_dict() if labelled else value.tolist()


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_simplify)


def encode(value: Any) -> bytes:
    try:
        return _encoder.encode(value).encode()
    except (TypeError, ValueError):
        from pydantic_core import to_json

        return to_json(value, by_alias=True, inf_nan_mode="strings", bytes_mode="base64", fallback=_simplify)
