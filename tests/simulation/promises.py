"""Judges the daemon by what reaches the cloud and by what people asked for, not by its records."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from gpud.clouds.interface import Resource
from gpud.clouds.tags import Tags
from tests.simulation.cloud import WARNING_S
from tests.simulation.lab import DAY, HOUR

OWNER = "ada"
SECRET = "never-to-be-kept"
LOGIN = {"AWS_SECRET_ACCESS_KEY": SECRET}
IN_FLIGHT_S = 30  # a call that has left cannot be called back
BOOT_SLACK_S = 150  # how far the ledger may be out at each boot, as listings lag
UNDER_WAY = ("launching", "waiting", "moving")
AT_REST = ("stopped", "parked", "failed")


class Broken(AssertionError):
    """A promise was not kept."""


@dataclass
class Wishes:
    """What has been asked of one machine, and what has been put on it."""

    files: set = field(default_factory=set)
    is_removed: bool = False
    may_start_until: float = 0  # on the loop's clock
    may_restart: bool = False  # after a preemption
    start_times: list = field(default_factory=list)  # the next of each that nobody has overruled
    stoppable: set = field(default_factory=set)  # boots
    limit: float = 0
    pending_limit: float = 0  # of a command that is still under way
    move_limit: float = 0
    markets: set = field(default_factory=lambda: {"spot"})
    budget: float | None = None
    least_budget: float = math.inf


class Promises:
    def __init__(self, lab, most_machines):
        self.wishes = defaultdict(Wishes)  # by machine id
        self.images = {}  # by id: the files that it must have
        self.blind_s = 0  # how long the daemon could not look
        self.dip = 1  # the most that any price has fallen, as a factor
        self.faults = []
        self._lab, self._cloud = lab, lab.cloud
        self.most_machines = most_machines
        self._vms_checked = 0
        self._own_boots = set()  # those that gpud caused
        self._foreign = self._plant_foreign()
        for method in ("launch", "start", "stop", "delete"):
            setattr(self._cloud, method, self._watched(getattr(self._cloud, method)))

    def vm_of(self, machine_id):
        return next((vm for vm in self._cloud.live if vm.spec.tags.machine_id == machine_id), None)

    def allow_start(self, machine_id):
        self.wishes[machine_id].may_start_until = math.inf

    def allow_stop(self, machine_id):
        if vm := self.vm_of(machine_id):
            self.wishes[machine_id].stoppable.add((vm.id, vm.boots))

    def forbid_start(self, machine_id):
        wishes, now = self.wishes[machine_id], self._cloud.clock()
        wishes.may_start_until = self._lab.loop.time() + IN_FLIGHT_S
        wishes.may_restart = False
        wishes.start_times = [at + DAY * ((now - at) // DAY + 1) for at in wishes.start_times]

    def forget_the_records(self):
        """Spending starts from zero, and all that carries this owner is now this computer's."""
        self._foreign.discard(OWNER)
        for wishes in self.wishes.values():
            wishes.budget = None

    def check_secrets(self):
        """Every statement that the database is given from here on, and all that the cloud has."""
        self._lab.daemon.services.accounts.add_login(LOGIN)
        self._lab.daemon.services.store.db.conn.set_trace_callback(self.hear_text)
        for vm in self._cloud.vms[self._vms_checked :]:
            self.hear_text(repr(vm.spec))
        self._vms_checked = len(self._cloud.vms)

    def hear_text(self, text):
        self.require(SECRET not in text, "a secret has travelled")

    def check(self):
        self.check_secrets()
        machines = {view["id"]: view for view in self._lab.views()}
        images = {view["id"]: view for view in self._lab.images()}
        for machine_id, wishes in self.wishes.items():
            self._check_files(machine_id, wishes, machine_id in machines)
        for view in machines.values():
            self._check_view(view, self.wishes[view["id"]])
        for image_id, files in list(self.images.items()):
            self._check_image(image_id, files, images.get(image_id))
        owners = {each.tags.machine_id for each in self.ours() if each.kind != "firewall"}
        self.require(owners <= {*machines, *images}, "something bills that gpud does not show")
        self.require(self._foreign <= self._cloud.things.keys(), "another's disk was deleted")
        if self.faults:
            raise Broken(self.faults[0])

    def check_ledger(self, hours):
        now, vms = self._cloud.clock(), self._cloud.vms
        true_s = sum(vm.billed_s(now) for vm in vms)
        slack_s = self.blind_s * len(vms) + BOOT_SLACK_S * sum(vm.boots for vm in vms)
        is_close = abs(hours * HOUR - true_s) <= slack_s
        self.require(is_close, f"the ledger has {hours * HOUR:.0f} s of {true_s:.0f} s")

    def ours(self):
        return [each for name, each in self._cloud.things.items() if name not in self._foreign]

    def spent_on(self, machine_id):
        """On compute alone, at the lowest price that each instance can have had."""
        vms = [vm for vm in self._cloud.vms if vm.spec.tags.machine_id == machine_id]
        now = self._cloud.clock()
        return sum(vm.billed_s(now) / HOUR * vm.spec.offer.price_per_hour for vm in vms) * self.dip

    def require(self, holds, fault):
        if not holds:
            self.faults.append(fault)

    def _plant_foreign(self):
        """A colleague's disk, and one that another computer of this owner keeps."""
        for owner in ("bob", OWNER):
            tags = Tags(owner=owner, machine_id="m0", machine_name="lab", generation=1, token=owner)
            self._cloud.things[owner] = Resource(kind="disk", id=owner, region="east", tags=tags)
            self._cloud.contents[owner], self._cloud.sizes[owner] = set(), 100
        return set(self._cloud.things)

    def _check_files(self, machine_id, wishes, is_shown):
        if wishes.is_removed or not wishes.files:
            return
        self.require(is_shown, "work is lost: its machine has gone")
        for file in wishes.files:
            holders = {each.tags.machine_id for each in self._cloud.holds(file)}
            self.require(machine_id in holders, "work is lost: nothing holds a file")
        if vm := self.vm_of(machine_id):
            has_all = wishes.files <= self._cloud.contents[vm.disk]
            self.require(has_all, "work is lost: it booted from an older disk")

    def _check_view(self, view, wishes):
        vm = self.vm_of(view["id"])
        self._check_budget(view["id"], BOOT_SLACK_S + WARNING_S + 60, "it runs past its budget")
        if view["state"] in AT_REST:
            self.require(not self._is_own_run(vm), "it is shown as stopped while it runs")
            is_explained = view["reason"] != "it has no instance"
            self.require(is_explained, f"it is {view['state']}, and does not say why")
        if view["state"] not in (*UNDER_WAY, "stopping", "removing"):
            wishes.may_start_until = wishes.pending_limit = wishes.move_limit = 0

    def _check_image(self, image_id, files, view):
        if view and "denied" in (view["failure"] or ""):
            del self.images[image_id]  # the cloud refused to make it, and the user has been told
            return
        is_kept = view and view["state"] in ("saving", "ready")
        self.require(is_kept, "an image is lost: it failed or was removed")
        for region in view["regions"] if view else ():
            for file in files:
                places = {(each.tags.machine_id, each.region) for each in self._cloud.holds(file)}
                self.require((image_id, region) in places, "an image is lost: it lacks a file")

    def _is_own_run(self, vm):
        return vm and vm.state in ("starting", "running") and (vm.id, vm.boots) in self._own_boots

    def _watched(self, call):
        """Judges a call by its effect, even if its reply is then lost."""

        def watched(subject):
            before = {vm.id: (vm.boots, vm.state) for vm in self._cloud.live}
            try:
                return call(subject)
            finally:
                for vm in self._cloud.vms:
                    boots, state = before.get(vm.id, (0, "gone"))
                    if vm.state != "gone" and vm.boots > boots:
                        self._judge_boot(vm, is_launch=not boots)
                    elif state == "running" != vm.state and vm.cause == "api" and vm.is_working:
                        self._judge_stop(vm)

        return watched

    def _judge_boot(self, vm, is_launch):
        machine_id, offer = vm.spec.tags.machine_id, vm.spec.offer
        wishes = self.wishes[machine_id]
        is_asked = self._lab.loop.time() < wishes.may_start_until or wishes.may_restart
        is_scheduled = any(at < self._cloud.clock() for at in wishes.start_times)
        self.require(is_asked or is_scheduled, "it started unasked")
        if is_launch or not wishes.move_limit:  # a start that a move overtook is not the move's
            wishes.may_start_until, wishes.may_restart = 0, False

        if is_launch:
            limit = max(wishes.limit, wishes.pending_limit, wishes.move_limit)
            self.require(offer.price_per_hour <= limit + 1e-9, "it was launched above its limit")
            self.require(offer.market in wishes.markets, "it became on-demand unasked")
            wishes.limit = max(wishes.limit, wishes.move_limit)
        self._check_budget(machine_id, BOOT_SLACK_S, "it started with its budget spent")
        others = sum(bool(self._is_own_run(each)) for each in self._cloud.live)
        self.require(others < self.most_machines, "more machines run than the budget allows")
        self._own_boots.add((vm.id, vm.boots))

    def _check_budget(self, machine_id, slack_s, fault):
        """Each boot may run over by `slack_s`, at the dearest price."""
        if budget := self.wishes[machine_id].budget:
            vms = [vm for vm in self._cloud.vms if vm.spec.tags.machine_id == machine_id]
            over_s = self.blind_s + slack_s * sum(vm.boots for vm in vms)
            slack = over_s / HOUR * max((vm.spec.offer.price_per_hour for vm in vms), default=0)
            self.require(self.spent_on(machine_id) <= budget + slack, fault)

    def _judge_stop(self, vm):
        machine_id = vm.spec.tags.machine_id
        wishes = self.wishes[machine_id]
        is_asked = wishes.is_removed or (vm.id, vm.boots) in wishes.stoppable
        counted = self._lab.daemon.history.ledger.tables.spent("", machine_id).total
        is_spent = counted > 0.9 * wishes.least_budget
        self.require(is_asked or is_spent, "a working machine was stopped unasked")
