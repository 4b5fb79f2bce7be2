"""An agent on OpenAI's Responses: python openai_responses.py MODEL QUESTION"""

import sys
import uuid

from openai import OpenAI

from callwarden import Client


def ask(model: str, question: str) -> str:
    llm, warden, run = OpenAI(), Client(), uuid.uuid4().hex
    tools = warden.tools_for("openai-responses", strict=True)
    items = [{"role": "user", "content": question}]
    for _ in range(10):
        reply = llm.responses.create(model=model, input=items, tools=tools)
        turn = warden.run_turn("openai-responses", reply, run_id=run)
        if not turn.messages:
            return reply.output_text
        items += [*reply.output, *turn.messages]
    return "No answer in ten turns."


if __name__ == "__main__":
    print(ask(*sys.argv[1:]))
