"""Text that is safe to write into any file, and the few words of our own, in English and Chinese."""
# ruff: noqa: RUF001

import re
from typing import Literal

type Language = Literal["en", "zh"]

# XML forbids most of these. The overrides of writing direction would turn the text around them.
_UNFIT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u202d\u202e]")
_BREAKS = re.compile("[\t\n\r\u2028\u2029]+")
_HAN = re.compile("[\u4e00-\u9fff]")
_CHINESE = {
    "(none)": "（空）",
    "Other": "其他",
    "No data": "暂无数据",
    "{what} by {by}": "各{by}{what}",
    "{what} over time": "{what}趋势",
    "{what} against {other}": "{what} 对比 {other}",
    "Overall": "总体",
    "Summary": "摘要",
    "Table {number}": "表 {number}",
    "The {shown} largest of {count:,} categories are shown.": "共 {count:,} 个类别，显示最大的 {shown} 个。",
    "The {shown} largest of {count:,} series are shown.": "共 {count:,} 个系列，显示最大的 {shown} 个。",
    "{count:,} smaller ones are summed as Other.": "较小的 {count:,} 项合并为“其他”。",
    "Missing values: {count:,}.": "缺失值：{count:,} 个。",
    "The result was cut, so rows are missing.": "结果已被截断，部分行未包含。",
    "The first {shown:,} of {count:,} rows are shown.": "共 {count:,} 行，显示前 {shown:,} 行。",
    "Long texts are shortened.": "过长的文本已缩短。",
}


def clean(text: str) -> str:
    return _UNFIT.sub("\ufffd", text)


def one_line(text: str, most: int = 200) -> str:
    return _BREAKS.sub(" ", clean(text if len(text) <= most else text[: most - 1] + "…"))


def language_of(*texts: str) -> Language:
    return "zh" if any(map(_HAN.search, texts)) else "en"


def say(language: Language, phrase: str, **values: object) -> str:
    return (_CHINESE[phrase] if language == "zh" else phrase).format(**values)
