"""BM25 over weighted fields. A word also matches, for less, the words that are spelt much like it."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from callwarden.registry.listing import Listing
from callwarden.search.words import keywords, stem, texts_of

_FIELD_WEIGHTS = (2.5, 1, 0.5, 0.7, 0.4)
"""In the order of `Texts`."""
_SATURATION = 2.0
_LENGTH_PENALTY = 0.6
_NUMBER_WEIGHT = 0.1
"""In a request, a number is nearly always an argument."""
_MIN_LIKENESS = 0.5
_LIKENESS_WEIGHT = 0.7
MAX_TERMS = 256
"""A request that has more different words is searched for by its first and last ones."""


class _Document(NamedTuple):
    counts: dict[str, float]
    length: float


_documents: WeakKeyDictionary[Listing, _Document] = WeakKeyDictionary()


def _document(tool: Listing) -> _Document:
    if (known := _documents.get(tool)) is None:
        counts: dict[str, float] = {}
        for weight, text in zip(_FIELD_WEIGHTS, texts_of(tool), strict=True):
            for term in map(stem, keywords(text)):
                counts[term] = counts.get(term, 0) + weight
        known = _documents[tool] = _Document(counts, sum(counts.values()))
    return known


def _trigrams(term: str) -> set[str]:
    marked = f"^{term}"
    return {marked[at : at + 3] for at in range(len(term) - 1)} if len(term) > 3 and term.isalpha() else set()


def ends[T](items: list[T], most: int) -> list[T]:
    return items if len(items) <= most else items[: most // 2] + items[-most // 2 :]


class Lexicon:
    def __init__(self, tools: Sequence[Listing]) -> None:
        self._documents = [_document(tool) for tool in tools]
        self._users: dict[str, list[int]] = defaultdict(list)
        for number, document in enumerate(self._documents):
            for term in document.counts:
                self._users[term].append(number)
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for term in self._users:
            for trigram in _trigrams(term):
                self._spellings[trigram].append(term)

    def scores(self, query: str, among: Collection[int]) -> dict[int, float]:
        """By the number of each tool that matches. They are what a lexicon of only `among` would give."""
        documents = self._documents
        mean = sum(documents[number].length for number in among) / (len(among) or 1) or 1
        fixed, per_word = _SATURATION * (1 - _LENGTH_PENALTY), _SATURATION * _LENGTH_PENALTY / mean
        totals: dict[int, float] = defaultdict(float)
        for asked, times in ends(list(Counter(map(stem, keywords(query))).items()), MAX_TERMS):
            best: dict[int, float] = {}
            rarest = math.inf
            for term, likeness in self._like(asked):
                users = [number for number in self._users.get(term, ()) if number in among]
                rarity = math.log(1 + (len(among) - len(users) + 0.5) / (len(users) + 0.5))
                if term == asked:
                    rarest = rarity  # A rare look-alike must not outweigh the word itself.
                weight = likeness * min(rarity, rarest)
                for number in users:
                    counts, length = documents[number]
                    score = weight * counts[term] / (counts[term] + fixed + per_word * length)
                    if score > best.get(number, 0):
                        best[number] = score
            emphasis = _NUMBER_WEIGHT if asked.isdigit() else math.sqrt(times)
            for number, score in best.items():
                totals[number] += emphasis * score
        return totals

    def _like(self, asked: str) -> list[tuple[str, float]]:
        """The word itself, then misspellings, other forms, and words that hold it, such as diceroller for dice."""
        own = _trigrams(asked)
        shared = Counter(term for trigram in own for term in self._spellings.get(trigram, ()))
        found = [(asked, 1.0)]
        for term, count in shared.items():
            if count > 1 and term != asked:
                likeness = count / math.sqrt(len(own) * (len(term) - 1))
                if asked in term or term in asked:
                    likeness = max(likeness, 0.7)
                if likeness >= _MIN_LIKENESS:
                    found.append((term, _LIKENESS_WEIGHT * likeness))
        return found
