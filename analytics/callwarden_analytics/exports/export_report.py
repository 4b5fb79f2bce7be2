import importlib
import importlib.util
from typing import Any, NamedTuple

from callwarden_analytics.pictures.declarations import NEEDS
from callwarden_analytics.pictures.sections import document, file_name, lacking
from callwarden_analytics.tooling.context import Context
from callwarden_policy.errors import Failed, Fault


class _Format(NamedTuple):
    suffix: str
    media_type: str
    extra: str
    needs: tuple[str, ...]


_FORMATS = {
    "pdf": _Format("pdf", "application/pdf", "pdf", (*NEEDS, "fpdf", "pypdf", "uharfbuzz")),
    "excel": _Format(
        "xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "excel", ("xlsxwriter",)
    ),
    "image": _Format("png", "image/png", "charts", NEEDS),
}
# Imported here, the writers load once in the template instead of in every worker.
_WRITERS = {
    name: importlib.import_module(f"callwarden_analytics.exports.{name}")
    for name, each in _FORMATS.items()
    if all(map(importlib.util.find_spec, each.needs))
}


def run(ctx: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    name = arguments.get("format", "pdf")
    suffix, media_type, extra, _ = _FORMATS[name]
    if name not in _WRITERS:
        message = f"This format is not installed. Ask the operator to run: pip install 'callwarden[{extra}]'"
        raise Failed(Fault("extra_missing", message, "format", tuple(_WRITERS)))
    whole = document(ctx, arguments)
    content, notes, glyphs = _WRITERS[name].write(whole)
    file = ctx.save_file(f"{file_name(whole.title, 'report')}.{suffix}", content, media_type)
    return {"title": whole.title, "files": [file]} | lacking(notes, glyphs)
