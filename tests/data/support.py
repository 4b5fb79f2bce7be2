"""Short ways to write a workspace with sources, and to read its answers."""

import json

import duckdb


def make_duckdb(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    with duckdb.connect(path) as connection:
        connection.execute(script)


def sql_tool(name, source, query=None, parameters=None, **more):
    """Free-form without a query. `parameters` maps names to JSON types, all optional."""
    sql = {"source": source} | ({"query": query} if query else {"free_form": True})
    if parameters:
        properties = {key: {"type": kind} for key, kind in parameters.items()}
        more["parameters"] = {"type": "object", "properties": properties}
    return {"name": name, "description": "A query.", "risk": "read", "sql": sql, **more}


def workspace(sources, *tools, **settings):
    """Each source gets a free-form tool of its own name."""
    return {
        "callwarden.yaml": json.dumps({"sources": sources, **settings}, indent=1),
        "tools/sql.yaml": json.dumps(
            {"tools": [*(sql_tool(name, name) for name in sources), *tools]}, indent=1
        ),
    }


def ask(client, tool, sql, **parameters):
    return client.call(tool, {"sql": sql, "parameters": parameters})


def output(result):
    assert result.status == "ok", result.error
    return result.output


def rows(client, tool, sql, **parameters):
    return output(ask(client, tool, sql, **parameters))["rows"]


def refusal(result):
    assert result.error, result.output
    return result.status, result.error.code


def table_names(client, source):
    return [table["name"] for table in output(client.call("list_tables", {"source": source}))["tables"]]
