import asyncio
from types import SimpleNamespace

from gpud.machines.listings import Listings
from gpud.machines.model import Place

PLACE = Place(cloud="aws", account="1", region="us-east-2")


def test_those_who_ask_during_a_listing_share_the_next_one():
    async def burst():
        now, calls, may_answer = [1], [], asyncio.Event()

        async def call(*_):
            calls.append(now[0])
            await may_answer.wait()
            return []

        listings = Listings(SimpleNamespace(call_in=call), lambda: now[0])
        asking = []
        for _ in range(20):
            asking.append(asyncio.create_task(listings.get(PLACE, "ada", now[0] - 0.5)))
            await asyncio.sleep(0.001)
            now[0] += 1
        may_answer.set()
        return calls, [each.asked_at for each in await asyncio.gather(*asking)]

    assert asyncio.run(burst()) == ([1, 21], [1] + [21] * 19)
