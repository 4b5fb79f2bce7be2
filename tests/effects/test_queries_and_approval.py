"""An approver sees a call, not the queries that it will make."""

FILES = {
    "callwarden.yaml": "sources: {hr: {path: data, tenants: [acme]}}",
    "data/staff.csv": "name,age\nAnn,30\n",
    "data/salaries.csv": "name,amount\nAnn,10\n",
    "tools/t.py": """
        from callwarden_sandbox import Context, tool

        @tool(risk="high", sources=["hr"])
        def export(table: str, ctx: Context):
            return ctx.query(f"SELECT name FROM {table}")

        @tool(risk="low", sources=["hr"])
        def pay(amount: int): return amount

        @pay.rule
        def is_known(ctx: Context):
            return bool(ctx.query("SELECT name FROM staff"))
    """,
    "rego/hr.rego": """
        package callwarden.rules

        require_approval contains "Salaries need approval." if "salaries" in input.query.tables

        deny contains {"code": "too_much", "message": "Too much."} if input.arguments.amount > 500
    """,
}


def test_approval_of_a_call_does_not_cover_a_query_that_needs_its_own(start):
    service = start(FILES)
    client, approver = service.client(), service.client("acme", "boss", ["approver"])
    held = [client.call("export", {"table": table}) for table in ("staff", "salaries")]
    for each in held:
        approver.approve(each.call_id)
    staff, salaries = (client.wait(each.call_id) for each in held)
    assert staff.output == [{"name": "Ann"}]
    assert (salaries.status, salaries.error.code) == ("failed", "policy_denied")

    denied = client.call("pay", {"amount": 501})
    assert (denied.status, denied.error.code) == ("denied", "too_much")
