"""The workspace of the console's tests, and a visitor without a browser."""

import html
import re

import httpx

HOSTILE = (
    "\"'></textarea></title></pre><img id=pwned src=//evil.invalid/x onerror=alert(1)>"
    "<script>alert(1)</script>{{7*7}}"
)
"""It is printable, so it passes wherever a name does."""
INVISIBLE = "a\u202eb\u200bc\u2066d\U000e0041e\ufe0ff\u3164g"
MARKED = "aU+202EbU+200BcU+2066dU+E0041eU+FE0FfU+3164g"

SETTINGS = """
sources:
  shop: {path: data, shared: true}
  both: {path: data, tenants: [acme, globex]}
oidc:
  - {issuer: "ISSUER", audience: callwarden}
console:
  sign_in:
    - {issuer: "ISSUER", client_id: the-console, label: Example ID}
"""
FILES = {
    "data/orders.csv": "id,total\nA1,10\nA2,20\n",
    "tools/sql.yaml": """
        tools:
          - {name: run_sql, description: Query., risk: read, sql: {source: shop, free_form: true}}
          - {name: of_both, description: Both., risk: read, sql: {source: both, query: SELECT 1}}
          - {name: merger_plans, description: Theirs., risk: read, tenants: [globex], command: [cat]}
          - {name: payroll, risk: read, roles: [hr], egress: ["hr.example.com:443"], command: [cat]}
    """,
    "tools/things.py": f'''
        from typing import Literal
        from callwarden_sandbox import Context, ToolError, tool

        @tool(risk="read", description={HOSTILE + INVISIBLE!r})
        def echo(text: str, ctx: Context, fail: bool = False) -> dict:
            print(text)
            if fail:
                raise ToolError(text)
            ctx.save_file("page.html", text.encode(), "text/html")
            return {{"columns": [{{"name": text, "type": text}}], "rows": [[text], [{{text: text}}]]}}

        @tool(risk="read")
        def kinds(count: int, tags: list[str], size: Literal["S", "L"], exact: bool, note: str = "none") -> list:
            """Take one of each."""
            return [count, tags, size, exact, note]

        @tool(risk="read", sources=["shop"], egress=["granted.invalid:443"])
        def busy(url: str, ctx: Context) -> int:
            """Query, and ask for an address that is not granted."""
            import contextlib, urllib.request
            with contextlib.suppress(OSError):
                urllib.request.urlopen(url)
            return len(ctx.query("SELECT * FROM orders"))

        @tool(risk="low", repeatable=True)
        def post(text: str) -> str:
            """Post a line."""
            return text

        @tool(risk="high", sensitive=["card"])
        def pay(amount: int, card: str = "") -> str:
            """Pay."""
            return f"paid {{amount}}"

        @tool(risk="high")
        def send(fields: dict) -> str:
            """Send."""
            return "sent"

        @tool(risk="critical")
        def deploy(name: str) -> str:
            """Deploy."""
            return "deployed"
    ''',
    "rego/shared.rego": """
        package callwarden.rules

        # Globex asked for this.
        deny contains {"code": "too_much", "message": "At most 500."} if {
        \tinput.tool.name == "pay"
        \tinput.arguments.amount > 500
        }

        approvers contains 2 if input.arguments.amount == 222

        require_approval contains {"code": "quoted", "message": text} if some text in input.arguments.fields
    """,
    "rego/tenants/acme/own.rego": "package callwarden.rules\n\n# For acme alone.\n",
    "rego/tenants/globex/own.rego": "package callwarden.rules\n\n# For globex alone.\n",
}


def field(reply, name):
    return html.unescape(re.search(rf'name="{name}" value="([^"]*)"', reply.text)[1])


def text_of(reply):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", reply.text)).split())


class Visitor(httpx.Client):
    def __init__(self, service, scheme="http", **options):
        super().__init__(
            base_url=f"{scheme}://{service.http}/console/",
            follow_redirects=True,
            trust_env=False,
            timeout=60,
            **options,
        )

    def sign_in(self, key, onward=""):
        self.csrf = field(self.get("sign-in"), "csrf")
        reply = self.submit("sign-in", key=key, next=onward)
        if 'name="csrf"' in reply.text:
            self.csrf = field(reply, "csrf")
        return reply

    def by_issuer(self, onward=""):
        """The address that the issuer sends the browser back to."""
        start = re.search(
            r'href="([^"]*/oidc/start[^"]*)"', self.get("sign-in", params={"next": onward}).text
        )[1]
        away = self.get(html.unescape(start), follow_redirects=False).headers["location"]
        return self.get(away, follow_redirects=False).headers["location"]

    def submit(self, path, /, **form):
        return self.post(path, data={"csrf": self.csrf} | form)

    def read(self, path, /, **query):
        reply = self.get(path, params=query)
        assert reply.status_code == 200 and reply.url.path == f"/console/{path}", text_of(reply)
        return text_of(reply)

    @property
    def is_signed_in(self):
        return self.get("tools").url.path == "/console/tools"
