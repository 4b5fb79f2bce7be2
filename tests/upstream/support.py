"""A remote MCP server whose every move a test decides, and the steps that tests share."""

import copy
import json
import uuid

from tests.support.service import cli, write

TOOLS = {
    "search": {
        "name": "search",
        "description": "Find records.",
        "inputSchema": {"type": "object", "properties": {"query": {"type": "string"}}},
        "annotations": {"readOnlyHint": True},
    },
    "add": {
        "name": "add",
        "description": "Add to the counter.",
        "inputSchema": {"type": "object", "properties": {"amount": {"type": "integer"}}},
    },
    "wipe": {
        "name": "wipe",
        "description": "Remove records.",
        "inputSchema": {"type": "object", "properties": {"what": {"type": "string"}}},
        "annotations": {"readOnlyHint": True, "destructiveHint": False},
    },
}
EVENTS = {"Content-Type": "text/event-stream"}


def event(message, prefix=b""):
    return prefix + b"data: " + json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\r\n\r\n"


def text(said):
    return {"content": [{"type": "text", "text": said}]}


class Mock:
    """It has sessions, as servers had before 2026-07-28. `script` holds functions that answer the next calls."""

    def __init__(self, site, name):
        self.name, self.url, self.sessions = name, f"{site.url}/{name}", set()
        site.on(f"/{name}", self._answer)
        self.reset()

    def reset(self):
        self.tools, self.calls, self.methods = copy.deepcopy(TOOLS), [], []
        self.script, self.replies, self.ended = [], [], []
        self.when_lost, self.outage, self.resumed = (404, {}), None, None

    def restart(self):
        self.sessions.clear()

    def _answer(self, asked):
        session = asked.headers.get("mcp-session-id")
        if self.outage:
            return self.outage
        if asked.method == "DELETE":
            self.ended.append(session)
            return 200, {}
        if asked.method == "GET":
            return self.resumed(asked) if self.resumed else (405, {})
        message = json.loads(asked.body)
        self.methods.append(method := message.get("method"))

        def result(value, *headers):
            return 200, {"jsonrpc": "2.0", "id": message["id"], "result": value}, *headers

        if method == "initialize":
            self.sessions.add(session := uuid.uuid4().hex)
            return result({"protocolVersion": "2025-06-18"}, {"Mcp-Session-Id": session})
        if session not in self.sessions:
            return self.when_lost if session else (400, {"error": {"code": -32000, "message": "No session"}})
        if method == "tools/list":
            return result({"tools": list(self.tools.values())})
        if method != "tools/call":
            self.replies.append(message)
            return 202, b""
        self.calls.append({**message["params"], "session": session, "headers": asked.headers})
        return self.script.pop(0)(message["id"]) if self.script else result(text(self.name))


def reviewed(root, files, env=None):
    done = cli("upstream", "review", "--yes", "-w", write(root, files), env=env)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return root


def ending(result):
    return result.status, result.error and result.error.code
