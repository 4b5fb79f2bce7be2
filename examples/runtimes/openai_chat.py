"""An agent on OpenAI's Chat Completions: python openai_chat.py MODEL QUESTION"""

import sys
import uuid

from openai import OpenAI

from callwarden import Client


def ask(model: str, question: str) -> str:
    llm, warden, run = OpenAI(), Client(), uuid.uuid4().hex
    tools = warden.tools_for("openai", strict=True)
    messages = [{"role": "user", "content": question}]
    for _ in range(10):
        reply = llm.chat.completions.create(model=model, messages=messages, tools=tools)
        turn = warden.run_turn("openai", reply, run_id=run)
        if not turn.messages:
            return reply.choices[0].message.content
        messages += [reply.choices[0].message, *turn.messages]
    return "No answer in ten turns."


if __name__ == "__main__":
    print(ask(*sys.argv[1:]))
