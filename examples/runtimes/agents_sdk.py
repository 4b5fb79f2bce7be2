"""An agent on the OpenAI Agents SDK: python agents_sdk.py MODEL QUESTION"""

import asyncio
import sys
import uuid

from agents import Agent, FunctionTool, Runner
from agents.tool_context import ToolContext

from callwarden import AsyncClient


async def governed_tools(warden: AsyncClient, run_id: str) -> list[FunctionTool]:
    async def invoke(context: ToolContext, _arguments: str) -> str:
        turn = await warden.run_turn("openai-responses", context.tool_call, run_id=run_id)
        return turn.calls[0].text

    return [
        FunctionTool(tool["name"], tool.get("description", ""), tool["parameters"], invoke, tool["strict"])
        for tool in await warden.tools_for("openai-responses", strict=True)
    ]


async def ask(model: str, question: str) -> str:
    async with AsyncClient() as warden:
        agent = Agent(name="assistant", model=model, tools=await governed_tools(warden, uuid.uuid4().hex))
        return (await Runner.run(agent, question)).final_output


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])))
