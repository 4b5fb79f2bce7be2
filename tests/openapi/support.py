"""Small documents, and what the importer makes of them."""

import json

from callwarden.openapi.document import Document
from callwarden.openapi.importer import Importer, Options
from callwarden.validation.schema import Schema


def document(paths, version="3.0.3", **more):
    head = {"openapi": version, "info": {"title": "Shop API"}, "servers": [{"url": "https://shop.test/v1"}]}
    return head | {"paths": paths} | more


def imported(given, **options):
    content = given if isinstance(given, bytes) else json.dumps(given).encode()
    importer = Importer(Document("api", content), Options(**options))
    importer.run()
    return importer


def tool_of(operation, method="post", path="/things", options=None, **more):
    importer = imported(document({path: {method: operation}}, **more), **options or {})
    assert importer.skipped == []
    return importer.tools[0].declaration


def body(schema, kind="application/json", required=True, **more):
    return {"requestBody": {"required": required, "content": {kind: {"schema": schema, **more}}}}


def parameter(name, place="query", schema=None, **more):
    return {"name": name, "in": place, "schema": schema or {"type": "string"}, **more}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def accepts(schema, version="3.0.3", **named):
    """The service's judgement of a body member of that schema."""
    tool = tool_of(body({"properties": {"v": schema}}), version=version, components={"schemas": named})
    is_valid = Schema(tool["parameters"]).is_valid
    return lambda value: is_valid({"v": value})
