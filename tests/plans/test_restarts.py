from tests.plans.workspace import FILES, plan, statuses, step
from tests.support.effects import counted_effects
from tests.support.service import cli, eventually, serving


def test_kill_in_the_middle_of_plans(tmp_path, place_state):
    place_state(tmp_path)
    members = ", ".join(f"'k{n}': {n}" for n in range(12))
    plans = {
        "acting": plan(
            step("before", "note", {"label": "before"}),
            step("cut", "note", {"label": "${before} cut", "pause": 60}),
            step("never", "note", {"label": "${cut} never"}),
        ),
        "reading": plan(
            step("first", "note", {"label": "first"}),
            step("slow", "echo", {"value": "${first}", "pause": 3}),
            step("last", "note", {"label": "${slow} last"}),
        ),
        # A map's order differs between processes, and must not make an item run twice.
        "held": plan(
            step("each", "note", {"label": "${item}"}, for_each=f"${{{{{members}}}.map(k, k)}}"),
            step("paid", "pay", {"label": "paid"}, after=["each"]),
            step("told", "note", {"label": "${paid} ${size(each)}"}),
        ),
    }
    with counted_effects(tmp_path) as effects:
        with serving(tmp_path, FILES) as service:
            key = service.key()
            client = service.connect(api_key=key)
            tasks = {"held": client.submit("run_plan", plans["held"])}
            held = next(
                each for each in client.watch_task(tasks["held"]) if each.status == "pending_approval"
            )
            tasks |= {name: client.submit("run_plan", plans[name]) for name in ("acting", "reading")}
            eventually(lambda: effects["before cut"] and client.get_task(tasks["reading"]).progress)
            service.process.kill()
            service.process.wait()

        with serving(tmp_path) as service:
            client = service.connect(api_key=key)
            service.client("acme", "ann", ("approver",)).approve(held.call_id)
            results = {name: client.wait_task(task, 60).result for name, task in tasks.items()}
            assert results["reading"].output["result"] == {"last": "first last"}
            assert results["held"].output["result"] == {"told": "paid 12"}
            doubt = results["acting"]
            assert (doubt.status, statuses(doubt)) == (
                "unknown",
                {"before": "ok", "cut": "unknown", "never": "not_run"},
            )
            assert client.run_plan(plans["acting"]).call_id == doubt.call_id
            again = client.run_plan({"resume": doubt.call_id})
            assert statuses(again) == statuses(doubt)
            settled = cli(
                "calls",
                "settle",
                "--workspace",
                tmp_path,
                doubt.output["steps"]["cut"]["call_id"],
                "happened",
            )
            assert settled.returncode == 0, settled.stderr
            assert set(statuses(client.run_plan({"resume": again.call_id})).values()) == {"ok"}

        once = [
            "before",
            "before cut",
            "null never",
            "first",
            "first last",
            "paid",
            "paid 12",
            *(f"k{n}" for n in range(12)),
        ]
        assert effects.counts() == dict.fromkeys(once, 1)
