"""Parses one statement and makes every check that needs no schema."""

import re
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from callwarden_policy.sql.allowlist import (
    file_as_table,
    finds_its_values,
    forbidden_function,
    judge,
    not_a_read,
    values_needed,
)
from callwarden_policy.sql.builtins import FUNCTIONS, TYPES
from callwarden_policy.sql.lexer import Lexed, lex
from callwarden_policy.sql.parsing import EDGE, parse
from callwarden_policy.sql.text import Dialect, fold, refusal, words

QUERIES = (exp.Select, exp.SetOperation, exp.Subquery, exp.Values, exp.Pivot)

_FIRST_WORDS = words("( from pivot pivot_longer pivot_wider select table unpivot values with")
_BEFORE_A_TABLE = frozenset(
    {TokenType.FROM, TokenType.JOIN, TokenType.COMMA, TokenType.DOT, TokenType.ONLY, TokenType.TABLE}
)
_AFTER_A_KEY = (TokenType.COLON, TokenType.COLON_EQ)
_SYNTAX_WORDS = words(
    """at bernoulli by cast exclude extract group groups key lambda materialized name nfc nfd nfkc nfkd nulls
    repeatable reservoir sample second symmetric system try_cast varying zone"""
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
    tokens, nodes = parse(lexed, dialect)
    tree = nodes[0]
    for node in nodes:
        judge(node, dialect)
    if not isinstance(tree, QUERIES):
        raise not_a_read(tree.key.upper())
    if sum(isinstance(node, exp.Placeholder) for node in nodes) > len(lexed.parameters):
        raise refusal("syntax_error", "Positional parameters are not supported. Write parameters as :name.")
    if lexed.parameters and any(map(finds_its_values, nodes)):
        raise values_needed("In a query with parameters, ")
    return Statement(dialect, lexed, tree, nodes, _reconcile(tokens, nodes, dialect))


def _reconcile(tokens: list[Token], nodes: list[exp.Expr], dialect: Dialect) -> dict[int, int]:
    """Checks that the tree left out no token that could name a function or a table."""
    named = {node.meta.get("start") for node in nodes if isinstance(node, exp.Identifier | exp.Anonymous)}
    tables = {
        part.meta.get("start") for node in nodes if isinstance(node, exp.Table) for part in node.parts[:1]
    }
    table_keywords = {}
    for before, token, after in zip([EDGE, *tokens], tokens, [*tokens[1:], EDGE], strict=False):
        kind = token.token_type
        if kind == TokenType.STRING and token.start in tables:
            raise file_as_table(token.text)
        if kind == TokenType.TABLE and before.token_type not in (TokenType.DOT, TokenType.ALIAS):
            if after.start not in tables:
                raise refusal("forbidden_construct", "TABLE is not allowed here. Write SELECT * FROM.")
            table_keywords[after.start] = token.start
        if kind not in (TokenType.VAR, TokenType.IDENTIFIER) or token.start in named:
            continue
        name = fold(token.text)
        if name in _SYNTAX_WORDS or name in TYPES[dialect] or after.token_type in _AFTER_A_KEY:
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
