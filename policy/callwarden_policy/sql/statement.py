"""Parses one statement and makes every check that needs no schema."""

import re
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token, TokenType

from callwarden_policy.errors import Invalid
from callwarden_policy.sql.allowlist import file_as_table, forbidden_function, judge, not_a_read
from callwarden_policy.sql.builtins import FUNCTIONS, TYPES
from callwarden_policy.sql.lexer import Lexed, lex, too_deep
from callwarden_policy.sql.text import Dialect, fold, refusal, words

QUERIES = (exp.Select, exp.SetOperation, exp.Subquery, exp.Values, exp.Pivot)

_GRAMMARS = {"duckdb": DuckDB(), "postgres": Postgres()}
_FIRST_WORDS = words("( from pivot pivot_longer pivot_wider select table unpivot values with")
_OWN_SYNTAX = words("CAST EXTRACT NORMALIZE OVERLAY POSITION SUBSTRING TRIM TRY_CAST")
_OWN_SYNTAX_IN = {"duckdb": _OWN_SYNTAX, "postgres": _OWN_SYNTAX | {"JSON_OBJECT", "JSON_VALUE"}}
_HIDE = "\0"
_BEFORE_A_TABLE = frozenset(
    {TokenType.FROM, TokenType.JOIN, TokenType.COMMA, TokenType.DOT, TokenType.ONLY, TokenType.TABLE}
)
_SYNTAX_WORDS = words(
    """at bernoulli by cast exclude extract group key materialized name nfc nfd nfkc nfkd nulls repeatable
    reservoir sample second symmetric system try_cast varying zone"""
)


@dataclass(frozen=True)
class Statement:
    """A read-only query. The tree is for judging it; what runs is `lexed.text`."""

    dialect: Dialect
    lexed: Lexed
    tree: exp.Expr
    nodes: list[exp.Expr]
    table_keywords: dict[int, int]
    """For each `TABLE name` query, where the name starts and where the keyword does."""


def check_statement(sql: str, dialect: Dialect) -> frozenset[str]:
    """Raises `Invalid` unless `sql` is one read-only query. Returns the names of its parameters."""
    return frozenset(parameter.name for parameter in parse_statement(sql, dialect).lexed.parameters)


def parse_statement(sql: str, dialect: Dialect, scale: int = 1) -> Statement:
    lexed = lex(sql, scale)
    first = re.match(r"\s*(\w+|.)", lexed.plain)
    if first and fold(first[1]) not in _FIRST_WORDS:
        raise not_a_read(first[1].upper())
    tokens, tree = _parse(lexed, dialect)
    nodes = list(tree.walk())
    for node in nodes:
        if isinstance(node, exp.Anonymous | exp.Identifier) and isinstance(node.this, str):
            node.args["this"] = node.this.removesuffix(_HIDE)
    for node in nodes:
        judge(node, dialect)
    if not isinstance(tree, QUERIES):
        raise not_a_read(tree.key.upper())
    if sum(isinstance(node, exp.Placeholder) for node in nodes) > len(lexed.parameters):
        raise refusal("syntax_error", "Positional parameters are not supported. Write parameters as :name.")
    return Statement(dialect, lexed, tree, nodes, _reconcile(tokens, nodes, dialect))


def _parse(lexed: Lexed, dialect: Dialect) -> tuple[list[Token], exp.Expr]:
    grammar = _GRAMMARS[dialect]
    try:
        tokens = grammar.tokenize(lexed.plain)
        _keep_names(tokens, dialect)
        # The parser backtracks, exponentially on some nestings; the budget of nodes ends that.
        (tree,) = grammar.parser(max_nodes=2000 + 10 * len(tokens)).parse(tokens, lexed.plain)
    except RecursionError:
        raise too_deep() from None
    except Exception as error:  # On odd text sqlglot also raises errors that are not its own.
        raise _syntax_error(error, lexed) from None
    if tree is None:
        raise _syntax_error(None, lexed)
    return tokens, tree


def _keep_names(tokens: list[Token], dialect: Dialect) -> None:
    """Makes sqlglot parse calls as `Anonymous`, under their written names and with all their arguments.

    Its typed nodes merge different functions, refuse argument lists that the engine accepts, and drop
    arguments, which would then run unjudged.
    """
    own_parsers = _GRAMMARS[dialect].parser_class.FUNCTION_PARSERS
    for token, following in zip(tokens, [*tokens[1:], tokens[0]], strict=True):
        kind, upper = token.token_type, token.text.upper()
        if kind == TokenType.R_PAREN:
            token.comments = [exp.SQLGLOT_ANONYMOUS]
        elif kind == TokenType.STRING:
            continue
        elif kind != TokenType.IDENTIFIER and not token.text.isascii():
            # sqlglot finds keywords with str.upper, which turns a dotless i into I.
            kind = token.token_type = TokenType.IDENTIFIER
            token.text = fold(token.text)
        if following.token_type == TokenType.L_PAREN and upper in own_parsers:
            is_syntax = upper in _OWN_SYNTAX_IN[dialect] and kind != TokenType.IDENTIFIER
            if not is_syntax and kind != TokenType.CHAR:
                token.text += _HIDE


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


def _reconcile(tokens: list[Token], nodes: list[exp.Expr], dialect: Dialect) -> dict[int, int]:
    """Checks that the tree left out no token that could name a function or a table."""
    named = {node.meta.get("start") for node in nodes if isinstance(node, exp.Identifier | exp.Anonymous)}
    tables = {
        part.meta.get("start") for node in nodes if isinstance(node, exp.Table) for part in node.parts[:1]
    }
    table_keywords = {}
    edge = Token(TokenType.SEMICOLON, ";")
    for before, token, after in zip([edge, *tokens], tokens, [*tokens[1:], edge], strict=False):
        kind = token.token_type
        if kind == TokenType.STRING and token.start in tables:
            raise file_as_table(token.text)
        if kind == TokenType.TABLE and before.token_type not in (TokenType.DOT, TokenType.ALIAS):
            if after.start not in tables:
                raise refusal("forbidden_construct", "TABLE is not allowed here. Write SELECT * FROM.")
            table_keywords[after.start] = token.start
        if kind not in (TokenType.VAR, TokenType.IDENTIFIER) or token.start in named:
            continue
        name = fold(token.text.removesuffix(_HIDE))
        if name in _SYNTAX_WORDS or name in TYPES[dialect]:
            continue
        if after.token_type == TokenType.L_PAREN:
            if name not in FUNCTIONS[dialect]:
                raise forbidden_function(name, dialect)
        elif before.token_type in _BEFORE_A_TABLE:
            message = (
                f"The name {name[:100]!r} is not understood where it stands. Write that part more plainly."
            )
            raise refusal("forbidden_construct", message)
    return table_keywords
