"""What both databases offer. Statements are SQLAlchemy Core, in the SQL that both read, compiled once."""

import abc
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from sqlalchemy import ClauseElement

from callwarden_policy.errors import Failed, Fault

type Row = sqlite3.Row
type Tenants = Collection[str] | None
"""Whose state a transaction reads and changes. None for anybody's; empty if it only adds audit records."""


class Busy(OSError):
    pass


class Unreachable(Failed, sqlite3.OperationalError):
    """PostgreSQL failed. It is a sqlite3.Error too, so that one `except` serves for both databases."""

    def __init__(self, detail: str) -> None:
        message = "The service cannot reach its database. Try again; if it lasts, tell the operator."
        super().__init__(Fault("state_unavailable", message), retryable=True)
        self.detail = detail
        """For the operator alone, since it can name the server."""


def detail_of(error: BaseException) -> str:
    return error.detail if isinstance(error, Unreachable) else str(error)


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection(abc.ABC):
    is_shared = False
    """Whether nodes on other machines use the database too."""

    @abc.abstractmethod
    def execute(self, statement: ClauseElement, /, **values: Any) -> Cursor: ...

    @abc.abstractmethod
    def transaction(
        self, *, wait: bool = True, keep: bool = True, tenants: Tenants = None
    ) -> AbstractContextManager[None]:
        """No other runs meanwhile for these tenants. With `keep`, on disk when it ends without an error."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def one(self, statement: ClauseElement, /, **values: Any) -> Row | None:
        rows = self.execute(statement, **values).fetchall()
        return rows[0] if rows else None

    def stream(self, statement: ClauseElement, /, **values: Any) -> Iterator[Row]:
        """Any number of rows, all of one moment, in bounded memory."""
        return iter(self.execute(statement, **values))

    def append(self, statement: ClauseElement, /, **values: Any) -> None:
        """An insert whose id must be higher than any committed before. The transaction cannot read it back."""
        self.execute(statement, **values)
