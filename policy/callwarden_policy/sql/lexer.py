"""A first pass that reads strings, comments and parameters as the engines do.

Text that sqlglot took for a string or a comment, and the engine for code, would run unjudged. So this pass
refuses the spellings on which they could disagree, and hands sqlglot a copy of the same length in which
comments are blank and every string is a plain one. It also bounds length and nesting before any parsing.
"""

import re
from typing import Literal, NamedTuple

from callwarden_policy.errors import Invalid
from callwarden_policy.sql.text import Edit, fold, refusal, splice, words

MAX_LENGTH = 100_000
MAX_TOKENS = 20_000
MAX_DEPTH = 64
MAX_JOINS = 256

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_TOKEN = re.compile(
    rf"""[ \t\r\n\f]*+(?:
      (?P<escaped>[eE]'(?:[^'\\]++|\\.|'')*+')
    | (?P<stray_prefix>[eE]'|[uU]&['"]|\{{[#%+]|\{{\{{[-+])
    | (?P<word>[{_LETTER}][{_LETTER}0-9$]*+)
    | (?P<number>(?>(?:[0-9]++(?:_[0-9]++)*+(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)(?![{_LETTER}$]))
    | (?P<string>'(?:[^']++|'')*+')
    | (?P<quoted>"(?:[^"]++|"")++")
    | (?P<dollar>(?P<tag>\$(?:[A-Za-z_][A-Za-z0-9_]*+)?\$).*?(?P=tag))
    | (?P<line_comment>--[^\r\n]*+)
    | (?P<block_comment>/\*)
    | (?P<symbol>::|:=|<>|[<>!]=|[-+*/%^<>=~!@\#&|?:.,;()\[\]{{}}])
    | (?P<stray>.)
    | \Z)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_UNSENDABLE = re.compile(r"[\x00\ud800-\udfff]")
_PARAMETER_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_STRINGS = ("string", "escaped", "dollar")
_NESTED_TYPES = words("array list map nested object range row struct union")
_TYPE_DEPTH = 6
_STAR_WORDS = words("except exclude rename replace")
_BEFORE_A_VALUE = words(
    """all and array between both by case distinct else escape first for from glob groups having ilike in
    interval leading like limit next not offset on or placing qualify range rows select symmetric then to
    trailing variadic when where zone"""
)


class Parameter(NamedTuple):
    """One use of `:name`. The span of a membership test covers all of `IN (:name)` or `= ANY(:name)`."""

    start: int
    end: int
    name: str
    use: Literal["value", "in", "not_in", "null_test"]


class Lexed(NamedTuple):
    text: str
    """The caller's text, up to its last token but without a final semicolon."""
    plain: str
    """What sqlglot reads: every token is where it is in `text`, and parameters are `?`."""
    parameters: tuple[Parameter, ...]


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def lex(sql: str, scale: int = 1) -> Lexed:
    """`scale` multiplies the bounds on length, for a text that has grown by our own splices."""
    if len(sql) > MAX_LENGTH * scale:
        raise _too_long()
    if bad := _UNSENDABLE.search(sql):
        raise _stray(bad[0])
    tokens, edits = _scan(sql, MAX_TOKENS * scale)
    while tokens and tokens[-1].text == ";":
        tokens.pop()
    if not tokens:
        raise refusal("syntax_error", "The query is empty. Send one SELECT statement.")
    _check_shape(tokens)
    parameters = []
    for index, token in enumerate(tokens[:-1]):
        if token.text == ":" and _starts_parameter(tokens, index):
            end = tokens[index + 1].end
            edits.append(Edit(token.start, end, "?".center(end - token.start)))
            parameters.append(_parameter(sql, tokens, index))
    end = tokens[-1].end
    return Lexed(sql[:end], splice(sql, edits)[:end], tuple(parameters))


def too_deep() -> Invalid:
    return refusal(
        "query_too_deep",
        f"The query is too deeply nested (at most {MAX_DEPTH} levels). Flatten it, for example with WITH.",
    )


def _scan(sql: str, max_tokens: int) -> tuple[list[_Token], list[Edit]]:
    tokens: list[_Token] = []
    edits = []
    end = 0
    while (match := _TOKEN.match(sql, end)) and (kind := match.lastgroup):
        start, end = match.span(kind)
        text = match[kind]
        if kind.endswith("comment"):
            end = _comment_end(sql, end) if kind == "block_comment" else end
            edits.append(Edit(start, end, " " * (end - start)))
            continue
        if kind.startswith("stray"):
            raise _stray(text)
        if kind == "word":
            # DuckDB splits words at Unicode spaces, PostgreSQL does not, and sqlglot has a third list.
            if not text.isprintable():
                raise _stray(next(char for char in text if not char.isprintable()))
            text = fold(text)
        elif kind == "number" and "_" in text:
            edits.append(Edit(start, end, text.replace("_", "0")))
        elif kind in _STRINGS:
            if tokens and tokens[-1].kind == "escaped":
                # PostgreSQL would read the second string with the first one's escapes.
                raise refusal("syntax_error", "Two strings follow each other. Join them with ||.")
            if kind != "string":
                edits.append(Edit(start, end, " '" + " " * (end - start - 3) + "'"))
        tokens.append(_Token(kind, text, start, end))
        if len(tokens) > max_tokens:
            raise _too_long()
    return tokens, edits


def _comment_end(sql: str, position: int) -> int:
    depth = 1
    for edge in _COMMENT_EDGE.finditer(sql, position):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    raise refusal("syntax_error", "A /* comment is not closed. Comments nest, so each /* needs its own */.")


def _check_shape(tokens: list[_Token]) -> None:
    """The compiled parser recurses without a check on some constructs, so deep text would crash it."""
    texts = [token.text for token in tokens]
    if ";" in texts:
        raise refusal("multiple_statements", "Only one statement is allowed. Send each SELECT by itself.")
    if texts.count("join") > MAX_JOINS:
        raise refusal("query_too_long", f"The query has more than {MAX_JOINS} joins. Split it up.")
    depths = [0]
    unclosed = prefixes = 0
    for before, text, after in zip(["", *texts], texts, [*texts[1:], ""], strict=False):
        if text in ("(", "[", "{"):
            # The parser tries these as a type first, which doubles its work at each level.
            depths.append(depths[-1] + (_TYPE_DEPTH if text == "(" and before in _NESTED_TYPES else 1))
        elif text in (")", "]", "}"):
            depths.pop()
            if not depths:
                break
        elif text == "case" or (before == "*" and text in _STAR_WORDS and after != "("):
            unclosed += 1
        elif text == "end" and before != ".":
            unclosed = max(0, unclosed - 1)
        prefixes = prefixes + 1 if text in ("not", "-", "+", "~", "@") else 0
        if depths[-1] + unclosed + prefixes > MAX_DEPTH:
            raise too_deep()
    if len(depths) != 1:
        raise refusal("syntax_error", "The brackets do not match. Close each ( [ and { exactly once.")


def _starts_parameter(tokens: list[_Token], index: int) -> bool:
    """A colon after a value belongs to a slice, a struct, a lambda or a prefix alias."""
    colon, name = tokens[index : index + 2]
    if index == 0 or name.start != colon.end or not _PARAMETER_NAME.fullmatch(name.text):
        return False
    before = tokens[index - 1]
    if before.text == "[":
        return not _ends_value(tokens, index - 2)
    if before.kind == "word" and before.end == colon.start:
        return False
    return not _ends_value(tokens, index - 1)


def _ends_value(tokens: list[_Token], index: int) -> bool:
    token = tokens[index]
    if token.kind == "symbol":
        return token.text in (")", "]", "}")
    return token.text not in _BEFORE_A_VALUE or tokens[index - 1].text in (".", ":")


def _parameter(sql: str, tokens: list[_Token], index: int) -> Parameter:
    def around(*offsets: int) -> tuple[str, ...]:
        return tuple(tokens[index + n].text if 0 <= index + n < len(tokens) else "" for n in offsets)

    start, end = tokens[index].start, tokens[index + 1].end
    name = sql[start + 1 : end]
    wrapped = int(around(-1, 2) == ("(", ")"))
    operator = around(-2 - wrapped, -1 - wrapped)
    negated = operator == ("not", "in")
    if operator[1] == "in" or (wrapped and operator == ("=", "any")):
        first = index - wrapped - (1 if operator[1] == "in" and not negated else 2)
        last = index + 1 + wrapped
        # The IN of position(a IN b) is not a membership test.
        if wrapped or not _inside_position(tokens, first):
            return Parameter(tokens[first].start, tokens[last].end, name, "not_in" if negated else "in")
    tested = around(2, 3) == ("is", "null") or around(2, 3, 4) == ("is", "not", "null")
    if tested and around(-1)[0] in ("(", "and", "not", "on", "or", "when", "where"):
        return Parameter(start, end, name, "null_test")
    return Parameter(start, end, name, "value")


def _inside_position(tokens: list[_Token], index: int) -> bool:
    depth = 0
    for at in range(index, max(0, index - 200), -1):
        depth += (tokens[at].text == ")") - (tokens[at].text == "(")
        if depth < 0:
            return tokens[at - 1].text == "position"
    return False


def _too_long() -> Invalid:
    return refusal(
        "query_too_long",
        f"The query is longer than {MAX_LENGTH:,} characters or {MAX_TOKENS:,} tokens. "
        "Shorten it, and pass long lists as a parameter: IN (:ids).",
    )


def _stray(text: str) -> Invalid:
    if text[0] in "uU":
        advice = "U& escapes are not supported. Write the characters themselves."
    elif text[-1] in "'\"":
        advice = "A string or a quoted name is not closed, or a quoted name is empty."
    elif text in "0123456789":
        advice = "A number runs into a word. Write numbers in decimal, with a space after them."
    elif text == "$":
        advice = "A $ opens no closed $$string$$. Write parameters as :name."
    elif text == "`":
        advice = 'Backticks do not quote names here. Use "double quotes".'
    else:
        advice = f"The text {text!a} is not allowed here. Remove it, or use an ordinary space."
    return refusal("syntax_error", advice)
