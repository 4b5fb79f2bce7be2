"""Reads PostgreSQL's catalogue, and chooses a search path on which built-in names stay built-in."""

from typing import Any, NamedTuple

import psycopg

from callwarden_policy.sql.builtins import FUNCTIONS
from callwarden_policy.sql.text import quote_name
from callwarden_sandbox.sql.catalogue import Catalogue, Column

_TYPE_NAMES = {
    **dict.fromkeys(("text", "varchar", "bpchar", "name", "char", "citext", "unknown"), "VARCHAR"),
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "numeric": "DECIMAL",
    "bytea": "BLOB",
    "jsonb": "JSON",
    "varbit": "BIT",
    "timetz": "TIME WITH TIME ZONE",
    "timestamptz": "TIMESTAMP WITH TIME ZONE",
}
_FIRST_USER_OID = 16384

# Every change to a catalogue row gives it a new xmin. Temporary tables count too, at the cost of a reload.
FINGERPRINT = "SELECT " + ", ".join(
    f"(SELECT sum(hashtext(xmin::text || ctid::text)) FROM {table} WHERE {key} >= {first})"
    for table, key, first in (
        ("pg_class", "oid", _FIRST_USER_OID),
        ("pg_attribute", "attrelid", _FIRST_USER_OID),
        ("pg_rewrite", "oid", _FIRST_USER_OID),
        ("pg_inherits", "inhrelid", _FIRST_USER_OID),
        ("pg_description", "objoid", _FIRST_USER_OID),
        ("pg_proc", "oid", _FIRST_USER_OID),
        ("pg_operator", "oid", _FIRST_USER_OID),
        ("pg_type", "oid", _FIRST_USER_OID),
        ("pg_namespace", "oid", 0),
        ("pg_auth_members", "roleid", 0),
    )
)

# Extensions such as citext need their operators on the path. Their schema stays off it when one of the
# source's own operators or functions there could be chosen over a built-in one.
_OPERATOR_SCHEMAS = """
WITH member AS (SELECT classid, objid FROM pg_depend WHERE deptype = 'e')
SELECT nspname::text FROM pg_namespace n
WHERE nspname <> 'pg_catalog' AND (
    SELECT bool_and(('pg_operator'::regclass, oid) IN (TABLE member))
    FROM pg_operator WHERE oprnamespace = n.oid
) AND NOT EXISTS (
    SELECT FROM pg_proc
    WHERE pronamespace = n.oid AND proname = ANY($1) AND ('pg_proc'::regclass, oid) NOT IN (TABLE member)
) ORDER BY 1
"""
_CALLABLE_AS_FIELDS = """
SELECT string_to_array(string_agg(name, E'\\x01'), E'\\x01') FROM (
    SELECT proname::text, pronamespace FROM pg_proc WHERE pronargs > 0 AND pronargs - pronargdefaults <= 1
    UNION ALL SELECT typname::text, typnamespace FROM pg_type WHERE typrelid = 0
) callable(name, namespace) JOIN pg_namespace n ON n.oid = namespace
WHERE nspname = ANY(current_schemas(true))
"""
_TYPES = """
SELECT t.oid, nspname::text, typname::text, typtype::text, typbasetype,
    CASE WHEN typcategory = 'A' THEN typelem END, typdelim::text
FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
WHERE t.oid >= 16384 OR t.oid < 10000
"""
_RELATIONS = """
SELECT c.oid, nspname::text, relname::text, description,
    CASE WHEN relkind IN ('v', 'm') THEN pg_get_viewdef(c.oid) END
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
LEFT JOIN pg_description ON (objoid, classoid, objsubid) = (c.oid, 'pg_class'::regclass, 0)
WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND nspname !~ '^pg_|^information_schema$' ORDER BY 2, 3
"""
_COLUMNS = """
SELECT attrelid, attname::text, atttypid, greatest(atttypmod, typtypmod),
    format_type(coalesce(nullif(typbasetype, 0), atttypid), greatest(atttypmod, typtypmod)), description,
    CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END,
    has_column_privilege(attrelid, attnum, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_type t ON t.oid = atttypid
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
LEFT JOIN pg_description ON (objoid, classoid, objsubid) = (attrelid, 'pg_class'::regclass, attnum)
WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum
"""
_ANCESTRY = """
WITH RECURSIVE link AS (
    SELECT inhrelid, inhparent FROM pg_inherits
    UNION SELECT link.inhrelid, up.inhparent FROM link JOIN pg_inherits up ON up.inhrelid = link.inhparent
) TABLE link
"""
# A constraint covers a table's partitions, but not the tables that inherit from it.
_KEYS = """
SELECT conrelid, ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY(conkey))
FROM pg_constraint JOIN pg_index ON indexrelid = conindid JOIN pg_class c ON c.oid = conrelid
WHERE contype IN ('p', 'u') AND conrelid >= 16384 AND indisvalid AND (relkind = 'p' OR NOT relhassubclass)
"""


