"""Compares a request with tools by meaning: as a whole, by its most telling token, and word by word."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from callwarden.registry.listing import Listing
from callwarden.search.encoder import Encoder, Vectors, unit
from callwarden.search.lexical import ends
from callwarden.search.words import UNSPACED, keywords, split, texts_of

_WHOLE, _TOKEN, _WORDS, _LEXICAL = 1.0, 0.7, 1.1, 0.07
_NAME_WEIGHT = 0.7
_FRAME = "A tool for"
"""The model likens texts of one kind, so a request's keywords are also put as a tool's description."""
_GIST_SHARE = 0.75
_SHORTLIST = 60
_MAX_WORDS = 64
_MAX_CHARACTERS = 1200


class Meaning(NamedTuple):
    vector: Vectors
    words: dict[str, Vectors]


def meaning_of(tool: Listing, encoder: Encoder, embed: Callable[[str], Vectors]) -> Meaning:
    name, description, parameters, choices, details = map(encoder.readable, texts_of(tool))
    name = " ".join(split(name))
    body = f"{description[:_MAX_CHARACTERS]} {' '.join(split(parameters))} {choices[:300]}".strip()
    # Apart, so that a long description does not drown the name, nor a brand name the description.
    vector = embed(f"{name}: {body} {details[:400]}") + embed(body or name) + _NAME_WEIGHT * embed(name)
    return Meaning(unit(vector), {word: embed(word) for word in _words(f"{name} {body}")[:_MAX_WORDS]})


def _words(text: str) -> list[str]:
    return [word for word in dict.fromkeys(keywords(text)) if len(word) > 1 and not word.isdigit()]


def blend(
    encoder: Encoder, query: str, tools: Mapping[int, Meaning], lexical: Mapping[int, float]
) -> Mapping[int, float]:
    """The scores of the likeliest tools."""
    text = encoder.readable(query)
    if not tools or not (words := ends(_words(text), _MAX_WORDS)):
        return lexical
    numbers, meanings = list(tools), list(tools.values())
    tokens = encoder.tokens(text if len(text) <= _MAX_CHARACTERS else "".join(ends([*text], _MAX_CHARACTERS)))
    whole = unit(tokens.mean(axis=0))
    gist, readings = whole, [_inner(tokens)]
    if not UNSPACED.search(text):
        framed = encoder.tokens(f"{_FRAME} {' '.join(words)}")
        gist = unit(framed.mean(axis=0))
        readings.append(_inner(framed[encoder.count(_FRAME) :]))
    known = np.array([each.vector for each in meanings])
    # Not matrix products, for which BLAS would start threads that spin on every core.
    by_whole = np.einsum("td,d->t", known, _GIST_SHARE * gist + (1 - _GIST_SHARE) * whole)
    by_token = np.mean([np.einsum("td,qd->tq", known, each).max(axis=1) for each in readings], axis=0)
    by_meaning = _WHOLE * by_whole + _TOKEN * by_token
    by_spelling = _LEXICAL * np.log1p([lexical.get(number, 0) for number in numbers])
    trust = (len(words) / len(ends(_words(query), _MAX_WORDS))) ** 2  # Less, if it could read only a part.
    shortlist = np.argsort(-(trust * by_meaning + by_spelling), kind="stable")[:_SHORTLIST]

    vectors = np.array([encoder.vector(word) for word in words])
    weights = _rarities(words, meanings) * np.maximum(vectors @ whole, 0.02)
    scores = {}
    for at in shortlist:
        own = np.array(list(meanings[at].words.values()) or [meanings[at].vector])
        by_words = np.average(np.einsum("qd,wd->qw", vectors, own).max(axis=1), weights=weights)
        scores[numbers[at]] = float(trust * (by_meaning[at] + _WORDS * by_words) + by_spelling[at])
    return scores


def _inner(tokens: Vectors) -> Vectors:
    """Without the first and last, which only mark the ends."""
    return unit(tokens[1:-1] if len(tokens) > 2 else tokens)


def _rarities(words: Sequence[str], meanings: Sequence[Meaning]) -> Vectors:
    asked = set(words)
    users = Counter(word for each in meanings for word in asked.intersection(each.words))
    return np.array([math.log(1 + len(meanings) / (1 + users[word])) for word in words], dtype=np.float32)
