"""Whether a description tells a model anything."""

import re
from collections.abc import Iterator

from callwarden.lint.finding import Remark
from callwarden.registry.listing import Listing
from callwarden.search.words import UNSPACED, keywords, stem

_PLACEHOLDER = re.compile(
    r"\s*((?-i:TODO|FIXME|XXX)\b|todo\s*:|tbd\b|lorem ipsum|no description|description (goes )?here|待补充|待定)",
    re.I,
)
_EMPTY = """
    action api call data description do endpoint execute function general generic handle helper info information input
    manage method misc miscellaneous operation perform process request result return run something stuff thing todo
    tool use useful util utility value various work wrapper
"""
_EMPTY_CHINESE = re.compile("工具|函数|接口|处理|数据|信息|执行|操作|相关|一些|各种|东西|事情|用于|通用")
_FETCHING = "check fetch find get list look lookup obtain provide query read retrieve search show up view"
_EMPTY_TERMS = frozenset(map(stem, _EMPTY.split()))
_FETCHING_TERMS = frozenset(map(stem, _FETCHING.split()))
_CURE = "Say what it does, what it returns, and when to choose it."


def terms(text: str) -> frozenset[str]:
    """The words that carry meaning, with the many verbs for reading as one."""
    stems = map(stem, keywords(_EMPTY_CHINESE.sub(" ", text)))
    return frozenset(
        "get" if each in _FETCHING_TERMS else each
        for each in stems
        if each not in _EMPTY_TERMS and not (len(each) == 1 and UNSPACED.match(each))
    )


def remarks(tool: Listing) -> Iterator[Remark]:
    said, at = terms(tool.description), ("description",)
    if not tool.description.strip():
        yield Remark("missing_description", f"It has no description or docstring. {_CURE}")
    elif _PLACEHOLDER.match(tool.description):
        yield Remark("vague_description", f"Its description is a placeholder. {_CURE}", at)
    elif said and said <= terms(tool.name) and len(keywords(tool.description)) <= len(said) + 1 <= 4:
        yield Remark("vague_description", f"Its description only repeats its name. {_CURE}", at)
    elif len(said) < 2 and not (said - {"get"} and len(keywords(tool.description)) > 2):
        yield Remark("vague_description", f"Its description would fit almost any tool. {_CURE}", at)
