"""Reduces English to the few words of the grammar, with numbers as digits."""

import re
from collections.abc import Callable, Sequence

type Rewrites = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]

MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
LETTERS = {"y": "year", "h": "half", "q": "quarter", "m": "month", "w": "week"}

_SMALL = (
    *("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_VALUES = {word: n for n, word in enumerate(_SMALL, 1)} | {word: 10 * n for n, word in enumerate(_TENS, 2)}
_IRREGULAR = {"first": 1, "second": 2, "third": 3, "fifth": 5, "eighth": 8, "ninth": 9, "twelfth": 12}
_ORDINALS = {re.sub("y$", "ie", word) + "th": n for word, n in _VALUES.items()} | _IRREGULAR
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS)})(?:[ -](?:{'|'.join(_SMALL[:9])}))?|{'|'.join(_SMALL)})\b"
_UNIT = "(?:day|week|month|quarter|half|year)"

_NUMBERS: Rewrites = (
    (
        rf"\b(?:({'|'.join(_TENS)})[ -])?({'|'.join(_ORDINALS)})\b",
        lambda m: f"{_VALUES.get(m[1], 0) + _ORDINALS[m[2]]}th",
    ),
    (rf"\b{_BELOW_100}", lambda m: str(sum(_VALUES[word] for word in re.split("[ -]", m[0])))),
)
_SPOKEN_YEAR = re.compile(
    rf"\b(nineteen|twenty)[ -](?:oh? (?={_BELOW_100})|(?=(?:{'|'.join(_SMALL[9:] + _TENS)})\b))"
)
_REWRITES: Rewrites = (
    (r"\^(\d\d) (\d\d?)\b", lambda m: f"{m[1]}{m[2]:0>2}"),
    (
        r"\b(\d\d?) (thousand|hundred)(?: (\d) hundred)?(?:(?: and)? (\d\d?)\b)?",
        lambda m: str(
            int(m[1]) * (1000 if m[2] == "thousand" else 100) + 100 * int(m[3] or 0) + int(m[4] or 0)
        ),
    ),
    (r"(?<=\d)(?:st|nd|rd)\b", "th"),
    (r"'s\b", ""),
    (r"\bw/c\b", "week starting"),
    (r"(?<=\d)(?=[a-z])(?!th\b)|(?<=[a-z])(?=\d)|(?<=\w)(?=')", " "),
    (r"(?<=[a-z])\.|\.$|[,?!]", " "),
    *((rf"\b{name[:3]}\b", name) for name in (*MONTH_NAMES, *WEEKDAYS)),
    (r"\bsept\b", "september"),
    (r"\b(?:yrs?)\b", "year"),
    (r"\b(?:qtrs?)\b", "quarter"),
    (r"\b(?:mos?|mths?)\b", "month"),
    (r"\b(?:wks?|cw)\b", "week"),
    (r"\b(?:half[ -]years?|halves)\b", "half"),
    (rf"\b({_UNIT})s\b", r"\1"),
    (r"\b(?:financial|fisc)\b", "fiscal"),
    (r"\bf(y|q|ytd|qtd)\b", r"fiscal \1"),
    (r"\b(?:cy|y)\b", "year"),
    (r"\b([yqmw])td\b", lambda m: f"{LETTERS[m[1]]} to date"),
    (r"\b(?:ttm|ltm)\b", "last 12 month"),
    (r"\bfortnight\b", "2 week"),
    (r"\b(?:work|working|business) ?week\b", "week workdays"),
    (r"\b(?:current date|now|(?:the )?present(?: day)?$)", "today"),
    (r"[ -]to[ -]date\b|\bso far$", " to today"),
    (r"^so far (.*)", r"\1 to today"),
    (r"\b(?:till?|until|thru|through|up to)\b|~|\.\.+", " to "),
    (r"\b(?:current|present|same)\b", "this"),
    (r"\b(?:prior|preceding|prev)\b", "previous"),
    (r"\b(?:(?:this )?(?:coming|upcoming)|following)\b", "next"),
    (r"\b(?:this past|trailing|rolling|recent)\b", "past"),
    (r"\bof the (year|quarter|month|week)\b(?! (?:\d|before|after))", r"this \1"),
    (r"\bof (\d\d)$", r"'\1"),
    (r"\b(?:the|of|in|on|for|during|over|all|calendar|full|whole|entire|complete|number|inclusive)\b|#", " "),
    (r"\ban?\b", "1"),
    (r"\s+", " "),
    (r" ?([-/.]) ?", r"\1"),
    (r"\bday before yesterday\b", "2 day ago"),
    (r"\bday after tomorrow\b", "2 day hence"),
    (rf"\b({_UNIT}|weekend) before last\b", r"2 \1 ago"),
    (rf"\b({_UNIT}|weekend) after next\b", r"2 \1 hence"),
    (rf"(?<=\d )({_UNIT}) from today\b", r"\1 hence"),
    (rf"^ ?(\d{{1,3}}) (last|previous|past|next) ({_UNIT}) ?$", r"\2 \1 \3"),
)


def simplified(text: str) -> str:
    text = _SPOKEN_YEAR.sub(lambda m: f"^{_VALUES[m[1]]} ", text)
    return rewritten(rewritten(text, _NUMBERS), _REWRITES).strip()


def rewritten(text: str, rewrites: Rewrites) -> str:
    for pattern, result in rewrites:
        text = re.sub(pattern, result, text)
    return text
