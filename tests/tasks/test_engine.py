"""The engine's contract, on a real DBOS in this process."""

import asyncio
import contextlib
import random
import sqlite3
from collections import Counter
from functools import partial

from callwarden.durable.engine import Engine
from callwarden.store.store import Store


def test_parallel_steps_get_their_own_records_in_whatever_order_they_start_again(tmp_path):
    ran, names = Counter(), [f"step {number}" for number in range(12)]

    async def work(name):
        ran[name] += 1
        if name == "step 3" and ran[name] == 1:
            raise ValueError("a private word")
        return name.upper()

    async def life(seed, last):
        with contextlib.closing(Store(tmp_path, "node")) as store:
            engine, got = Engine(store), asyncio.Future()

            async def workflow(_):
                order = random.Random(seed).sample(names, len(names))
                steps = (engine.step(name, partial(work, name)) for name in order)
                got.set_result(
                    dict(zip(order, await asyncio.gather(*steps, return_exceptions=True), strict=True))
                )
                if not last:
                    await asyncio.Future()

            engine.register("flow", workflow)
            await engine.start("flow", "one")
            await engine.start("flow", "one")
            try:
                return await asyncio.wait_for(got, 30)
            finally:
                await engine.stop()

    first = asyncio.run(life(1, last=False))
    assert isinstance(first.pop("step 3"), ValueError)
    assert asyncio.run(life(2, last=True)) == {name: name.upper() for name in names}
    assert ran == Counter([*names, "step 3"])
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        assert "private" not in "".join(database.iterdump())
