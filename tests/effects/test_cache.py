import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from callwarden.pipeline.cache import Cache, Entry
from callwarden.registry.declaration import Declaration
from tests.support.service import eventually

FILES = {
    "callwarden.yaml": "sources: {shop: {path: shop.csv, shared: true}}\n",
    "shop.csv": "region,total\neu,1\nus,2\n",
    "tools/reads.py": """
        import time
        from callwarden_sandbox import Context, ToolError, tool
        from world import effect

        @tool(risk="read", category="query")
        def report(name: str, ctx: Context, nap: float = 0, fail: bool = False) -> str:
            effect(name)
            time.sleep(nap)
            if fail:
                raise ToolError("No.")
            return ctx.subject

        @tool(risk="read", cache_seconds=1)
        def brief() -> float:
            return time.time()

        @tool(risk="read", cache_seconds=60, sources=["shop"])
        def total(ctx: Context) -> int:
            return ctx.query("SELECT sum(total) AS total FROM shop")[0]["total"]

        @tool(risk="low")
        def change() -> None:
            pass
    """,
    "tools/sql.yaml": """
        tools:
          - {name: regions, risk: read, cache_seconds: 60, sql: {source: shop, query: SELECT region FROM shop}}
          - {name: uncached, risk: read, sql: {source: shop, query: SELECT region FROM shop}}
    """,
    "rego/rules.rego": """package callwarden.rules
row_filters contains {"source": "shop", "table": "shop", "column": "region", "value": input.caller.attributes.region}
""",
}


@pytest.fixture
def agent(service, tenant):
    return service.client(tenant)


def is_hit(result):
    assert result.status == "ok", result
    return result.cache_age_seconds is not None


@pytest.mark.parametrize(
    ("declared", "seconds"),
    [
        ({}, 0),
        ({"category": "query"}, 300),
        ({"category": "analysis"}, 1800),
        ({"category": "query", "cache_seconds": 0}, 0),
        ({"category": "query", "risk": "low"}, 0),
    ],
)
def test_what_is_cached(declared, seconds):
    assert Declaration(**{"name": "t", "risk": "read"} | declared).seconds_cached == seconds


@pytest.mark.parametrize("declared", [{"risk": "low"}, {"risk": "read", "category": "export"}])
def test_exports_and_side_effects_cannot_ask_for_it(declared):
    with pytest.raises(ValueError, match="never cached"):
        Declaration(name="t", cache_seconds=5, **declared)


def test_a_hit_is_judged_recorded_and_states_its_age(service, effects, tenant, agent):
    first, second = (agent.call("report", {"name": tenant}) for _ in range(2))
    assert (is_hit(first), is_hit(second), second.output, effects[tenant]) == (False, True, "bot", 1)
    decision, outcome = service.audit(call_id=second.call_id)
    assert (decision["status"], outcome["details"]["cache_age_seconds"]) == (
        "allowed",
        second.cache_age_seconds,
    )
    assert not any(is_hit(agent.call("uncached")) for _ in range(2))
    service.edit({"rego/rules.rego": 'package callwarden.rules\ndeny contains "No." if true'})
    assert agent.call("report", {"name": tenant}).status == "denied"


def test_a_tool_that_sees_its_caller_is_cached_for_each(service, tenant):
    assert [service.client(tenant, name).call("report", {"name": tenant}).output for name in "ab"] == [
        "a",
        "b",
    ]


def test_a_query_is_shared_only_under_the_same_rules_in_one_tenant(service, tenant):
    callers = [(tenant, "a", "eu"), (tenant, "b", "eu"), (tenant, "c", "us"), (f"{tenant}-2", "a", "eu")]
    results = [
        service.client(*who, attributes={"region": region}).call("regions") for *who, region in callers
    ]
    assert [(is_hit(each), each.output["rows"]) for each in results] == [
        (False, [["eu"]]),
        (True, [["eu"]]),
        (False, [["us"]]),
        (False, [["eu"]]),
    ]


def test_changed_data_is_a_miss(service, agent):
    assert [is_hit(agent.call("total")) for _ in range(2)] == [False, True]
    (service.root / "shop.csv").write_text("region,total\neu,10\n")
    assert agent.call("total").output == 10


def test_a_side_effect_clears_its_own_tenant(service, tenant, agent):
    other = service.client(f"{tenant}-2")
    assert not any(is_hit(client.call("regions")) for client in (agent, other))
    agent.call("change")
    assert [is_hit(client.call("regions")) for client in (agent, other)] == [False, True]


def test_a_read_that_overlaps_a_side_effect_is_not_kept(effects, tenant, agent):
    with ThreadPoolExecutor(1) as threads:
        threads.submit(agent.call, "report", {"name": tenant, "nap": 1})
        eventually(lambda: effects[tenant])
        agent.call("change")
    assert not is_hit(agent.call("report", {"name": tenant, "nap": 1}))


def test_identical_calls_at_once_run_once_and_failures_are_not_kept(effects, tenant, agent):
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda _: agent.call("report", {"name": tenant, "nap": 0.5}), range(8)))
    assert (sum(map(is_hit, results)), effects[tenant]) == (7, 1)
    assert [agent.call("report", {"name": tenant, "fail": True}).status for _ in range(2)] == ["failed"] * 2
    assert effects[tenant] == 3


def test_entries_expire(agent):
    first = agent.call("brief").output
    assert eventually(lambda: agent.call("brief").output - first) > 0.5


def test_the_cache_is_bounded_in_bytes():
    async def make():
        return Entry(bytes(20_000), [], time.monotonic(), 60)

    async def main():
        cache = Cache(100_000)
        for key in range(50):
            await cache.get("acme", key, make)
        return [(await cache.get("acme", key, make))[1] for key in (49, 46, 45)]

    assert asyncio.run(main()) == [True, True, False]


@pytest.mark.parametrize("tool", ["total", "regions"])
def test_nothing_stored_outlasts_a_new_rule_on_its_tables(service, agent, tool):
    kept = agent.call(tool, idempotency_key="k")
    assert (is_hit(kept), is_hit(agent.call(tool)), agent.wait(kept.call_id).status) == (False, True, "ok")
    service.edit(
        {"rego/rules.rego": 'package callwarden.rules\ndeny contains "No." if "shop" in input.query.tables'}
    )
    assert (agent.call(tool).error.code, agent.wait(kept.call_id).error.code) == (
        "policy_denied",
        "rights_changed",
    )
