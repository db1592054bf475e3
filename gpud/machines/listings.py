"""Shares listings of instances and resources, so that a region's machines cost one call."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct

from gpud.clouds.errors import PartlyListed
from gpud.clouds.interface import Instance, Resource
from gpud.machines.model import Place
from gpud.runtime.accounts import Accounts

LONGEST_TURN_S = 5  # A listing that hangs holds up the next for at most this long.
GATHER_S = 0.02


class InstanceListing(Struct, frozen=True):
    asked_at: float
    by_machine: dict[str, list[Instance]]
    gap: PartlyListed | None  # The listing says nothing about the zones in this error.


class Listings:
    def __init__(self, accounts: Accounts, clock: Callable[[], float]) -> None:
        self._accounts = accounts
        self._clock = clock
        self._latest: dict[tuple[Place, str], tuple[float, asyncio.Task[InstanceListing]]] = {}
        # These have not been sent yet.
        self._next: dict[tuple[Place, str], asyncio.Task[InstanceListing]] = {}
        self._resources: dict[tuple[Place, str], tuple[float, asyncio.Task[list[Resource]]]] = {}

    async def resources(self, place: Place, owner: str) -> tuple[float, list[Resource]]:
        """Returns the listing's time and its resources. Simultaneous callers share one call."""
        key = place, owner
        await asyncio.sleep(GATHER_S)
        asked_at, fetching = self._resources.get(key, (0, None))
        if fetching is None or not 0 <= self._clock() - asked_at < GATHER_S:
            call = self._accounts.call_in(place, lambda cloud: cloud.resources(place.region, owner))
            self._resources[key] = asked_at, fetching = self._clock(), asyncio.create_task(call)
        return asked_at, await asyncio.shield(fetching)

    async def get(self, place: Place, owner: str, newer_than: float) -> InstanceListing:
        """Returns a listing that was requested after `newer_than`."""
        key = place, owner
        asked_at, fetching = self._latest.get(key, (0, None))
        has_failed = fetching and fetching.done() and fetching.exception()
        if fetching is None or has_failed or not newer_than < asked_at <= self._clock():
            if key not in self._next:
                self._next[key] = asyncio.create_task(self._fetch(place, owner, fetching))
            fetching = self._next[key]
        return await asyncio.shield(fetching)

    async def _fetch(
        self, place: Place, owner: str, earlier: asyncio.Task[InstanceListing] | None
    ) -> InstanceListing:
        if earlier and not earlier.done():
            # Callers meanwhile share this fetch, so a burst of launches makes one call.
            await asyncio.wait([earlier], timeout=LONGEST_TURN_S)
        asked_at = self._clock()
        self._latest[place, owner] = asked_at, self._next.pop((place, owner))
        gap = None
        try:
            listed = await self._accounts.call_in(place, lambda c: c.instances(place.region, owner))
        except PartlyListed as error:
            listed, gap = error.found, error
        by_machine = defaultdict(list)
        for instance in listed:
            by_machine[instance.tags.machine_id].append(instance)
        return InstanceListing(asked_at, dict(by_machine), gap)
