"""A result that is cut in the jail, whose route to PostgreSQL carries one connection at a time."""

from tests.data.support import ask, output, rows, workspace
from tests.support.postgres import postgres_server
from tests.support.service import serving


def test_the_rest_of_a_cut_result_is_not_waited_for(tmp_path):
    # Past the first 80 MB, each row takes minutes.
    slow = "SELECT count(*) FROM t a, t b, t c, t d WHERE a.n + b.n + c.n + d.n > t.n"
    query = f"SELECT repeat('x', 1000000), CASE WHEN n > 80 THEN ({slow}) END FROM t"
    with postgres_server() as server:
        url = server.create_database("cut", "CREATE TABLE t AS SELECT generate_series(1, 1000) AS n")
        with serving(tmp_path, workspace({"cut": {"postgres": url, "shared": True}})) as service:
            client = service.client()
            for _ in range(2):
                assert output(ask(client, "cut", query))
                assert rows(client, "cut", "SELECT 1.50") == [["1.50"]]
