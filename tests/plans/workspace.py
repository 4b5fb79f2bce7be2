"""A workspace for the tests of plans."""

TOOLS = '''
    import time
    from typing import Any

    from world import effect

    from callwarden_sandbox import Context, ToolError, tool

    @tool(risk="read")
    def echo(value: Any = None, pause: float = 0) -> Any:
        """Give back a value."""
        time.sleep(pause)
        return value

    @tool(risk="read")
    def add(a: int, b: int) -> int:
        """Add."""
        return a + b

    @tool(risk="read")
    def clock(pause: float) -> list:
        """Say when the call began and ended."""
        began = time.time()
        time.sleep(pause)
        return [began, time.time()]

    @tool(risk="read")
    def pages(cursor: int = 0, total: int = 5) -> dict:
        """List numbers, two on a page."""
        after = min(cursor + 2, total)
        return {"items": list(range(cursor, after)), "next": after if after < total else None}

    @tool(risk="read")
    def large(count: int, width: int = 1) -> dict:
        """Give many texts."""
        return {"texts": ["x" * width] * count}

    @tool(risk="read")
    def export(ctx: Context, text: str) -> dict:
        """Make a file."""
        return ctx.save_file("report.txt", text.encode(), "text/plain")

    @tool(risk="low")
    def note(label: str, pause: float = 0) -> str:
        """Write a note."""
        effect(label)
        time.sleep(pause)
        return label

    @tool(risk="read")
    def fail() -> None:
        """Fail."""
        raise ToolError("It is broken.", code="broken")

    @tool(risk="low")
    def spill(label: str) -> None:
        """Act, then fail."""
        effect(label)
        raise ToolError("It broke midway.")

    @tool(risk="high")
    def pay(label: str) -> str:
        """Pay somebody."""
        effect(label)
        return label

    @tool(risk="low", sensitive=["password"])
    def sign_in(user: str, password: str) -> bool:
        """Sign in."""
        return True

    @tool(risk="read", roles=["analyst"])
    def salaries() -> str:
        """Tell a secret."""
        return "the secret"
'''
PUBLISHED = """
    tools:
      - {name: run_sql, description: Query., risk: read, sql: {source: shop, free_form: true}}
      - name: double_sum
        description: Add, then double.
        risk: read
        parameters: {type: object, properties: {a: {type: integer}, b: {type: integer, default: 1}}, required: [a]}
        output: {type: integer}
        plan:
          steps:
            - {id: once, tool: add, arguments: {a: "${input.a}", b: "${input.b}"}}
            - {id: twice, tool: add, arguments: {a: "${once}", b: "${once}"}}
          result: ${twice}
      - name: note_and_pay
        description: Write a note, then pay.
        risk: low
        parameters: {type: object, properties: {label: {type: string}}, required: [label]}
        plan:
          steps:
            - {id: noted, tool: note, arguments: {label: "${input.label}"}}
            - {id: paid, tool: pay, arguments: {label: "${noted} paid"}}
      - name: guarded
        description: A plan that needs approval itself.
        risk: high
        parameters: {type: object, properties: {label: {type: string}}, required: [label]}
        plan: {steps: [{id: noted, tool: note, arguments: {label: "${input.label}"}}]}
      - name: payroll
        description: Uses a tool for analysts.
        risk: read
        plan: {steps: [{id: read, tool: salaries}]}
      - name: enter
        description: Sign in.
        risk: low
        parameters: {type: object, properties: {who: {type: string}, word: {type: string}}}
        plan: {steps: [{id: done, tool: sign_in, arguments: {user: "${input.who}", password: "${input.word}"}}]}
"""
RULES = """
    package callwarden.rules

    deny contains {"code": "forbidden_label", "message": "Not that label."} if {
        startswith(input.arguments.label, "forbidden")
    }

    budgets contains {"run": {"calls": 3}} if input.caller.subject == "thrifty"

    deny contains {"code": "spent", "message": "Enough."} if {
        input.caller.subject == "metered"
        input.tool.name == "add"
        input.usage.run.calls >= 3
    }
"""
FILES = {
    "callwarden.yaml": "venv: venv\nsources: {shop: {path: sales.csv, tenants: [acme]}}\n",
    "sales.csv": "month,region,total\n1,north,600\n1,O'Hare,400\n2,north,550\n2,O'Hare,300\n",
    "tools/things.py": TOOLS,
    "tools/published.yaml": PUBLISHED,
}


def step(id, tool, /, arguments=None, **more):
    """A trailing underscore lets a key be a Python keyword."""
    given = {key.rstrip("_"): value for key, value in more.items()}
    return {"id": id, "tool": tool, "arguments": arguments or {}, **given}


def plan(*steps, **more):
    return {"steps": list(steps), **more}


def statuses(result):
    return {name: each["status"] for name, each in result.output["steps"].items()}


def faults(result):
    return [(each.code, each.field) for each in result.error.faults]
