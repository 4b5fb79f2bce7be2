"""The parameters of SQL tools, and the two tools that come with a free-form one."""

from typing import Any

from callwarden.registry.declaration import Declaration, Sql
from callwarden.registry.tool import Definition, SqlAction
from callwarden.workspace.settings import Source
from callwarden_policy.errors import Invalid, did_you_mean, nearest

_SOURCE = {"type": "string", "description": "Needed only if you can query more than one source."}


def _closed(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def parameters_of(sql: Sql, declared: dict[str, Any]) -> dict[str, Any]:
    """A query can do nothing with an undeclared argument, so one is an error, most likely a misspelling."""
    if not sql.free_form:
        return {"additionalProperties": False, **declared}
    query = {
        "type": "string",
        "description": "One SELECT statement. Write values as :name, and give them in parameters.",
    }
    return _closed(
        {"sql": query, "parameters": {"type": "object", "description": "A value for each :name."}}, "sql"
    )


def guard(query: str, source: Source, parameters: dict[str, Any]) -> None:
    from callwarden_policy.sql import check_statement  # Only workspaces with queries pay for the import.

    try:
        used = check_statement(query, "postgres" if source.is_postgres else "duckdb")
    except Invalid as error:
        raise ValueError(str(error)) from None
    for name in sorted(used - parameters.keys()):
        raise ValueError(
            f"the query uses :{name}, which is not a parameter.{did_you_mean(nearest(name, parameters))}"
        )


def companions(roles: tuple[str, ...]) -> list[Definition]:
    """They show the sources that the caller can query through a free-form tool, and no others."""
    common: dict[str, Any] = {"risk": "read", "roles": roles}
    table = {"type": "string", "description": "A name from list_tables."}
    listing = Declaration(
        name="list_tables",
        description="List the tables that you may query with SQL.",
        parameters=_closed({"source": _SOURCE}),
        **common,
    )
    describing = Declaration(
        name="describe_table",
        description="Show a table's columns and their types. Use it before writing SQL.",
        parameters=_closed({"table": table, "source": _SOURCE}, "table"),
        **common,
    )
    return [
        Definition("built in", listing, SqlAction("list_tables")),
        Definition("built in", describing, SqlAction("describe_table")),
    ]
