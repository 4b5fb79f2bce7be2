"""Queries on the shop that must be accepted, one on each line."""
# ruff: noqa: E501

from tests.sql.shop import by_dialect

BOTH = r"""
SELECT ';' AS s, 'drop table x' AS "delete", '--' AS a, '/*' AS b, ':name' AS c, 'a\' AS d;
/* kpi /* nested */ ; */ SELECT 1 AS one -- ; DELETE FROM orders
SELECT E'a\'b\\' AS e, $$x'; --$$ AS d, $t$ $$ $t$ AS t, 'it''s' AS q, 1e3::float8 AS f, .5 AS h
WITH r AS (SELECT 'n' AS k UNION ALL SELECT 's') SELECT k FROM r
(SELECT 1) EXCEPT (SELECT 2)
(SELECT id FROM orders) UNION (SELECT id FROM customers) INTERSECT SELECT 1 ORDER BY id LIMIT 3
(SELECT id FROM orders) ORDER BY id DESC
((SELECT 1))
SELECT lock, cube, rollup FROM (SELECT 1 AS lock, 2 AS cube, 3 AS rollup) s GROUP BY lock, cube, rollup
VALUES (1, 'a'), (2, 'b')
TABLE products
WITH v(n) AS (VALUES (1)) SELECT n FROM v
WITH a AS MATERIALIZED (SELECT 1 AS x), b AS NOT MATERIALIZED (SELECT x FROM a) SELECT * FROM b
WITH orders AS (SELECT * FROM orders WHERE id > 10) SELECT count(*) FROM orders
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT sum(i) FROM n
WITH RECURSIVE n AS ((SELECT 1 AS i) UNION (SELECT i + 1 FROM n WHERE i < 3)) SELECT * FROM n
SELECT * FROM (WITH a AS (SELECT 1 AS x) SELECT x FROM a) s, (VALUES (2)) v(y)
SELECT * FROM (WITH a AS (SELECT 1 AS x) (SELECT x FROM a)) s
WITH a AS (SELECT 1 AS x) (SELECT x FROM a) UNION ALL (SELECT x FROM a)
SELECT percentile_cont(0.9) WITHIN GROUP (ORDER BY qty), mode() WITHIN GROUP (ORDER BY sku) FROM lines
SELECT count(*) FILTER (WHERE total > 6), count(DISTINCT tenant), string_agg(note, ',' ORDER BY id) FROM orders
SELECT id, sum(total) OVER w, lag(id, 1, 0) OVER w FROM orders WINDOW w AS (PARTITION BY tenant ORDER BY id)
SELECT sum(id) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND CURRENT ROW EXCLUDE TIES) FROM orders
SELECT count(*) OVER (ORDER BY placed RANGE BETWEEN INTERVAL '7' DAY PRECEDING AND CURRENT ROW) FROM orders
SELECT sum(id) OVER (ORDER BY id GROUPS (1) PRECEDING), ntile(2) OVER (ORDER BY id) FROM orders
SELECT tenant, region, grouping(tenant), count(*) FROM customers GROUP BY ROLLUP (tenant, region) ORDER BY 1, 2
SELECT count(*) FROM customers GROUP BY GROUPING SETS ((tenant), ()), CUBE (region) ORDER BY 1
SELECT DISTINCT ON (tenant) tenant, id FROM orders ORDER BY tenant, id DESC NULLS LAST
SELECT id FROM orders ORDER BY id OFFSET 1 ROWS FETCH FIRST 2 ROWS ONLY
SELECT id AS n FROM orders GROUP BY n HAVING count(*) > 0 ORDER BY n LIMIT ALL
SELECT * FROM lines JOIN products USING (sku) ORDER BY id
SELECT * FROM lines NATURAL LEFT JOIN products ORDER BY id
SELECT o.id, l.qty FROM (orders o JOIN lines l ON l.order_id = o.id) FULL JOIN products p ON p.sku = l.sku
SELECT j.title FROM (lines JOIN products USING (sku)) AS j ORDER BY 1
SELECT a.x, b.y FROM ((SELECT 1 AS x) a CROSS JOIN (SELECT 2 AS y) b)
SELECT c.id, x.n FROM customers c, LATERAL (SELECT count(*) AS n FROM orders WHERE customer_id = c.id) x ORDER BY 1
SELECT id FROM customers c WHERE EXISTS (SELECT 1 FROM orders WHERE customer_id = c.id AND region = 'EU') ORDER BY 1
SELECT id FROM orders WHERE total >= ALL (SELECT total FROM orders) OR id = SOME (SELECT 10) OR (id, 1) IN ((11, 1))
SELECT a, b, total FROM orders AS o(a, b)
SELECT archive.orders.id, orders.tenant FROM archive.orders
SELECT ID, Orders.Total, "note" FROM ORDERS
SELECT * FROM top_spend
SELECT 1 AS a, 2 AS a, 3 AS straße, 4 AS 数量, 5 AS lımıt
SELECT extract(year FROM placed), date_trunc('month', placed), placed + INTERVAL '1 day', date(placed) FROM orders
SELECT DATE '2025-01-01' - placed, TIMESTAMP '2025-01-01 10:00' AT TIME ZONE 'Asia/Tokyo' FROM orders
SELECT current_date > DATE '2020-01-01', current_timestamp IS NULL, now() ISNULL, localtimestamp NOTNULL
SELECT substring(name FROM 1 FOR 2), trim(BOTH 'A' FROM name), position('d' IN name), left(name, 1) FROM customers
SELECT overlay(name PLACING 'x' FROM 1 FOR 1), replace(name, 'a', 'b'), chr(65), floor(1.5), ceil(1.5) FROM customers
SELECT name LIKE 'A%' ESCAPE '!', name NOT ILIKE 'b%', name SIMILAR TO 'Bo', name ~ 'A', name !~ 'A' FROM customers
SELECT name ~~ 'A%', name !~~* 'a%', name ^@ 'A', name COLLATE "C" < 'B' FROM customers
SELECT CASE region WHEN 'EU' THEN 1 ELSE 0 END, coalesce(region, '-'), nullif(id, 1), greatest(id, 2) FROM customers
SELECT region IS DISTINCT FROM 'EU', id NOT BETWEEN 1 AND 2, (id > 1) IS NOT TRUE, (id > 1) IS UNKNOWN FROM customers
SELECT -id % 3, id ^ 2, id & 1, id | 1, ~id, id << 1, @id, id::text || 'x' FROM customers
SELECT CAST(total AS double precision), total::numeric(5, 1), id::character varying(9), id::int8 FROM orders
SELECT ARRAY[1, 2] @> ARRAY[1], ARRAY[1] && ARRAY[1], (ARRAY[1, 2, 3])[2:3], ARRAY(SELECT 1), 1 = ANY (ARRAY[1])
SELECT '{"a": {"b": 1}}'::json -> 'a' ->> 'b', upper('{"a": "x"}'::json ->> 'a')
SELECT * FROM generate_series(1, 3) AS g(n), unnest(ARRAY['a']) WITH ORDINALITY AS u(v, i) ORDER BY n
SELECT generate_series FROM generate_series(1, 2)
SELECT count(*) FROM orders TABLESAMPLE BERNOULLI (100) REPEATABLE (1) WHERE false
"""
DUCKDB = r"""
FROM products
FROM orders SELECT id WHERE total > 6 ORDER BY ALL
FROM (FROM orders) SELECT tenant, sum(total), GROUP BY ALL ORDER BY ALL DESC
SELECT * EXCLUDE (card) REPLACE (upper(name) AS name) RENAME (region AS area) FROM customers ORDER BY area, id
SELECT c.* EXCLUDE card FROM customers c
SELECT * LIKE 'c%' FROM customers
SELECT min(COLUMNS('id|total')), max(COLUMNS(* EXCLUDE (note))), count(COLUMNS(c -> c LIKE 't%')) FROM orders
SELECT m_id FROM (SELECT max(COLUMNS('(id)')) AS 'm_\1' FROM customers)
SELECT coalesce(*COLUMNS(['card', 'name'])) AS c, #1 FROM customers
SELECT id FROM orders QUALIFY row_number() OVER (PARTITION BY tenant ORDER BY id) = 1 ORDER BY id
SELECT id + 1 AS a, a * 2 AS b FROM orders WHERE a > 11
SELECT doubled: id * 2, n:id FROM o: orders
SELECT list_transform([1, 2], lambda x: x + id), list_reduce([1, 2], lambda a, b:a + b) FROM orders
SELECT list_filter([1, 2], x -> x > 1), list_transform([{'a': 1}], (s, i) -> s.a + i)
SELECT [x * id FOR x IN [1, 2, 3] IF x > 1], [x + i FOR x, i IN [4]] FROM orders
SELECT s.a, s.b.c, s['a'], (s).a, t.s.a, s.* FROM (SELECT {'a': 1, b: {c: 2}} AS s) t
SELECT {a:id}, {'b':id, first:id}, struct_pack(k := id), MAP {'k': id}['k'], map([1], [2]) FROM orders
SELECT name[1:id], name[:id], name[id:], name[-1], [1, 2, 3][1:3:2] FROM customers
SELECT name.upper(), c.name.lower().replace('a', 'b'), ('x').concat(name), main.len(name) FROM customers c
SELECT c FROM customers c
SELECT to_json(p)::VARCHAR FROM products p
PIVOT orders ON tenant IN ('acme', 'globex') USING sum(total) GROUP BY customer_id ORDER BY customer_id
SELECT acme FROM (PIVOT orders ON tenant IN ('acme') USING count(*) GROUP BY note) ORDER BY 1
WITH p AS (PIVOT lines ON sku IN ('a') USING sum(qty)) SELECT * FROM p ORDER BY id
SELECT p.a FROM lines PIVOT (sum(qty) FOR sku IN ('a', 'b' AS bee)) p ORDER BY id
SELECT * FROM (SELECT sku, qty FROM lines) PIVOT (sum(qty) AS q FOR sku IN ('a'))
PIVOT orders ON tenant USING sum(total) GROUP BY customer_id ORDER BY customer_id
WITH p AS (SELECT id, sku, qty FROM lines) SELECT * FROM (PIVOT p ON sku USING sum(qty)) ORDER BY id
UNPIVOT products ON sku, title INTO NAME k VALUE v
SELECT k, v FROM products UNPIVOT INCLUDE NULLS (v FOR k IN (sku, title))
SELECT a.id, b.id FROM orders a ASOF LEFT JOIN orders b ON a.placed > b.placed ORDER BY 1
SELECT id FROM lines SEMI JOIN products USING (sku) ANTI JOIN parcels ON line_id = id
SELECT * FROM products POSITIONAL JOIN payroll
SELECT b FROM (SELECT 1 AS a UNION ALL BY NAME SELECT 2 AS b)
SELECT range, unnest([1, 2]) FROM range(2)
SELECT a FROM (SELECT unnest({'a': 1}, recursive := true) AS u)
SELECT x, key FROM orders o, unnest([o.id]) t(x), json_each('{"k": 1}') ORDER BY x
SELECT n FROM orders, (SELECT id + 1 AS n) ORDER BY n
SELECT id_1, "count_star()" FROM (SELECT id, id, count(*) FROM orders GROUP BY id) ORDER BY 1
WITH RECURSIVE r(k, v) USING KEY (k) AS (SELECT 1, 1 UNION ALL SELECT k, v + 1 FROM recurring.r WHERE v < 3) FROM r
SELECT count(*) FROM orders USING SAMPLE 2 ROWS
SELECT count(*) FROM orders USING SAMPLE reservoir(2 ROWS) REPEATABLE (1)
SELECT id FROM orders ORDER BY id LIMIT 50%
SELECT arg_max(id, total), max(id, 2), quantile_cont(id, [0.5]), first(id ORDER BY id), count() FROM orders
SELECT list(DISTINCT tenant ORDER BY tenant), any_value(id), group_concat(note), histogram(tenant) FROM orders
SELECT last_value(note IGNORE NULLS) OVER (ORDER BY id), count(*) FILTER (id > 1) OVER () FROM orders
SELECT TRY_CAST(note AS INT), try(note::INT), if(id > 10, 1, 0), ifnull(note, ''), 7 // 2, 2 ** 3, 1 == 1 FROM orders
SELECT strftime(placed, '%Y'), date_diff('day', placed, placed), date_add(placed, INTERVAL 2 DAY) FROM orders
SELECT INTERVAL (id) DAY, year(placed), epoch_ms(placed), time_bucket(INTERVAL 1 WEEK, placed) FROM orders
SELECT json_extract('{"q1":7}', 'q' || '1')::INT, json_object('a', 1)::VARCHAR, 'ab' GLOB 'a*', 1 IN [1]
SELECT {'a': 1}::STRUCT(a BIGINT), [1]::INT[], 'a'::ENUM('a'), 1::HUGEINT, 1::UINT8, MAP {1: 2}::MAP(INT, INT)
SELECT [1.0, 2.0] <-> [1.0, 3.0], [1.0, 2.0] <=> [1.0, 3.0], 'a' COLLATE NOCASE = 'A', row(1, 2), typeof(1)
SELECT user, 1_000 FROM (SELECT 'ada' AS user)
"""
POSTGRES = r"""
SELECT tenant, count(*) FROM orders GROUP BY tenant ORDER BY count
SELECT count FROM (SELECT count(*) FROM orders) s
SELECT c.name FROM customers c GROUP BY c.id ORDER BY c.id
SELECT to_char(placed, 'YYYY-MM'), date_part('dow', placed), make_interval(days => id) FROM orders
SELECT row_to_json(p), (p).title, (p).* FROM products p
SELECT json_agg(title ORDER BY sku), jsonb_object_agg(sku, title), array_agg(DISTINCT sku) FROM products
SELECT j ? 'a', j ?| ARRAY['a'], j #>> '{a}', j @> '{}', j - 'a', j #- '{a}', j @? '$.a' FROM (SELECT '{"a": 1}'::jsonb j) s
SELECT e.key, e.value, r.a FROM jsonb_each_text('{"a": 1}') e, json_to_record('{"a": 1}') AS r(a int)
SELECT g FROM orders o CROSS JOIN LATERAL generate_series(1, o.customer_id) g ORDER BY 1
SELECT * FROM ROWS FROM (generate_series(1, 2), unnest(ARRAY['a'])) AS r(n, v)
SELECT id FROM ONLY public.orders WHERE id BETWEEN SYMMETRIC 12 AND 10
SELECT (placed, placed) OVERLAPS (DATE '2025-01-01', DATE '2025-02-01'), daterange(placed, NULL) @> placed FROM orders
SELECT pg_catalog.lower(name), name::pg_catalog.text, 1 OPERATOR(pg_catalog.+) 2, initcap(name) FROM customers
SELECT name ~* 'a', name LIKE ANY (ARRAY['A%']), |/ 4.0, 5 # 3, B'101'::text, X'1F'::int FROM customers
SELECT to_tsvector('english'::regconfig, title) @@ to_tsquery('bolt'), normalize(title, NFC) FROM products
SELECT concat_ws(',', VARIADIC ARRAY['a', 'b']), '1'::"char", 'a'::name, '1 day'::interval day to second
SELECT '10:00'::time(0) without time zone, '2025-01-01'::timestamp(3) with time zone, '1'::bit varying(3)::text
WITH RECURSIVE a AS (SELECT * FROM b), b AS (SELECT 1 AS x) SELECT x FROM a
WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT 1 FROM r) CYCLE n SET seen USING trail SELECT n, seen FROM r
SELECT id FROM orders ORDER BY tenant FETCH FIRST 1 ROW WITH TIES
SELECT EXISTS (TABLE products)
"""
ACCEPTED = by_dialect(*(text.strip().splitlines() for text in (BOTH, DUCKDB, POSTGRES)))
