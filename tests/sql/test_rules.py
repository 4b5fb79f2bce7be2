"""Row and column rules hold for every query, on both engines."""

import random

import pytest

from callwarden_policy.data_rules import Parent, Tenancy
from callwarden_policy.errors import CallError, Failed
from tests.sql.accepted import ACCEPTED
from tests.sql.shop import ACME, SHOP, error, keep, mask, names, rows, rules, table

STRICT = rules(ACME, mask("customers", "card", "last4"), mask("*", "region", "deny"))


@pytest.fixture(scope="module")
def acme(shop):
    with shop.open(STRICT) as session:
        yield session


def test_tenancy_hides_what_it_cannot_filter(acme):
    assert "payroll" not in names(acme)
    assert rows(acme, "SELECT id FROM archive.orders") == [[1]]
    assert rows(acme, "SELECT code FROM parcels") == [["7"]]
    assert rows(acme, "SELECT count(*) FROM products") == [[2]]


def test_hidden_names_look_absent(acme):
    for hidden, absent in (
        ("payroll", "payrolx"),
        ("customers c WHERE region = ''", "customers c WHERE regiox = ''"),
    ):
        first, second = (error(acme, f"SELECT 1 FROM {text}").faults[0] for text in (hidden, absent))
        assert (first.code, first.accepted, first.nearest) == (second.code, second.accepted, second.nearest)
        assert "payroll" not in repr(second) and "region" not in repr(second)
    with pytest.raises(CallError, match="no table"):
        acme.describe_table("payroll")


def test_masks(acme):
    assert rows(acme, "SELECT * FROM customers ORDER BY id") == [
        [1, "acme", "Ada", "****1234"],
        [2, "acme", "Bo", None],
        [4, "acme", "Cy", "****"],
    ]
    assert rows(acme, "SELECT id FROM customers WHERE card LIKE '4111%' OR card = '123'") == []
    assert "4111" not in str(rows(acme, "SELECT c, c::text FROM customers c"))
    assert "4111" not in str(error(acme, "SELECT card::int FROM customers"))
    described = acme.describe_table("customers")["columns"]
    assert [column.get("masked") for column in described] == [None, None, None, "last4"]


def test_views_are_rebuilt_over_the_protected_tables(acme):
    assert rows(acme, "SELECT * FROM spend ORDER BY name") == [
        ["Ada", "****1234", "27.75"],
        ["Bo", None, "5.00"],
    ]
    assert rows(acme, "SELECT * FROM top_spend") == [["27.75"]]


@pytest.mark.parametrize(
    "rule", [("customers", "card", "deny"), ("orders", "*", "deny"), ("*", "total", "redact")]
)
def test_a_view_that_cannot_be_rebuilt_is_hidden(shop, rule):
    with shop.open(rules(mask(*rule))) as session:
        assert not {"spend", "top_spend"} & set(names(session))


def test_rules_on_a_view_itself(shop):
    with shop.open(rules(keep("spend", "total", "lt", 10), mask("spend", "name", "redact"))) as session:
        assert rows(session, "SELECT name, most FROM spend, top_spend") == [["****", "5.00"]]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM orders WHERE note::int > 0",
        "SELECT count(*) FROM orders WHERE id = 12 AND note::int > 0",
        "SELECT count(*) FROM orders WHERE 1 / (id - 12) > 0 OR ln(abs(id - 12)) > 0",
        "SELECT sum(note::int) FROM orders WHERE id > 0 GROUP BY note::int",
        "SELECT count(*) FROM orders GROUP BY note HAVING note::int > 0",
        "SELECT count(*) FROM orders a JOIN lines b ON a.note::int = b.qty",
        "SELECT * FROM (SELECT note::int AS n FROM orders) s WHERE n > 0",
        "SELECT count(*) FROM parcels WHERE code::int > 0",
        "SELECT code::int FROM parcels ORDER BY 1 LIMIT 1",
        "SELECT count(*) FROM lines WHERE qty IN (SELECT code::int FROM parcels)",
        "SELECT count(*) FROM lines JOIN parcels ON code::int = qty",
        "SELECT count(*) FROM spend WHERE (CASE WHEN name LIKE 'canary%' THEN name ELSE '1' END)::int > 0",
    ],
)
def test_no_expression_meets_a_hidden_row(acme, sql):
    table(acme, sql)


