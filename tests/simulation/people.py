"""The commands of a walk. Each tells the promises what was asked, once the daemon has agreed."""

import asyncio
import itertools
import math
from datetime import UTC, datetime

from tests.simulation.lab import MINUTE
from tests.simulation.promises import IN_FLIGHT_S, LOGIN, UNDER_WAY

IMAGES = ("torch", "jax")
REGIONS = ("east", "west", "north")
POLICY_KEYS = (
    {"idle": "3m"},
    {"idle": "off"},
    {"save_at_stop": "on", "keep_saves": "1"},
    {"save_every": "10m", "keep_saves": "2"},
    {"park_after": "5m"},
    {"push": "/code -> code", "pull": "results -> /results"},
)
MOVES = (
    {"filters": {"regions": ["west"]}},
    {"filters": {"regions": ["east"]}},
    {"filters": {"regions": ["north"]}, "wait": "20m"},
    {"filters": {"market": "on-demand"}},
    {"cheapest": True},
)


class People:
    def __init__(self, lab, promises, random):
        self._lab, self._promises, self._random = lab, promises, random
        self._numbers = itertools.count()

    async def up(self, name):
        options = self._random.choice(
            [{}, {}, {}, {"wait": "20m"}, {"filters": {"max_price": 0.93}}, {"recipe": "torch"}]
        )
        if self._lab.view(name) is None and self._random.random() < 0.3:
            options = {"filters": {"image": self._random.choice(IMAGES)}}
        plan = await self._lab.daemon.launches.plan(LOGIN, name, options)
        await self._read_the_prompt()
        is_joining = self._lab.state(name) in ("moving", "waiting")
        price = plan["offer"]["price_per_hour"]
        view = await self._lab.daemon.launches.up(LOGIN, name, options, price)
        wishes = self._promises.wishes[view["id"]]
        wishes.pending_limit = max(wishes.pending_limit, wishes.limit)
        wishes.limit = max(self._limit(name, price), wishes.limit * is_joining)
        self._promises.allow_start(view["id"])

    async def move(self, name):
        options = self._random.choice(MOVES)
        plan = await self._lab.daemon.moves.plan_move(name, options)
        await self._read_the_prompt()
        view = await self._lab.daemon.moves.move(name, options, plan["offer"]["price_per_hour"])
        wishes = self._promises.wishes[view["id"]]
        wishes.move_limit = max(
            wishes.move_limit, self._limit(name, plan["offer"]["price_per_hour"])
        )
        wishes.markets.add(plan["offer"]["market"])
        self._promises.allow_start(view["id"])
        self._promises.allow_stop(view["id"])

    async def stop(self, name):
        view = await self._lab.daemon.machines.stop(name)
        self._promises.allow_stop(view["id"])
        self._promises.forbid_start(view["id"])

    async def cancel(self, name):
        was_under_way = self._lab.state(name) in UNDER_WAY
        if (view := await self._lab.daemon.machines.cancel(name)) and was_under_way:
            self._promises.allow_stop(view["id"])
            if view["state"] not in UNDER_WAY:
                self._promises.wishes[view["id"]].may_start_until = (
                    self._lab.loop.time() + IN_FLIGHT_S
                )

    async def rm(self, name):
        view = await self._lab.daemon.machines.remove(name)
        self._promises.wishes[view["id"]].is_removed = True
        self._promises.forbid_start(view["id"])

    async def park(self, name):
        await self._lab.daemon.moves.park(name)

    async def work(self, name):
        access = await self._lab.daemon.machines.access(name)
        vm = self._promises.vm_of(self._lab.view(name)["id"])
        if vm and (vm.state, vm.address) == ("running", access["address"]):
            self.work_on(vm)

    def work_on(self, vm):
        file = f"file-{next(self._numbers)}"
        self._lab.cloud.work(vm)
        self._lab.cloud.contents[vm.disk].add(file)
        self._promises.wishes[vm.spec.tags.machine_id].files.add(file)

    async def set(self, name):
        await self._lab.daemon.policies.set_policy({}, name, self._random.choice(POLICY_KEYS))

    async def schedule(self, name):
        at = (self._lab.cloud.clock() // MINUTE + self._random.choice([2, 10])) * MINUTE
        self._promises.wishes[self._id(name)].start_times.append(at)
        keys = {"start_at": f"{datetime.fromtimestamp(at, UTC):%H:%M}"}
        await self._lab.daemon.policies.set_policy({}, name, keys)

    async def budget(self, name):
        machine_id, dollars = self._id(name), self._random.choice([0.2, 1, None])
        wishes = self._promises.wishes[machine_id]
        wishes.least_budget = min(wishes.least_budget, dollars or math.inf)
        wishes.budget = None
        await self._lab.daemon.policies.set_policy({}, name, {"budget": str(dollars or "off")})
        if (handle := self._lab.daemon.reconciler.get(name)) and handle.machine.spec.policy.budget:
            wishes.budget = max(
                handle.machine.spec.policy.budget, self._promises.spent_on(machine_id)
            )

    async def save(self, name):
        machine_id = self._id(name)
        files = set(self._promises.wishes[machine_id].files)
        view = await self._lab.daemon.images.save_image(name, self._random.choice(IMAGES))
        self._promises.images[view["id"]] = files

    async def build(self, _):
        builder, image = f"build-{next(self._numbers)}", self._random.choice(IMAGES)
        options = {"recipe": "torch"}
        await self._lab.daemon.images.build_image(LOGIN, image, builder, options, 0.90)
        if view := self._lab.view(builder):
            self._promises.wishes[view["id"]].limit = 0.90 * 1.25
            self._promises.allow_start(view["id"])

    async def copy(self, _):
        image, region = self._random.choice(IMAGES), self._random.choice(REGIONS)
        await self._lab.daemon.images.copy_image(image, region)

    async def rm_image(self, _):
        image, region = self._random.choice(IMAGES), self._random.choice([None, None, "west"])
        named = [each["id"] for each in self._lab.images() if each["name"] == image]
        await self._lab.daemon.images.remove_image(image, region)
        for image_id in () if region else named:
            self._promises.images.pop(image_id, None)

    def _id(self, name):
        return self._lab.daemon.reconciler.named(name).machine.id

    def _limit(self, name, price):
        cap = self._lab.daemon.reconciler.named(name).machine.terms.requirements.max_price
        return cap or 1.25 * price

    async def _read_the_prompt(self):
        await asyncio.sleep(self._random.choice([0, 0, 0, 0.3, 5]))
