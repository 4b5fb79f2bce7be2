"""The data, the queries and their right answers, the same for every system."""

ROWS = 1_000_000
TABLE = f"""
    CREATE TABLE orders AS
    SELECT i AS id, i * 7 % 50000 AS customer, 'region ' || i % 10 AS region,
           (i % 100000 / 100)::DECIMAL(10, 2) AS total, DATE '2025-01-01' + (i % 365)::INTEGER AS day
    FROM range({ROWS}) AS numbers(i)
"""
POINT = "SELECT * FROM orders WHERE id = {}"
TRIVIAL_TOOL = '''
from callwarden_sandbox import tool

@tool(risk="read")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''


def key(number):
    return number * 7919 % ROWS


def query(name, number):
    """A new text for each call, so that no system can reuse a plan or a guard's verdict."""
    if name == "point query":
        return POINT.format(key(number))
    if name == "group by":
        return f"SELECT region, count(*), sum(total) FROM orders WHERE id > {-1 - number} GROUP BY region"
    return f"SELECT * FROM orders WHERE id >= {number * 97} AND id < {number * 97 + 10_000}"


def check(name, number, rows):
    if name == "point query":
        assert [row[:2] for row in rows] == [[key(number), key(number) * 7 % 50000]], rows
    elif name == "group by":
        assert [row[1] for row in rows] == [ROWS // 10] * 10, rows
    else:
        assert (len(rows), rows[0][0]) == (10_000, number * 97), len(rows)
