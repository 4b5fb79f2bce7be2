"""A scripted model on loopback. It answers in the format of the path: OpenAI's two, Anthropic's or Gemini's."""

import contextlib
import itertools
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
_numbers = itertools.count(1)


@dataclass
class Call:
    """`arguments` is a dict, or for OpenAI any text."""

    name: str
    arguments: dict | str
    id: str | None = None

    def __post_init__(self):
        self.id = f"call_{next(_numbers)}" if self.id is None else self.id

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


def reply(format, calls=(), text=None, cut_off=False):
    """A whole response, as the provider sends it."""
    return _REPLIES[format](calls, text, cut_off)


def _chat(calls, text, cut_off):
    listed = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.text}} for c in calls
    ]
    message = {"role": "assistant", "content": text} | ({"tool_calls": listed} if calls else {})
    reason = "length" if cut_off else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    return {
        "id": f"chatcmpl-{next(_numbers)}",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": usage | {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS},
    }


def _responses(calls, text, cut_off):
    said = {"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant", "status": "completed"}
    items = [said | {"content": [{"type": "output_text", "text": text, "annotations": []}]}] if text else []
    items += [
        {"type": "function_call", "id": f"fc_{c.id}", "call_id": c.id, "name": c.name, "arguments": c.text}
        for c in calls
    ]
    return {
        "id": f"resp_{next(_numbers)}",
        "object": "response",
        "created_at": 0,
        "model": "scripted",
        "status": "incomplete" if cut_off else "completed",
        "output": items,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def _anthropic(calls, text, cut_off):
    blocks = [{"type": "text", "text": text}] if text else []
    blocks += [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in calls]
    return {
        "id": f"msg_{next(_numbers)}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": blocks,
        "stop_reason": "max_tokens" if cut_off else "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def _gemini(calls, text, cut_off):
    parts = [{"text": text}] if text else []
    parts += [
        {"functionCall": {"id": c.id, "name": c.name, "args": c.arguments}, "thoughtSignature": "/v8A"}
        for c in calls
    ]
    content = {"role": "model", "parts": parts}
    return {"candidates": [{"content": content, "finishReason": "MAX_TOKENS" if cut_off else "STOP"}]}


_REPLIES = {"openai": _chat, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
_PATHS = {
    "/chat/completions": "openai",
    "/responses": "openai-responses",
    "/messages": "anthropic",
    ":generateContent": "gemini",
}


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.will()

    def will(self, *steps):
        """A step is a text, a list of Calls, a response, an HTTP status, or a function of the request."""
        self.steps, self.requests, self.headers = list(steps), [], []
        return self


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.headers.append(self.headers)
        format = next(name for end, name in _PATHS.items() if self.path.partition("?")[0].endswith(end))
        step = self.server.steps.pop(0) if self.server.steps else 400
        step, status = step(request) if callable(step) else step, 200
        if isinstance(step, int):
            status, step = step, {"error": {"message": f"The script answers {step}."}}
        elif not isinstance(step, dict):
            step = reply(format, text=step) if isinstance(step, str) else reply(format, step)
        body = json.dumps(step).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def scripted(*steps):
    """OpenAI's base URL is `model.url + "/v1"`; the others' is `model.url`."""
    with Model().will(*steps) as model:
        threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()
