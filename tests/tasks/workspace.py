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
'''
SETTINGS = "venv: venv\n"
FILES = {"tools/work.py": TOOLS, "callwarden.yaml": SETTINGS}
