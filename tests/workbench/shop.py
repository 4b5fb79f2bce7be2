"""The workspace that the workbench is tried on."""

SECRET = "secret-canary"
LIMIT = 'deny contains "At most 500." if { input.tool.name == "pay"; input.arguments.amount > 500 }'
INTERNS = 'hide contains "Not for interns." if "intern" in input.caller.roles'
ROWS = 'limits contains {"rows": 7} if input.tool.name == "login"'


def rules(*lines):
    return "\n".join(["package callwarden.rules", *lines, ""])


FILES = {
    "callwarden.yaml": "sources: {shop: {path: orders.csv, tenants: [acme, globex]}}",
    "orders.csv": "id,total\n1,20\n",
    "rego/rules.rego": rules(LIMIT, INTERNS, ROWS),
    "tools/shop.py": '''
        from callwarden_sandbox import Context, tool

        @tool(risk="read", tenants=["acme", "globex"])
        def pay(amount: int = 1, note: str = "") -> int:
            """Pay."""
            return amount

        @tool(risk="high", tenants=["acme"])
        def wire(amount: int) -> int:
            """Wire."""
            return amount

        @tool(risk="read", sensitive=["password"])
        def login(user: str, password: str) -> bool:
            """Log in."""
            return True

        @tool(risk="read", sources=["shop"])
        def report(ctx: Context) -> int:
            """Report."""
            ctx.query("SELECT total FROM orders")
            return 1
    ''',
    "tools/sql.yaml": """
        tools:
          - {name: run_sql, description: Query., risk: read, sql: {source: shop, free_form: true}}
    """,
}
