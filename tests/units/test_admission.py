import asyncio
import random
from collections import Counter

import pytest

from callwarden.pipeline.admission import Admission, Overloaded
from callwarden.workspace.settings import Concurrency


def test_tenants_take_turns():
    async def main():
        admission, order = Admission(Concurrency(running=1)), []

        async def call(tenant):
            await admission.enter(tenant)
            order.append(tenant)
            await asyncio.sleep(0)
            admission.leave(tenant)

        await asyncio.gather(*map(call, "aaaaabbc"))
        return "".join(order)

    assert asyncio.run(main()) == "aabcabaa"


@pytest.mark.parametrize("seed", range(20))
def test_the_bounds_hold_and_no_place_is_lost(seed):
    chance = random.Random(seed)
    admission = Admission(Concurrency(running=4, running_per_tenant=3, queued=6, queued_per_tenant=4))
    inside, endings = Counter(), Counter()

    async def call(tenant):
        await admission.enter(tenant)
        inside[tenant] += 1
        try:
            assert inside.total() <= 4 and inside[tenant] <= 3 and admission.queued <= 6 + 3
            for _ in range(chance.randrange(20)):
                await asyncio.sleep(0)
        finally:
            inside[tenant] -= 1
            admission.leave(tenant)

    async def main():
        tasks = []
        for _ in range(300):
            tasks.append(asyncio.create_task(call(chance.choice("aaabc"))))
            if chance.random() < 0.3:
                chance.choice(tasks[-12:]).cancel()
            await asyncio.sleep(0)
        endings.update(map(type, await asyncio.gather(*tasks, return_exceptions=True)))

    asyncio.run(main())
    assert set(endings) == {type(None), Overloaded, asyncio.CancelledError}
    assert (admission.running, admission.queued) == (0, 0)
