"""How every system is timed. Standard library only, since peers run it in their own environment."""

import asyncio
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

MODES = ("back to back", "paced", "throughput")
SECONDS = 4
PAUSE_SECONDS = 0.02
CLIENTS = 8
_WARM_UP = 5
_FEWEST_CALLS = 30


async def measure(call, modes=MODES):
    """`call(n)` makes the n-th call and checks its answer. It may block, or return an awaitable."""
    pauses = {"back to back": 0, "paced": PAUSE_SECONDS}
    return {
        mode: await (_latency(call, pauses[mode]) if mode in pauses else _throughput(call)) for mode in modes
    }


async def _latency(call, pause):
    times, end = [], time.monotonic() + SECONDS
    while time.monotonic() < end or len(times) < _WARM_UP + _FEWEST_CALLS:
        if pause:
            await asyncio.sleep(pause)
        began = time.perf_counter()
        if waiting := call(len(times) + (500_000 if pause else 0)):
            await waiting
        times.append((time.perf_counter() - began) * 1000)
    times = times[_WARM_UP:]
    p99 = statistics.quantiles(times, n=100, method="inclusive")[98]
    return {"p50": statistics.median(times), "p99": p99, "calls": len(times)}


async def _throughput(call):
    """Calls a second, from CLIENTS clients that each wait for their answer. A blocking client has a thread."""

    def blocking(first):
        number = first
        while time.monotonic() < end:
            call(number)
            number += 1
        return number - first

    async def client(first):
        if not waits:
            return await asyncio.get_running_loop().run_in_executor(threads, blocking, first)
        number = first
        while time.monotonic() < end:
            await call(number)
            number += 1
        return number - first

    if waits := call(0):
        await waits
    with ThreadPoolExecutor(CLIENTS) as threads:
        began = time.monotonic()
        end = began + SECONDS
        counts = await asyncio.gather(*(client((index + 1) * 50_000) for index in range(CLIENTS)))
    return sum(counts) / (time.monotonic() - began)