class PostgresType(NamedTuple):
    schema: str
    name: str
    kind: str
    base: int
    element: int | None
    delimiter: str


class Types(dict[int, PostgresType]):
    def underlying(self, oid: int) -> int:
        """The type beneath any domains."""
        while oid in self and self[oid].base:
            oid = self[oid].base
        return oid

    def result_name(self, oid: int, modifier: int = -1) -> str:
        """DuckDB's name where both engines have the type, so that results read alike."""
        found = self.get(self.underlying(oid))
        if found is None or found.kind == "c":
            return "RECORD"
        if found.element:
            return f"{self.result_name(found.element, modifier)}[]"
        if found.kind == "e":
            return "ENUM"
        if found.schema != "pg_catalog" and found.name != "citext":
            return quote_name(found.name)
        if found.name == "numeric" and modifier >= 0:
            precision, scale = divmod(modifier - 4, 1 << 16)
            return f"DECIMAL({precision},{(scale ^ 1024) - 1024})"
        return _TYPE_NAMES.get(found.name, found.name.upper())


def read_catalogue(cursor: psycopg.RawCursor[Any], path: list[str]) -> tuple[Catalogue, Types, str]:
    """Also returns the search path for queries. `path` is the role's own, on which callers find tables."""

    def rows(sql: str, *values: Any) -> list[Any]:
        return cursor.execute(sql, values).fetchall()

    cursor.execute("SET LOCAL search_path = pg_catalog")
    schemas = [name for (name,) in rows(_OPERATOR_SCHEMAS, list(FUNCTIONS["postgres"]))]
    search_path = ", ".join(map(quote_name, ["pg_catalog", *schemas, "pg_temp"]))
    cursor.execute(f"SET LOCAL search_path = {search_path}")
    types = Types({oid: PostgresType(*rest) for oid, *rest in rows(_TYPES)})
    castable = [one for one in types.values() if one.kind == "e" or one.name == "citext"]
    catalogue = Catalogue(
        "postgres",
        path,
        {(one.schema, one.name) for one in castable}
        | {(one.name,) for one in castable if one.schema in schemas},
        frozenset(rows(_CALLABLE_AS_FIELDS)[0][0]) - FUNCTIONS["postgres"],
    )
    relations = {}
    for oid, schema, name, comment, definition in rows(_RELATIONS):
        relation = relations[oid] = catalogue.add(schema, name, comment)
        relation.definition, relation.definition_path = definition, schemas
    for oid, name, type_oid, modifier, *rest in rows(_COLUMNS):
        if oid in relations:
            relations[oid].columns.append(Column(name, types.result_name(type_oid, modifier), *rest))
    for child, ancestor in rows(_ANCESTRY):
        if child in relations and ancestor in relations:
            relations[child].ancestors.append(relations[ancestor])
            relations[ancestor].descendants.append(relations[child])
    for oid, key in rows(_KEYS):
        if oid in relations:
            relations[oid].keys.append(key)
    return catalogue, types, search_path
