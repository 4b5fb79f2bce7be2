"""Names for tables and columns."""

import re
import unicodedata
from collections.abc import Sequence


def table_name(*parts: str) -> str:
    """`("EU", "Order Details (2)")` gives `eu_order_details_2`. Letters of any script are kept."""
    text = unicodedata.normalize("NFC", " ".join(parts)).lower()
    kept = "".join(c if c == "_" or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    return "_".join(kept.split()) or "data"


def one_line(cell: str) -> str:
    return re.sub(r"[\s\x00]+", " ", unicodedata.normalize("NFC", cell))


def column_names(header: Sequence[str]) -> list[str]:
    """The header as written, on one line each; `column_3` for an empty name, `name_2` for a repeated one."""
    written = list(map(one_line, header))
    reserved = {name.lower() for name in written}
    names: dict[str, str] = {}
    for position, own in enumerate(written, 1):
        name = base = own or f"column_{position}"
        copy = 1
        while name.lower() in names or (name != own and name.lower() in reserved):
            copy += 1
            name = f"{base}_{copy}"
        names[name.lower()] = name
    return list(names.values())
