"""Gives a pool's queued jobs its warm machines, and grows and shrinks it."""

import itertools

from msgspec.structs import replace

from gpud.jobs.active_job import OpenJob
from gpud.jobs.choices import ROUND_S, accounts_of
from gpud.jobs.disposal import ask_disposal
from gpud.jobs.machines import (
    PARKED_AFTER,
    job_keys,
    make_machine,
    may_be_in_use,
    set_keys,
    standing_of,
)
from gpud.jobs.model import Pool
from gpud.machines import intents
from gpud.machines.evidence import was_never_opened
from gpud.machines.handle import Tracked
from gpud.machines.reconciler import Reconciler

LONGEST_PAUSE_S = 3600
ASK_AGAIN_S = 60


class OpenPool:
    def __init__(self, pool: Pool, reconciler: Reconciler) -> None:
        self.pool = pool
        self.refusal: str | None = None
        self._reconciler = reconciler
        self._world = reconciler.world
        self._asked: set[str] = set()
        self._free_since: dict[str, float] = {}
        self._asked_to_go: dict[str, float] = {}
        self._grows_at = 0.0  # in uptime
        self._bad_boots = 0
        self._stranded: set[str] = set()  # kept machines that have found no room
        self._is_hopeless = False  # the last of its requests was refused, with no machine up

    def machines(self) -> list[Tracked]:
        """With those that are being removed, as they count towards `max` until they are gone."""
        everything = self._reconciler.everything()
        return [each for each in everything if each.machine.made_for == self.pool.title]

    def review(self, queued: list[OpenJob], taken: set[str]) -> None:
        machines = self.machines()
        self._keep_least_up(machines)
        self._follow_requests(machines)
        free = [
            each for each in machines if not (each.machine.id in taken or each.machine.disposal)
        ]
        for tracked in [each for each in free if _is_warm(each)][: len(queued)]:
            queued.pop(0).take(tracked)
            free.remove(tracked)
        free_ids = {each.machine.id for each in free}
        now = self._world.clock()
        self._free_since = {
            each.machine.id: self._free_since.get(each.machine.id, now)
            for each in free
            if standing_of(each) == "ready"
        }
        coming = [each for each in free if each.machine.request]
        present = [each for each in machines if _counts_as_warm(each)]
        wanted = max(len(queued) - len(coming), self.pool.least - len(present))
        resting = [each for each in free if standing_of(each) == "at rest"]
        if wanted > 0 and self._world.clock.uptime() >= self._grows_at:
            self._grow(wanted, resting, len(machines))
        elif wanted <= 0:
            self._shrink([each for each in machines if each.machine.id in free_ids], len(present))
        self._tell(queued, machines, taken)

    def _keep_least_up(self, machines: list[Tracked]) -> None:
        up = [each.machine for each in machines if each.machine.may_be_billing]
        up.sort(key=lambda machine: (machine.own_policy.get("idle") != "off", machine.created_at))
        always = {machine.id for machine in up[: self.pool.least]}
        for tracked in machines:
            machine = tracked.machine
            own = {key: value for key, value in machine.own_policy.items() if key != "idle"}
            keys = own | job_keys(self._world, self.pool.idle_s)
            if machine.policy.park_after_s is None:
                keys |= {"park_after": PARKED_AFTER}
            if machine.id in always:
                keys |= {"idle": "off", "finished": "off"}
            if keys != machine.own_policy:
                set_keys(self._world, machine, keys)
                tracked.commit()
                tracked.nudge.set()

    def _follow_requests(self, machines: list[Tracked]) -> None:
        for tracked in machines:
            machine = tracked.machine
            if machine.id not in self._asked or standing_of(tracked) == "changing":
                continue
            self._asked.remove(machine.id)
            if _is_warm(tracked):
                self.refusal, self._bad_boots = None, 0
                self._stranded.discard(machine.id)
                continue
            if machine.was_ready and machine.id not in self._stranded:
                self._stranded.add(machine.id)
                if len(machines) < self.pool.most:
                    continue  # a new one can go anywhere
            self._is_hopeless = True
            self.refusal = str(machine.failure or f"{machine.name} stopped: {machine.stop_reason}.")
            pause_s = min(ROUND_S, 30 * tracked.seen.poll_s)
            if machine.disk and not machine.was_ready:  # which costs money each time
                self._bad_boots += 1
                pause_s = min(pause_s * 4**self._bad_boots, LONGEST_PAUSE_S)
                ask_disposal(tracked)
            self._grows_at = self._world.clock.uptime() + pause_s

    def _grow(self, wanted: int, resting: list[Tracked], size: int) -> None:
        pool = self.pool
        stranded = [each for each in resting if each.machine.id in self._stranded]
        resting = [each for each in resting if each not in stranded]
        for _ in range(min(wanted - len(resting), pool.most - size)):
            names = (f"{pool.name}-{n}" for n in itertools.count(1))
            name = next(each for each in names if self._reconciler.get(each) is None)
            template = replace(pool.template)
            set_keys(
                self._world, template, template.own_policy | job_keys(self._world, pool.idle_s)
            )
            resting.append(make_machine(self._reconciler, template, name, pool.title))
        for tracked in (resting + stranded)[:wanted]:
            machine = tracked.machine
            accounts = accounts_of(machine, pool.accounts)
            intents.ask_up_on(tracked, accounts, self._near(tracked), f"{pool.title} asks for it")
            self._asked.add(machine.id)

    def _near(self, tracked: Tracked) -> tuple[str, ...]:
        """A kept disk is not worth a copy to another region before any job needs it there."""
        disk, offer = tracked.machine.disk, tracked.machine.offer
        if not (disk and offer):
            return ()
        region = self._world.market.book.regions(disk.place.cloud).get(disk.place.region)
        return (offer.label, *(each.label for each in (region.offers if region else ())))

    def _shrink(self, free: list[Tracked], present: int) -> None:
        now, spare = self._world.clock(), present - self.pool.least
        for tracked in sorted(free, key=lambda each: each.machine.may_be_billing):
            machine, standing = tracked.machine, standing_of(tracked)
            if standing == "ready":
                report = tracked.seen.live_report
                is_cold = now - self._free_since.get(machine.id, now) >= self.pool.idle_s
                # A machine that has stopped by itself can no longer say what it holds.
                is_cold |= report is not None and report.stops_in_s == 0
                is_repeat = now < self._asked_to_go.get(machine.id, 0) + ASK_AGAIN_S
                if not is_cold or is_repeat or may_be_in_use(tracked):
                    continue
            elif standing != "at rest" or not was_never_opened(tracked):
                continue
            if _counts_as_warm(tracked):
                if spare <= 0:
                    continue
                spare -= 1
            self._asked_to_go[machine.id] = now
            ask_disposal(tracked)

    def _tell(self, queued: list[OpenJob], machines: list[Tracked], taken: set[str]) -> None:
        now, records = self._world.clock(), [each.machine for each in machines]
        if any(each.may_be_billing or each.id in taken for each in records):
            self._is_hopeless = False
        is_over = self._is_hopeless and not any(each.request for each in records)
        for each in queued:
            if self.refusal and is_over and now >= each.job.created_at + each.job.wait_s:
                each.end("failed", self.refusal)
                each.nudge.set()
            else:
                each.say(f"waiting for a machine of {self.pool.title}")
        if not (queued or self.pool.least):
            self.refusal, self._grows_at = None, 0
            self._stranded.clear()


def _is_warm(tracked: Tracked) -> bool:
    return standing_of(tracked) == "ready" and not tracked.machine.failure


def _counts_as_warm(tracked: Tracked) -> bool:
    """Towards `min`. So does one that a person or a limit has stopped, and that stays stopped."""
    machine = tracked.machine
    if machine.removing or machine.disposal:
        return False
    is_up = machine.request is not None or machine.may_be_billing
    return is_up or (machine.disk is not None and not machine.was_preempted)
