"""An agent on Gemini: python gemini.py MODEL QUESTION"""

import sys
import uuid

from google import genai

from callwarden import Client


def ask(model: str, question: str) -> str:
    llm, warden, run = genai.Client(), Client(), uuid.uuid4().hex
    tools = warden.tools_for("gemini")
    contents = [{"role": "user", "parts": [{"text": question}]}]
    for _ in range(10):
        reply = llm.models.generate_content(model=model, contents=contents, config={"tools": tools})
        turn = warden.run_turn("gemini", reply, run_id=run)
        if not turn.messages:
            return reply.text
        contents += [reply.candidates[0].content] if reply.parts else []
        contents += turn.messages
    return "No answer in ten turns."


if __name__ == "__main__":
    print(ask(*sys.argv[1:]))
