"""Tools as a provider's definitions, with a note on all that differs from the original."""

import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from callwarden.providers.dialects import excess
from callwarden.providers.format import Format, Offer
from callwarden.providers.formats import FORMATS
from callwarden.providers.inlining import Shape
from callwarden.providers.names import published
from callwarden.providers.replies import Unusable
from callwarden.providers.schemas import Fitted, NotStrict
from callwarden.registry.listing import Listing

_PAGE_BYTES = 2_000_000
_MAX_DEFINITION_BYTES = 1_500_000
_MAX_NOTE = 300


class Note(NamedTuple):
    tool: str
    code: str
    message: str


class Definition(NamedTuple):
    text: bytes
    notes: tuple[Note, ...]
    counts: Counter[str] | None = None
    """What a strict definition takes from the allowance of a request."""


class Page(NamedTuple):
    tools: bytes
    notes: list[Note]
    next_token: str


_definitions: weakref.WeakKeyDictionary[Listing, dict[tuple[str, bool], Definition]] = (
    weakref.WeakKeyDictionary()
)


def export(format: Format, listings: Sequence[Listing], strict: bool = False, after: str = "") -> Page:
    """`after` is the token of the page before."""
    if format.max_tools and len(listings) > format.max_tools:
        raise Unusable(
            f"{format.name} takes at most {format.max_tools} tools in a request, and these are {len(listings)}. "
            "Narrow them with `query` or `only`, or let the model search with `pair`."
        )
    names = [listing.name for listing in listings]
    if after and after not in names:
        raise Unusable("The tools changed between two pages. Ask again from the first.")
    start = names.index(after) + 1 if after else 0
    texts, notes, size, token = list[bytes](), list[Note](), 0, ""
    if strict and not format.strict_dialect and not after:
        notes.append(Note("", "not_strict", f"{format.name} has no strict tools."))
    for index, each in enumerate(_within_allowance(format, listings, strict)):
        if index < start:
            continue
        if size > _PAGE_BYTES:
            token = names[index - 1]
            break
        if len(each.text) > _MAX_DEFINITION_BYTES:
            raise Unusable(f"{names[index]} is over {_MAX_DEFINITION_BYTES} bytes, which no model can read.")
        texts.append(each.text)
        notes += each.notes
        size += len(each.text) + len(to_json(each.notes))
    return Page(format.frame % b",".join(texts) if texts else b"[]", notes, token)


def losses(listing: Listing) -> dict[str, list[Note]]:
    """What each provider cannot take as it is, by a label such as `gemini` or `openai (strict)`."""
    found = {}
    for format in FORMATS.values():
        found[format.name] = plain = list(definition(format, listing, False).notes)
        if format.strict_dialect:
            notes = definition(format, listing, True).notes
            found[f"{format.name} (strict)"] = [note for note in notes if note not in plain]
    return {label: notes for label, notes in found.items() if notes}


def definition(format: Format, listing: Listing, strict: bool) -> Definition:
    known = _definitions.setdefault(listing, {})
    if (key := (format.name, strict)) not in known:
        try:
            known[key] = _define(format, listing, strict)
        except NotStrict as reason:
            known[key] = _not_strict(format, listing, str(reason))
    return known[key]


def are_defined(format: Format, listings: Sequence[Listing], strict: bool) -> bool:
    key = (format.name, strict and bool(format.strict_dialect))
    return all(key in _definitions.get(listing, ()) for listing in listings)


def _within_allowance(format: Format, listings: Sequence[Listing], strict: bool) -> Iterator[Definition]:
    """Anthropic bounds the strict tools of a request together. Earlier tools come first."""
    dialect, used = format.strict_dialect if strict else None, Counter[str]()
    for listing in listings:
        each = definition(format, listing, bool(dialect))
        if dialect and dialect.per_request and (counts := each.counts):
            if reason := excess(used + counts, dialect.per_request):
                each = _not_strict(format, listing, f"the request would have {reason}")
            else:
                used += counts
        yield each


def _not_strict(format: Format, listing: Listing, reason: str) -> Definition:
    plain = definition(format, listing, False)
    note = Note(listing.name, "not_strict", f"It is not strict, because {reason[:_MAX_NOTE]}.")
    return Definition(plain.text, (note, *plain.notes))


def _define(format: Format, listing: Listing, strict: bool) -> Definition:
    fitted = Fitted(listing.input_schema, (strict and format.strict_dialect) or format.dialect)
    said = [
        ("schema_cut", f"A part of its schema is not shown, because {cut}.") for cut in sorted(fitted.cuts)
    ]
    if fitted.moved:
        places = ", ".join(sorted(fitted.moved))[:_MAX_NOTE]
        said.append(("rule_in_description", f"A rule is stated only in the description of: {places}."))
    description, schema = listing.description, fitted.schema
    if (most := format.max_description) and len(description) > most:
        description, schema = _overflowed(description, schema, most)
        said.append(("long_description", f"Past {most} characters, the description goes on in the schema's."))
    text = to_json(format.define(Offer(listing, published(listing.name), description, schema, strict)))
    return Definition(
        text, tuple(Note(listing.name, *each) for each in said), fitted.counts if strict else None
    )


def _overflowed(description: str, schema: Shape, most: int) -> tuple[str, Shape]:
    end = max(description.rfind(" ", 0, most), description.rfind("\n", 0, most))
    end = end if end > most // 2 else most
    rest = f"{description[end:]}\n{schema.get('description', '')}".strip()
    return description[:end], schema | {"description": rest}