@pytest.mark.parametrize(
    ("rule", "ids"),
    [
        (("total", "eq", 20.5), [10]),
        (("total", "lt", "7.25"), [11]),
        (("id", "le", 10.5), [10]),
        (("placed", "gt", "2025-02-01"), [12, 13]),
        (("placed", "ge", "2025-03-09"), [13]),
        (("note", "eq", 2), [11]),
        (("note", "ne", "1"), [11, 12]),
        (("note", "eq", "x' OR '1' = '1"), []),
        (("note", "eq", "\\' :a $1 %s"), []),
        (("id", "in", (10, 13)), [10, 13]),
        (("id", "in", ()), []),
        (("NOTE", "not_in", ("1", "2")), [12]),
        (("note", "is_null"), [13]),
        (("note", "not_null"), [10, 11, 12]),
    ],
)
def test_row_filters(shop, rule, ids):
    with shop.open(rules(keep("Orders", *rule))) as session:
        assert rows(session, "SELECT id FROM orders WHERE id > :n ORDER BY id", n=0) == [[n] for n in ids]


def test_filters_are_anded_and_see_unmasked_values(shop):
    filters = keep("*", "tenant", "eq", "acme"), keep("orders", "total", "gt", 6)
    masks = mask("orders", "total", "null"), mask("orders", "total", "last4"), mask("orders", "id", "redact")
    with shop.open(rules(*filters, *masks, mask("*", "tenant", "deny"))) as session:
        result = table(session, "SELECT id, total FROM orders")
    assert result["rows"] == [["****", None]] * 2
    assert [column["type"] for column in result["columns"]] == ["VARCHAR", "DECIMAL(10,2)"]


def test_a_child_follows_the_filters_of_its_parent(shop):
    with shop.open(rules(ACME, keep("orders", "id", "ne", 10), mask("orders", "id", "null"))) as session:
        assert rows(session, "SELECT id FROM lines") == [[101]]


def parents(**links):
    return ACME.model_copy(
        update={"parents": {t: Parent(column=c, parent=p, parent_column="id") for t, (c, p) in links.items()}}
    )


@pytest.mark.parametrize(
    "rule",
    [
        keep("canary", "id", "eq", 1),
        keep("orders", "canary", "eq", 1),
        keep("*", "canary", "eq", 1),
        keep("orders", "id", "eq", "canary"),
        keep("orders", "placed", "eq", "canary"),
        keep("orders", "note", "eq", "canary\x00"),
        mask("canary", "*", "deny"),
        mask("orders", "canary", "null"),
        Tenancy(column="canary", tenant="acme"),
        Tenancy(column="tenant", tenant="acme", shared_tables=("canary",)),
        parents(lines=("canary", "orders")),
        parents(lines=("id", "lines")),
        parents(parcels=("line_id", "lines")),
    ],
)
def test_a_rule_that_does_not_fit_stops_everything(shop, rule):
    with pytest.raises(Failed) as caught:
        shop.open(rules(rule))
    assert caught.value.code == "policy_error"
    assert "canary" not in repr(caught.value.faults)


