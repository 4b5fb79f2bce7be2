"""Cuts requests and tools into the words that are compared."""

import functools
import re
import threading
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import Stemmer  # type: ignore[import-not-found]

from callwarden.registry.listing import Listing

# Han, kana, Hangul and Thai: scripts in which spaces do not mark off what a request and a tool share.
_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
UNSPACED = re.compile(f"[{_SCRIPTS}]+")
_WORD = re.compile(rf"[{_SCRIPTS}]+|[^\W\d_{_SCRIPTS}]+|\d+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENT = re.compile("[\u0300-\u036f]")
_LONGEST_WORD = 40
_FUNCTION_WORDS = """
    a about above after again all also am an and any are as at be because been before being below between both but
    by can could d did do does doing don during each few for from further had has have having he her here hers him
    his how i if in into is it its just let ll m me might more most must my myself no nor not of on once only or
    other our ours own re s same shall she should so some such t than that the their them then there these they
    this those through to too until ve very was we were what when where which while who whom why will with would
    you your yours 的 了 吗 呢 吧 啊 我 你 您 们 这 那 是 在 和 与 或 把 个 一 有 一下 一个 我们 什么
"""
_COURTESIES = (
    "give hello help hey hi kindly know like need please tell thank thanks want 请 帮 想 要 帮我 请问 谢谢"
)
_IGNORED = frozenset(f"{_FUNCTION_WORDS} {_COURTESIES}".split())

_stemmer = Stemmer.Stemmer("english", 0)
_stemming = threading.Lock()


class Texts(NamedTuple):
    """What a tool says about itself."""

    name: str
    description: str
    parameters: str
    choices: str
    details: str
    """The descriptions of its parameters."""


def texts_of(tool: Listing) -> Texts:
    names: list[str] = []
    choices: list[str] = []
    details: list[str] = []
    for shape in _shapes(tool.input_schema):
        names += shape.get("properties", ())
        choices += (each for each in shape.get("enum", ()) if isinstance(each, str))
        details.append(shape.get("description", ""))
    title = tool.name if tool.display_name in ("", tool.name) else f"{tool.name} {tool.display_name}"
    about = " ".join([tool.description, tool.category, *tool.labels]).strip()
    return Texts(title, about, " ".join(names), " ".join(choices), " ".join(filter(None, details)))


def _shapes(root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    waiting = [root]
    for shape in waiting:
        yield shape
        for keyword, part in shape.items():
            if keyword in ("properties", "$defs", "definitions") and isinstance(part, dict):
                part = list(part.values())
            elif keyword not in ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties"):
                continue
            waiting += (
                each for each in (part if isinstance(part, list) else [part]) if isinstance(each, dict)
            )


def split(text: str) -> list[str]:
    """Every word, in lower case: getHTTPStatus_v2 is get, http, status, v, 2."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    return [word for chunk in text.split() for word in _split(chunk)]


@functools.lru_cache(20_000)
def _split_short(chunk: str) -> list[str]:
    return _WORD.findall(_HUMP.sub(" ", chunk).casefold())


def _split(chunk: str) -> list[str]:
    return (_split_short if len(chunk) <= _LONGEST_WORD else _split_short.__wrapped__)(chunk)


def keywords(text: str) -> list[str]:
    """The words that can tell one tool from another. Chinese counts by characters and by pairs of them."""
    found: list[str] = []
    for word in split(text):
        if word.isascii() or not UNSPACED.match(word):
            found.append(word[:_LONGEST_WORD])
        else:
            found += [*word, *map(str.__add__, word, word[1:])]
    return [word for word in found if word not in _IGNORED]


@functools.lru_cache(50_000)
def stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(word))
