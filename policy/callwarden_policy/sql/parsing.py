"""Runs sqlglot so that the tree holds all that the engine will read.

The tokens are adjusted on the way. That changes only what is judged, never what runs.
"""

import logging
from itertools import pairwise

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token, TokenType

from callwarden_policy.errors import Invalid
from callwarden_policy.sql.lexer import Lexed, too_deep
from callwarden_policy.sql.text import Dialect, fold, refusal, words

# Its warnings quote the query, which may hold sensitive values.
logging.getLogger("sqlglot").setLevel(logging.ERROR)

EDGE = Token(TokenType.SEMICOLON, ";")
"""Stands before the first token and after the last."""

_GRAMMARS = {"duckdb": DuckDB(), "postgres": Postgres()}
_OWN_SYNTAX = words("CAST CHAR EXTRACT NORMALIZE OVERLAY POSITION SUBSTRING TRIM")
_OWN_SYNTAX_IN = {
    "duckdb": _OWN_SYNTAX | {"TRY_CAST"},
    "postgres": _OWN_SYNTAX | {"JSON_OBJECT", "JSON_VALUE"},
}
_NO_KEYWORDS = words(
    """alter apply connect_by_root drop force install lock partitioned_by regexp revoke rlike rollback
    straight_join uncache xor"""
)
_NO_KEYWORDS_IN = {
    "duckdb": _NO_KEYWORDS | {"grant"},
    "postgres": _NO_KEYWORDS | {"anti", "asof", "describe", "glob", "qualify", "semi"},
}
_QUOTED = (TokenType.IDENTIFIER, TokenType.STRING, TokenType.NATIONAL_STRING)
_DISGUISE = "\0"
_PIVOTS = (TokenType.PIVOT, TokenType.UNPIVOT)


def parse(lexed: Lexed, dialect: Dialect) -> tuple[list[Token], list[exp.Expr]]:
    """The tokens, and every node of the tree, the root first."""
    grammar = _GRAMMARS[dialect]
    try:
        tokens = _fill_gaps(grammar.tokenize(lexed.plain), dialect)
        _keep_calls_anonymous(tokens, dialect)
        # The parser backtracks, exponentially on some nestings; the budget of nodes ends that.
        (tree,) = grammar.parser(max_nodes=2000 + 10 * len(tokens)).parse(tokens, lexed.plain)
    except RecursionError:
        raise too_deep() from None
    except Exception as error:  # On odd text sqlglot also raises errors that are not its own.
        raise _syntax_error(error, lexed) from None
    if tree is None:
        raise _syntax_error(None, lexed)
    nodes = list(tree.walk())
    for node in nodes:
        if isinstance(node, exp.Anonymous | exp.Identifier) and isinstance(node.this, str):
            node.args["this"] = node.this.removesuffix(_DISGUISE)
    for token in tokens:
        token.text = token.text.removesuffix(_DISGUISE)
    return tokens, nodes


def _fill_gaps(tokens: list[Token], dialect: Dialect) -> list[Token]:
    """Respells the forms that the engines accept and sqlglot refuses or misreads."""
    result: list[Token] = []
    depth = comprehensions = 0
    open_pivots: dict[int, int] = {}
    for before, token, after in zip([EDGE, *tokens], tokens, [*tokens[1:], EDGE], strict=False):
        kind = token.token_type
        if kind == TokenType.FOR:
            comprehensions += 1
        elif comprehensions and kind == TokenType.VAR and fold(token.text) == "if":
            comprehensions -= 1
        elif kind not in _QUOTED and _is_plain_name(before, token, after, dialect):
            token.text, token.token_type = fold(token.text), TokenType.IDENTIFIER
        elif kind == TokenType.L_PAREN:
            depth += 1
        elif kind == TokenType.R_PAREN:
            open_pivots.pop(depth, None)
            depth -= 1
        elif kind == TokenType.COLON and before.token_type == TokenType.L_BRACKET:
            result.append(Token.number(1))  # Else the n of list[:n] is taken for a parameter.
        elif before.token_type == TokenType.BIT and kind == TokenType.VAR and fold(token.text) == "varying":
            continue
        elif kind in _PIVOTS and dialect == "duckdb" and _starts_statement(before, after):
            open_pivots[depth] = len(result)
        elif kind in (TokenType.ORDER_BY, TokenType.LIMIT) and depth in open_pivots:
            start = open_pivots.pop(depth)  # PIVOT ... ORDER BY becomes FROM (PIVOT ...) ORDER BY.
            result[start:start] = [Token(TokenType.FROM, "FROM"), Token(TokenType.L_PAREN, "(")]
            result.append(Token(TokenType.R_PAREN, ")"))
        result.append(token)
    return result


def _is_plain_name(before: Token, token: Token, after: Token, dialect: Dialect) -> bool:
    """Whether the engine reads a name here, where sqlglot might see a keyword and so miss a column."""
    word = fold(token.text)
    if word in ("cube", "if", "rollup", "values"):
        return after.token_type != TokenType.L_PAREN
    if word == "map":
        return after.token_type not in (TokenType.L_PAREN, TokenType.L_BRACE)
    if word == "insert":
        return after.token_type != TokenType.INTO
    if word == "interval":
        return after.token_type in (TokenType.PLUS, TokenType.DASH) and before.token_type != TokenType.DCOLON
    # sqlglot finds keywords with str.upper, which turns a dotless i into I.
    return word in _NO_KEYWORDS_IN[dialect] or not word.isascii()


def _starts_statement(before: Token, after: Token) -> bool:
    """Tells the PIVOT statement from the PIVOT clause, which follows a table."""
    if before.token_type == TokenType.R_PAREN:
        return fold(after.text) not in ("(", "include", "exclude")
    return before is EDGE or before.token_type == TokenType.L_PAREN


def _keep_calls_anonymous(tokens: list[Token], dialect: Dialect) -> None:
    """Makes sqlglot parse calls as `Anonymous`, under their written names and with all their arguments.

    Its typed nodes merge different functions, refuse argument lists that the engine accepts, and drop
    arguments, which would then run unjudged. Its comment switches off the builders; the functions that have
    parsers of their own are disguised, unless they have syntax of their own too.
    """
    own_parsers = _GRAMMARS[dialect].parser_class.FUNCTION_PARSERS
    for before, token in pairwise(tokens):
        if token.token_type == TokenType.R_PAREN:
            token.comments = [exp.SQLGLOT_ANONYMOUS]
        elif token.token_type == TokenType.L_PAREN and (name := before.text.upper()) in own_parsers:
            is_syntax = name in _OWN_SYNTAX_IN[dialect] and before.token_type != TokenType.IDENTIFIER
            before.text += "" if is_syntax else _DISGUISE


def _syntax_error(error: Exception | None, lexed: Lexed) -> Invalid:
    place = ""
    if isinstance(error, ParseError) and error.errors:
        detail = error.errors[0]
        if detail["description"].startswith("Maximum number of AST nodes"):
            return too_deep()
        seen = (detail["start_context"] or "") + (detail["highlight"] or "")
        if (start := lexed.plain.find(seen)) >= 0:
            end = start + len(seen)
            place = f" at the end of {lexed.text[max(0, end - 60) : end]!r}"
    return refusal(
        "syntax_error", f"The query could not be parsed{place}. Correct it, or write it more plainly."
    )
