"""Templates and static files."""

import hashlib
from pathlib import Path
from urllib.parse import quote, urlencode

import jinja2

from callwarden.console import text
from callwarden.console.routes import ROOT

_HERE = Path(__file__).parent
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
STATIC = {
    path.name: (path.read_bytes(), _TYPES[path.suffix])
    for path in sorted((_HERE / "static").iterdir())
    if path.suffix in _TYPES
}
_VERSION = hashlib.sha256(b"".join(content for content, _ in STATIC.values())).hexdigest()[:12]


def url(*steps: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return ROOT + "/".join(quote(str(step), safe="") for step in steps) + (f"?{given}" if given else "")


def _is_table(output: object) -> bool:
    match output:
        case {"columns": [_, *_] as columns, "rows": [*rows]}:
            named = all(isinstance(column, dict) and "name" in column for column in columns)
            return named and all(isinstance(row, list) for row in rows)
    return False


TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    finalize=text.shown,
    undefined=jinja2.ChainableUndefined,  # Any detail of a record may have been erased.
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals |= {"url": url, "static": lambda name: url("static", name, v=_VERSION)}
TEMPLATES.tests |= {"table": _is_table, "hiding": text.hides_something}
TEMPLATES.filters |= {
    "json": text.as_json,
    "text": text.as_text,
    "brief": text.brief,
    "moment": text.moment,
    "duration": text.duration,
    "count": lambda number: f"{number:,}",
    "words": lambda name: str(name).replace("_", " "),
}
