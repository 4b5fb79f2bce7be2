"""Killed processes are replaced, and nothing is left behind."""

import contextlib

import psutil
import pytest

from callwarden.client.errors import DeadlineExceeded
from tests.sandbox.jailed import FILES, Jailed, is_running
from tests.support.service import eventually, serving


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A service with one template, so that every process and descriptor can be accounted for."""
    with serving(tmp_path_factory.mktemp("recovery"), {"tools/run.py": FILES["tools/run.py"]}) as service:
        yield Jailed(service)


def layers(jailed):
    assert jailed.output("return 1") == 1
    [nsjail] = eventually(lambda: found if len(found := jailed.named("nsjail")) == 1 else None)
    [template] = nsjail.children()
    return {"nsjail": [nsjail], "template": [template], "spares": eventually(template.children)}


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def wait_until_gone(processes):
    eventually(lambda: not any(map(is_running, processes)))


@pytest.mark.parametrize("layer", ["spares", "template", "nsjail"])
def test_a_killed_process_is_replaced_for_every_waiting_call(own, background, layer):
    found = layers(own)
    kill(found[layer])
    wait_until_gone(found["spares"] + (found["template"] if layer != "spares" else []))
    calls = [background(own.output, "return 1") for _ in range(8)]
    assert [call.result() for call in calls] == [1] * 8


def test_a_call_whose_template_is_killed_fails_and_the_next_works(own, background):
    template = layers(own)["template"]
    call = background(own.call, "wait_for_signal()", "long_write")
    eventually(lambda: own.named("waiting"))
    kill(template)
    assert (call.result().status, call.result().error.code) == ("unknown", "tool_died")
    wait_until_gone(template)
    assert own.output("return 1") == 1


def test_nothing_leaks_over_hundreds_of_calls_however_they_end(own, background):
    service = psutil.Process(own.service.process.pid)

    def held():
        """A spare worker takes four descriptors, and their number varies."""
        spares = len(template.children())
        folders = len(list(own.service.state.glob("*.run/jail-*")))
        return service.num_fds() - 4 * spares, len(own.processes()) - spares, folders, spares > 8

    def call(number):
        code = ["return 1", "1 / 0", "os._exit(0)", "child(time.sleep, 30)", "time.sleep(30)"][number % 5]
        with contextlib.suppress(DeadlineExceeded):
            own.call(code, timeout=0.001 * (number % 37 + 1) if number % 5 == 4 or number % 7 == 0 else 60)

    def run(count):
        for future in [background(call, number) for number in range(count)]:
            future.result()

    [template] = layers(own)["template"]
    run(40)
    before = held()
    run(400)
    # Connections to OPA and to the database are pooled, and a pool may have grown.
    eventually(lambda: (now := held())[0] <= before[0] + 8 and now[1:] == (3, 1, False))


def test_killing_the_service_leaves_no_process(own, background):
    background(own.call, "subprocess.Popen(['sleep', '60'], start_new_session=True); wait_for_signal()")
    eventually(lambda: own.named("waiting"))
    processes = own.processes()
    own.service.process.kill()
    try:
        wait_until_gone(processes)
    finally:
        kill(processes)
