"""An agent on LangGraph, with Callwarden as its tool node: python langgraph_agent.py MODEL QUESTION"""

import sys
import uuid

from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph

from callwarden import Client


def ask(model: str, question: str) -> str:
    warden, run = Client(), uuid.uuid4().hex
    llm = ChatOpenAI(model=model).bind_tools(warden.tools_for("openai", strict=True))

    def think(state: MessagesState) -> dict:
        return {"messages": [llm.invoke(state["messages"])]}

    def act(state: MessagesState) -> dict:
        said = state["messages"][-1]
        # Calls that LangChain could not parse need their answers too.
        calls = [
            {"id": call["id"], "function": {"name": call["name"], "arguments": call["args"]}}
            for call in said.tool_calls + said.invalid_tool_calls
        ]
        reply = {
            "message": {"tool_calls": calls},
            "finish_reason": said.response_metadata.get("finish_reason"),
        }
        return {"messages": warden.run_turn("openai", reply, run_id=run).messages}

    graph = StateGraph(MessagesState).add_sequence([think, act]).add_edge(START, "think")
    graph.add_conditional_edges("act", lambda state: END if state["messages"][-1].type == "ai" else "think")
    return graph.compile().invoke({"messages": [question]}, {"recursion_limit": 20})["messages"][-1].text


if __name__ == "__main__":
    print(ask(*sys.argv[1:]))
