"""An agent on Anthropic's Messages: python anthropic_messages.py MODEL QUESTION"""

import sys
import uuid

from anthropic import Anthropic

from callwarden import Client


def ask(model: str, question: str) -> str:
    llm, warden, run = Anthropic(), Client(), uuid.uuid4().hex
    tools = warden.tools_for("anthropic")
    messages = [{"role": "user", "content": question}]
    for _ in range(10):
        reply = llm.messages.create(model=model, max_tokens=4096, messages=messages, tools=tools)
        turn = warden.run_turn("anthropic", reply, run_id=run)
        if not turn.messages:
            return "".join(block.text for block in reply.content if block.type == "text")
        messages += [{"role": "assistant", "content": reply.content}, *turn.messages]
    return "No answer in ten turns."


if __name__ == "__main__":
    print(ask(*sys.argv[1:]))
