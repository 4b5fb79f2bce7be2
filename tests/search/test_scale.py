import asyncio
import json
import time

from callwarden_policy.opa import access_cache
from callwarden_policy.opa.answers import AccessList
from callwarden_policy.opa.engine import Policy


def tools_file(numbers, default=1):
    parameters = {"type": "object", "properties": {"n": {"default": default}}}
    tools = (
        {
            "name": f"t{n}",
            "description": f"Report {n}.",
            "risk": "read",
            "parameters": parameters,
            "command": ["cat"],
        }
        for n in numbers
    )
    return "tools:\n" + "".join(f"  - {json.dumps(tool)}\n" for tool in tools)


def test_thousands_of_tools_are_searched_and_edited(start):
    service = start({"tools/a.yaml": tools_file(range(5000)), "tools/b.yaml": tools_file([9000])})
    client = service.client()
    assert len(client.list_tools()) == 5001
    assert client.search_tools("report 4321")[0].name == "t4321"

    service.edit({"tools/a.yaml": tools_file(range(4000, 5001)), "tools/b.yaml": tools_file([9000], True)})
    assert client.search_tools("report 5000")[0].name == "t5000"
    assert "t17" not in [tool.name for tool in client.search_tools("report 17")]
    assert client.call("t9000", {}).output["n"] is True
    [problem] = service.edit({"tools/c.yaml": tools_file([4000])})["problems"]
    assert problem.endswith("taken by tools/a.yaml:2")


def test_a_callers_lists_share_one_round_trip_until_it_expires(monkeypatch):
    trips = []

    class Client:
        async def access(self, caller, tools):
            trips.append(len(tools))
            await asyncio.sleep(0)
            answers = [{"hidden": ["no"] * (each["n"] == caller["n"]), "obligations": {}} for each in tools]
            return AccessList(revision="r", tools=answers)

    policy, tools = Policy(), [(n, {"n": n}) for n in range(5000)]
    policy.revision, policy._client = "r", Client()

    async def hidden(*callers):
        lists = await asyncio.gather(*(policy.access((n, {"n": n}), tools) for n in callers))
        return [n for answers in lists for n, answer in enumerate(answers) if answer.hidden]

    callers = [*range(12)] * 2
    assert asyncio.run(hidden(*callers)) == asyncio.run(hidden(*callers)) == callers
    assert trips == [5000] * 12
    later = time.monotonic() + access_cache.SECONDS
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert (asyncio.run(hidden(0)), len(trips)) == ([0], 13)
