"""Gives a pool's queued jobs its warm machines, and grows and shrinks it."""

import itertools

from gpud.jobs.active_job import ActiveJob
from gpud.jobs.choices import ROUND_S, accounts_of
from gpud.jobs.model import Pool
from gpud.machines import intents
from gpud.machines.disposal import ask_disposal
from gpud.machines.evidence import was_never_opened
from gpud.machines.handle import MachineHandle
from gpud.machines.managed import (
    PARKED_AFTER,
    job_keys,
    make_machine,
    may_be_in_use,
    readiness_of,
    set_keys,
)
from gpud.machines.model import Event
from gpud.machines.reconciler import Reconciler

LONGEST_PAUSE_S = 3600
ASK_AGAIN_S = 60


class ActivePool:
    def __init__(self, pool: Pool, reconciler: Reconciler) -> None:
        self.pool = pool
        self.refusal: str | None = None
        self._reconciler = reconciler
        self._services = reconciler.services
        self._asked: set[str] = set()
        self._free_since: dict[str, float] = {}
        self._asked_to_go: dict[str, float] = {}
        self._grows_at = 0.0  # This is in uptime, which no correction of the clock moves.
        self._bad_boots = 0
        self._stranded: set[str] = set()  # These kept machines found no room to start.
        self._was_refused = False  # The last request was refused, and no machine is up.

    def machines(self) -> list[MachineHandle]:
        """Includes machines being removed, which count towards `max` until they are gone."""
        everything = self._reconciler.everything()
        return [each for each in everything if each.machine.purpose.made_for == self.pool.title]

    def drop_lost_machines(self, taken: set[str]) -> bool:
        """Returns whether the pool has changed, and must be stored.

        A disk that has gone was deleted by a person, or with a pool that only a backup still has.
        """
        pool, least = self.pool, self.pool.least
        for handle in self.machines():
            failure = handle.machine.status.failure
            is_lost = failure and failure.kind == "no_disk" and not handle.machine.disks
            if not is_lost or handle.machine.goal:
                continue
            if pool.least:
                again = f"gpud pool create {pool.name} --min {pool.least}"
                told = f"Its disk has gone, so {pool.title} keeps no machine up until `{again}`."
                handle.commit(Event("alert", told))
                pool.least = 0
            if handle.machine.id not in taken:
                ask_disposal(handle)
        return pool.least != least

    def review(self, queued: list[ActiveJob], taken: set[str]) -> None:
        machines = self.machines()
        self._keep_least_up(machines)
        self._follow_requests(machines)
        free = [x for x in machines if not (x.machine.id in taken or x.machine.disposal)]
        for handle in [each for each in free if _is_warm(each)][: len(queued)]:
            queued.pop(0).take(handle)
            free.remove(handle)
        now = self._services.clock()
        self._free_since = {
            each.machine.id: self._free_since.get(each.machine.id, now)
            for each in free
            if readiness_of(each) == "ready"
        }
        coming = [each for each in free if each.machine.request]
        present = [each for each in machines if _counts_as_warm(each)]
        wanted = max(len(queued) - len(coming), self.pool.least - len(present))
        resting = [each for each in free if readiness_of(each) == "at rest"]
        if wanted > 0 and self._services.clock.uptime() >= self._grows_at:
            self._grow(wanted, resting, len(machines))
        elif wanted <= 0:
            self._shrink(free, len(present))
        self._update_queued(queued, machines, taken)

    def _keep_least_up(self, machines: list[MachineHandle]) -> None:
        up = [each.machine for each in machines if each.machine.may_be_billing]
        up.sort(key=lambda each: (each.spec.own_policy.get("idle") != "off", each.created_at))
        always = {machine.id for machine in up[: self.pool.least]}
        for handle in machines:
            machine = handle.machine
            own = {key: value for key, value in machine.spec.own_policy.items() if key != "idle"}
            keys = own | job_keys(self._services, self.pool.idle_s)
            if machine.spec.policy.park_after_s is None:
                keys |= {"park_after": PARKED_AFTER}
            if machine.id in always:
                keys |= {"idle": "off", "finished": "off"}
            if keys != machine.spec.own_policy:
                set_keys(self._services, machine, keys)
                handle.commit()
                handle.wake_up.set()

    def _follow_requests(self, machines: list[MachineHandle]) -> None:
        for handle in machines:
            machine = handle.machine
            if machine.id not in self._asked or readiness_of(handle) == "changing":
                continue
            self._asked.remove(machine.id)
            if _is_warm(handle):
                self.refusal, self._bad_boots = None, 0
                self._stranded.discard(machine.id)
                continue
            if machine.status.was_ready and machine.id not in self._stranded:
                self._stranded.add(machine.id)
                if len(machines) < self.pool.most:
                    continue  # A new machine can launch anywhere, so the pool tries that at once.
            self._was_refused = True
            status = machine.status
            self.refusal = str(status.failure or f"{machine.name} stopped: {status.stop_reason}.")
            pause_s = min(ROUND_S, 30 * handle.observed.poll_s)
            if machine.disk and not machine.status.was_ready:  # Each failed boot costs money.
                self._bad_boots += 1
                pause_s = min(pause_s * 4**self._bad_boots, LONGEST_PAUSE_S)
                ask_disposal(handle)
            self._grows_at = self._services.clock.uptime() + pause_s

    def _grow(self, wanted: int, resting: list[MachineHandle], size: int) -> None:
        pool = self.pool
        stranded = [each for each in resting if each.machine.id in self._stranded]
        resting = [each for each in resting if each not in stranded]
        for _ in range(min(wanted - len(resting), pool.most - size)):
            names = (f"{pool.name}-{n}" for n in itertools.count(1))
            name = next(each for each in names if self._reconciler.get(each) is None)
            template = pool.template.copy()
            keys = template.spec.own_policy | job_keys(self._services, pool.idle_s)
            set_keys(self._services, template, keys)
            resting.append(make_machine(self._reconciler, template, name, pool.title))
        for handle in (resting + stranded)[:wanted]:
            machine = handle.machine
            accounts = accounts_of(machine, pool.accounts)
            intents.ask_up_on(handle, accounts, self._near(handle), f"{pool.title} asks for it")
            self._asked.add(machine.id)

    def _near(self, handle: MachineHandle) -> tuple[str, ...]:
        """Returns the offers in the disk's region, as a pool's disk is not worth moving."""
        disk, offer = handle.machine.disk, handle.machine.offer
        if not (disk and offer):
            return ()
        region = self._services.market.book.regions(disk.place.cloud).get(disk.place.region)
        return (offer.label, *(each.label for each in (region.offers if region else ())))

    def _shrink(self, free: list[MachineHandle], present: int) -> None:
        now, spare = self._services.clock(), present - self.pool.least
        for handle in sorted(free, key=lambda each: each.machine.may_be_billing):
            machine, readiness = handle.machine, readiness_of(handle)
            if readiness == "ready":
                report = handle.observed.live_report
                is_cold = now - self._free_since.get(machine.id, now) >= self.pool.idle_s
                # A machine that has stopped by itself can no longer say what it holds.
                is_cold |= report is not None and report.stops_in_s == 0
                is_repeat = now < self._asked_to_go.get(machine.id, 0) + ASK_AGAIN_S
                if not is_cold or is_repeat or may_be_in_use(handle):
                    continue
            elif readiness != "at rest" or not was_never_opened(handle):
                continue
            if _counts_as_warm(handle):
                if spare <= 0:
                    continue
                spare -= 1
            self._asked_to_go[machine.id] = now
            ask_disposal(handle)

    def _update_queued(
        self, queued: list[ActiveJob], machines: list[MachineHandle], taken: set[str]
    ) -> None:
        now, records = self._services.clock(), [each.machine for each in machines]
        if any(each.may_be_billing or each.id in taken for each in records):
            self._was_refused = False
        is_over = self._was_refused and not any(each.request for each in records)
        for each in queued:
            if self.refusal and is_over and now >= each.job.created_at + each.job.spec.wait_s:
                each.fail(self.refusal)
            else:
                each.set_reason(f"waiting for a machine of {self.pool.title}")
        if not (queued or self.pool.least):
            self.refusal, self._grows_at = None, 0
            self._stranded.clear()


def _is_warm(handle: MachineHandle) -> bool:
    return readiness_of(handle) == "ready" and not handle.machine.status.failure


def _counts_as_warm(handle: MachineHandle) -> bool:
    """Whether the machine counts towards `min`, as does one that a person or a limit stopped."""
    machine = handle.machine
    if machine.removing or machine.disposal:
        return False
    is_up = machine.request is not None or machine.may_be_billing
    return is_up or (machine.disk is not None and not machine.was_preempted)
