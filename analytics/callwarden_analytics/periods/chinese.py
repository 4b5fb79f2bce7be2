"""Translates Chinese time words, simplified or traditional, into English ones."""

import re

from callwarden_analytics.periods.english import MONTH_NAMES, WEEKDAYS, Rewrites, rewritten
from callwarden_analytics.periods.period import Unclear

_SIMPLIFIED = str.maketrans(
    "個週後這兩從間過來當號財計會與禮頭現內", "个周后这两从间过来当号财计会与礼头现内"
)
_DIGITS = {character: n for n, character in enumerate("零一二三四五六七八九")} | {"\u3007": 0, "两": 2}
_POWERS = {"十": 10, "百": 100, "千": 1000}
_UNITS = {
    "天": "day",
    "日": "day",
    "周末": "weekend",
    "周": "week",
    "月": "month",
    "季": "quarter",
    "年": "year",
}
_UNIT = f"({'|'.join(_UNITS)})"
_OFFSETS = {"大前": -3, "前": -2, "去": -1, "昨": -1, "今": 0, "明": 1, "后": 2, "大后": 3}
_COUNTED = {
    **dict.fromkeys(("最近", "过去", "近"), "past"),
    **dict.fromkeys(("未来", "接下来", "今后", "下"), "next"),
    **dict.fromkeys(("头", "首", "最初"), "1th"),
    "最后": "final",
    "上": "previous",
    "前": "front",
    "后": "back",
}


def _number(match: re.Match[str]) -> str:
    if not _POWERS.keys() & set(match[0]):
        return "".join(str(_DIGITS[character]) for character in match[0])
    total = digit = 0
    for character in match[0]:
        if character in _POWERS:
            total, digit = total + (digit or 1) * _POWERS[character], 0
        elif digit:
            raise Unclear(f"{match[0]} is not one number")
        else:
            digit = _DIGITS[character]
    return str(total + digit)


def _relative(offset: int, unit: str) -> str:
    return (
        f" {abs(offset)} {_UNITS[unit]} {'ago' if offset < 0 else 'hence'} "
        if offset
        else f" this {_UNITS[unit]} "
    )


def _month(match: re.Match[str]) -> str:
    if not 1 <= int(match[1]) <= 12:
        raise Unclear(f"there is no month {match[1]}")
    return f" {MONTH_NAMES[int(match[1]) - 1]} "


_REWRITES: Rewrites = (
    (r"(?<=[^\x00-\x7f])\s+|\s+(?=[^\x00-\x7f])", ""),
    ("星期|礼拜", "周"),
    ("(?<=[年季月])[度份]|^在|[之以]?内$|全年$(?<=年全年)|。", ""),
    (
        "周([一二三四五六日天])(?![个天月])",
        lambda m: f"周<{WEEKDAYS[min('一二三四五六日天'.index(m[1]), 6)]}>",
    ),
    (f"[{''.join(_DIGITS)}{''.join(_POWERS)}]+", _number),
    ("(.*)(?:财政|会计|财)(?=[年季])", r"fiscal \1"),
    ("^(.+)[和与](.+?)[之期]?间$", r"\1到\2"),
    ("^(?:自从|从|自)|[之期]?间$|为止$|的", ""),
    ("^(?:截至|截止到?)(?:目前|现在|今天)(.+)", r"\1至今"),
    ("^([年季月周])初(?=至今|以来|到)", r"本\1"),
    ("(?<=[年季月周])初(?=至今|以来|到)", ""),
    ("(?:[至到迄]今(?![年天日])|以来|(?:[至到]|截至)(?:现在|目前))", " to today "),
    ("[至到]", " to "),
    ("(近|过去|未来)半年", r"\g<1>6个月"),
    ("[上前]半年", " h1 "),
    ("[下后]半年", " h2 "),
    # 前三季度 is how reports name the first three quarters.
    (r"(?<![之以])前([23])季", r" 1th \1 quarter "),
    (rf"({'|'.join(_COUNTED)})(\d+)个?{_UNIT}", lambda m: f" {_COUNTED[m[1]]} {m[2]} {_UNITS[m[3]]} "),
    (
        rf"(\d{{1,3}})个?{_UNIT}[之以]?([前后])",
        lambda m: _relative(int(m[1]) * (-1 if m[3] == "前" else 1), m[2]),
    ),
    (f"({'|'.join(_OFFSETS)})([年天日])", lambda m: _relative(_OFFSETS[m[1]], m[2])),
    (f"(上+|下+)个?{_UNIT}", lambda m: _relative(len(m[1]) * (-1 if "上" in m[1] else 1), m[2])),
    (f"(?:本|这1?|当前|当|同)个?{_UNIT}", lambda m: _relative(0, m[1])),
    (f"首个?{_UNIT}", lambda m: f" 1th {_UNITS[m[1]]} "),
    (rf"第(\d+)个?{_UNIT}", lambda m: f" {m[1]}th {_UNITS[m[2]]} "),
    (r"(\d+)年", r" year \1 "),
    (r"(\d+)季", r" q\1 "),
    (r"(\d+)月", _month),
    (r"(\d+)[日号]", r" \1th "),
    ("周末", " weekend "),
    ("周?<([a-z]+)>", r" \1 "),
)


def translated(text: str) -> str:
    return text if text.isascii() else rewritten(text.translate(_SIMPLIFIED), _REWRITES)