def test_the_tenant_comparison_is_exact(make_source, dialect):
    blind = "CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
    source = make_source(
        dialect,
        blind * (dialect == "postgres")
        + """
        CREATE TYPE firm AS ENUM ('acme', 'canary');
        CREATE TABLE numbers (t INTEGER); INSERT INTO numbers VALUES (7);
        CREATE TABLE ids (t UUID); INSERT INTO ids VALUES ('123e4567-e89b-12d3-a456-426614174000');
        CREATE TABLE labels (t firm); INSERT INTO labels VALUES ('acme'), ('canary');
        CREATE TABLE words (t VARCHAR COLLATE nocase, id VARCHAR COLLATE nocase);
        INSERT INTO words VALUES ('acme', 'k'), ('ACME', 'K'), ('007', 'b');
        CREATE TABLE child (word VARCHAR COLLATE nocase); INSERT INTO child VALUES ('k'), ('K');
        """,
    )
    counts = ", ".join(
        f"(SELECT count(*) FROM {name})" for name in ("numbers", "ids", "labels", "words", "child")
    )
    for tenant, expected in {
        "7": [1, 0, 0, 0, 0],
        "007": [0, 0, 0, 1, 0],
        "7.0": [0, 0, 0, 0, 0],
        "9" * 39: [0, 0, 0, 0, 0],
        "123e4567-e89b-12d3-a456-426614174000": [0, 1, 0, 0, 0],
        "123E4567-E89B-12D3-A456-426614174000": [0, 0, 0, 0, 0],
        "acme ": [0, 0, 0, 0, 0],
        "acme": [0, 0, 1, 1, 1],
    }.items():
        link = {"child": Parent(column="word", parent="words", parent_column="id")}
        with source.open(rules(Tenancy(column="t", tenant=tenant, parents=link))) as session:
            assert rows(session, f"SELECT {counts}") == [expected], tenant
            assert "canary" not in str(error(session, "SELECT enum_range(t) FROM labels"))


def test_a_generated_column_does_not_reveal_a_masked_one(make_source, dialect):
    kind = "STORED" if dialect == "postgres" else "VIRTUAL"
    script = f"CREATE TABLE t (pin VARCHAR, copy VARCHAR GENERATED ALWAYS AS (upper(pin)) {kind});"
    with make_source(dialect, script + "INSERT INTO t (pin) VALUES ('x')").open(
        rules(mask("t", "pin", "deny"))
    ) as session:
        assert rows(session, "SELECT * FROM t") == [[None]]


def outcome(session, sql):
    try:
        result = table(session, sql)
    except CallError as refused:
        return refused.status
    return result["columns"], sorted(result["rows"], key=repr)


@pytest.mark.parametrize("seed", range(3))
def test_an_answer_equals_the_answer_on_a_copy_with_only_what_the_caller_may_see(make_source, dialect, seed):
    chance = random.Random(seed)
    script = SHOP.replace(" PRIMARY KEY", "")
    for n in range(20, 50):
        tenant, region = chance.choice(["acme", "globex"]), chance.choice(["'EU'", "'US'", "NULL"])
        script += f"""
            INSERT INTO customers VALUES ({n}, '{tenant}', 'n{n}', '{chance.getrandbits(30)}9999', {region});
            INSERT INTO orders VALUES
                ({n}, '{tenant}', {chance.randint(20, 49)}, {n * 3}, DATE '2025-04-01' + {n}, '{n}');
            INSERT INTO lines VALUES ({n}, {chance.randint(20, 49)}, '{chance.choice("ab")}', {n});"""
    least, kind = chance.randint(1, 90), ["last4", "redact", "null"][seed]
    shown = {
        "last4": "'****' || CASE WHEN length(card) > 4 THEN right(card, 4) ELSE '' END",
        "redact": "'****'",
    }
    copy = f"""
        DELETE FROM customers WHERE tenant <> 'acme';
        DELETE FROM orders WHERE tenant <> 'acme' OR total < {least};
        DELETE FROM archive.orders WHERE tenant <> 'acme';
        DELETE FROM lines WHERE order_id NOT IN (SELECT id FROM orders);
        DELETE FROM parcels WHERE line_id NOT IN (SELECT id FROM lines);
        UPDATE customers SET card = {shown.get(kind, "NULL")} WHERE card IS NOT NULL;
        ALTER TABLE lines DROP COLUMN qty;
        DROP TABLE payroll"""
    given = rules(
        ACME, keep("orders", "total", "ge", least), mask("*", "card", kind), mask("lines", "qty", "deny")
    )
    with (
        make_source(dialect, script).open(given) as ruled,
        make_source(dialect, script + copy).open() as plain,
    ):
        for engine, sql in ACCEPTED:
            # PostgreSQL takes these two only on a real table.
            if engine == dialect and not (engine == "postgres" and ("ONLY public" in sql or "SAMPLE" in sql)):
                assert outcome(ruled, sql) == outcome(plain, sql), sql
