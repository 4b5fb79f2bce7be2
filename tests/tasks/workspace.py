"""A workspace for the tests of tasks, and ways to wait."""

from tests.support.service import eventually

TOOLS = '''
    import time

    from world import effect

    from callwarden_sandbox import Context, ToolError, tool

    @tool(risk="read")
    def count(ctx: Context, steps: int = 1, pause: float = 0, label: str = "") -> dict:
        """Count slowly."""
        if label:
            effect(label)
        for step in range(1, steps + 1):
            ctx.progress(step, steps, f"{label} step {step}")
            time.sleep(pause)
        return {"counted": steps, "label": label}

    @tool(risk="read")
    def rush(ctx: Context, steps: int) -> int:
        """Count quickly."""
        for step in range(1, steps + 1):
            ctx.progress(step, steps, "x" * 1000)
        return steps

    @tool(risk="read")
    def export(ctx: Context, name: str = "sales.csv", text: str = "a,b", media_type: str = "text/csv") -> dict:
        """Make a file."""
        return ctx.save_file(name, text.encode(), media_type)

    @tool(risk="read")
    def fail() -> None:
        """Fail."""
        raise ToolError("It is broken.", code="broken")

    @tool(risk="low")
    def note(ctx: Context, label: str, pause: float = 0) -> str:
        """Write a note."""
        effect(label)
        ctx.progress(1)
        time.sleep(pause)
        return label

    @tool(risk="high")
    def pay(ctx: Context, label: str, pause: float = 0) -> str:
        """Pay somebody."""
        effect(label)
        ctx.progress(1, 2, "paying")
        time.sleep(pause)
        return label

    @tool(risk="read", roles=["analyst"])
    def secret(ctx: Context) -> str:
        """Tell a secret."""
        ctx.progress(1, 1, "the secret")
        return "the secret"

    @tool(risk="read", limits={"wall_seconds": 600})
    def patient() -> str:
        """May take long."""
        return "done"

    # The conformance suite calls these.
    @tool(risk="read", description="Greets.")
    def greet(name: str = "") -> str:
        return f"Hello, {name}!"

    @tool(risk="read", description="Sleeps.")
    def slow_compute(seconds: float = 0, label: str = "") -> str:
        time.sleep(seconds)
        return label

    @tool(risk="read", description="Fails.")
    def failing_job() -> None:
        fail()
'''
SETTINGS = "venv: venv\n"
FILES = {"tools/work.py": TOOLS, "callwarden.yaml": SETTINGS}
RULES = """
    package callwarden.rules

    budgets contains {"caller": {"concurrent": 1}} if input.caller.subject == "one at a time"

    _notifies if input.tool.name == "send_notification"

    deny contains "Not you." if {
        _notifies
        input.caller.subject == "muted"
    }

    deny contains "No links." if {
        _notifies
        input.caller.subject == "linkless"
        contains(input.arguments.text, "http")
    }

    require_approval contains "Ask first." if {
        _notifies
        input.caller.subject == "watched"
    }
"""


def reaches(client, task, status):
    return eventually(lambda: (now := client.get_task(task)).status == status and now)


def reports(client, task):
    return eventually(lambda: (now := client.get_task(task)).progress and now)
