"""A cloud in memory, with AWS's awkward rules, that records its calls and fails on request."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field

import asyncssh
from msgspec.structs import replace

from gpud.clouds.errors import NoCapacity, NotFound, OutcomeUnknown, Throttled
from gpud.clouds.interface import (
    Cloud,
    Image,
    Instance,
    LaunchSpec,
    QuotaRequest,
    Resource,
    StopRecord,
    Traits,
    UnmanagedVm,
)
from gpud.clouds.tags import Tags
from gpud.policy.model import Policy
from gpud.policy.stop_reasons import from_format_1
from gpud.settings.policies import BLANK
from pricing.offers import Fees, Offer
from pricing.quotas import Need, Quota

BOOT_S = 30
SHUTDOWN_S = 20
COPY_S = 25 * 60
FAIL_SAFE_S = 30 * 60
WARNING_S = 5 * 60
PRICES = {"east-a": 0.90, "east-b": 0.92, "west-a": 0.95, "north-a": 2.00}


def new_host_key():
    return asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode().strip()


@dataclass
class Vm:
    id: str
    spec: LaunchSpec
    disk: str
    launched_at: float
    policy: Policy
    state: str = "stopped"
    changed_at: float = 0
    cause: str | None = None
    boots: int = 0
    address: str | None = None
    host_key: str = field(default_factory=new_host_key)
    can_start: bool = True
    can_stop: bool = True
    disk_outlives: bool = True
    has_guard: bool = False
    is_working: bool = False
    is_reachable: bool = True
    has_gpu: bool = True
    quiet_since: float = 0
    allowance: tuple[float, str] | None = None  # when it runs out, and why
    scratch_short_gb: float | None = None
    uses_new_room: bool = True  # whether its file system grows with its disk
    past: list = field(default_factory=list)  # how listings showed it, and until when
    spans: list = field(default_factory=list)  # the guard's record: began, ended, working
    keys: set = field(default_factory=set)  # that open its login
    guest_until: float = 0  # when the key in `guest` stops working
    guest: str = ""
    memo: str = ""
    name: str = ""  # in the console

    @property
    def next_stop(self):
        """When the guard wants to stop it, and why."""
        wait_s = self.policy.attended_s if self.has_guard else FAIL_SAFE_S
        stops = [self.allowance] if self.allowance else []
        if not (self.is_working or self.policy.is_off):
            stops.append((self.quiet_since + wait_s, "idle: nobody has used it"))
        return (None, None) if self.scratch_short_gb else min(stops, default=(None, None))

    @property
    def stop_due_at(self):
        return self.next_stop[0]

    def billed_s(self, now):
        """From each boot until it had stopped."""
        states = [(until, shown.state) for until, shown in self.past] + [(now, self.state)]
        starts = [self.launched_at, *(until for until, _ in states)]
        return sum(
            until - began
            for began, (until, state) in zip(starts, states, strict=False)
            if state not in ("stopped", "gone")
        )

    def record(self, until):
        if self.state == "running" and self.has_guard:
            began = max(self.changed_at, self.spans[-1][1] if self.spans else 0)
            if self.spans and self.spans[-1][1:] == (began, self.is_working):
                began = self.spans.pop()[0]
            self.spans.append((began, until, self.is_working))


class FakeCloud(Cloud):
    name = "sandbox"
    traits = Traits(fees=Fees(0.08, 0.005, 0), poll_s=2, listing_lag_s=90)

    def __init__(self, clock):
        self.pricing = self.quotas = self.images = self.disks = self.peers = self
        self.keys = self.recovery = self.adoption = self.checks = self
        self.clock = clock
        self.account_id = "1111"
        self.prices = dict(PRICES)
        self.full = set()
        self.limits = {}  # by region: the limit and others' use, in vCPUs
        self.unfit = {}  # by zone
        self.tells = True  # whether it says when and why a VM stopped
        self.stock = {}  # vendors' images, by region and name
        self.shapes = {}  # by zone: how its offer differs
        self.sizes = {}
        self.copy_s = COPY_S
        self.on_call = lambda method: None
        self.calls = []
        self.failing = {}  # by method: the error that every call raises
        self.lost_replies = defaultdict(int)  # by method: how many more replies go missing
        self.unlisted_s = 0  # how long listings leave a new VM or image out
        self.stale_s = 0  # how far behind they show a VM's state
        self.setup = "done"  # how a recipe fares
        self.ignores_stops = False
        self.vms = []
        self.things = {}  # resources other than instances, by id
        self.contents = {}  # by disk or image
        self.unreadable = {}  # by region: the error of every listing
        self.writes_memos = True  # as the released version did not
        self.policies = {}  # the guard's copy, by image
        self._advanced_at = 0
        self._ready_at = {}
        self._copied_at = {}  # by token
        self._ids = itertools.count(1)

    # What tests look at and make happen.

    @property
    def live(self):
        self.advance()
        return [vm for vm in self.vms if vm.state != "gone"]

    @property
    def vm(self):
        (only,) = self.live
        return only

    def count(self, method):
        return self.calls.count(method)

    def kinds(self):
        return sorted([each.kind for each in self.things.values()] + ["instance"] * len(self.live))

    def boot(self, vm):
        self._change(vm, "starting", None)
        vm.boots += 1
        vm.address = f"127.0.0.{next(self._ids)}"
        vm.is_working = False
        if vm.allowance:  # even one that is spent gets its warning
            vm.allowance = max(vm.allowance[0], self.clock() + WARNING_S), vm.allowance[1]

    def work(self, vm, is_working=True):
        self.advance()
        vm.is_working, vm.quiet_since = is_working, self.clock()

    def preempt(self, vm):
        self._change(vm, "stopping", "preempted")
        vm.can_start = False

    def stop_in_console(self, vm):
        self._change(vm, "stopping", "api")

    def end(self, vm, cause):
        self._change(vm, "gone", cause)

    def resize(self, vm, instance_type):
        vm.spec = replace(vm.spec, offer=replace(vm.spec.offer, instance_type=instance_type))

    def add_stranger(self, name, owner=None, **traits):
        """A running VM that a person made, or another owner's gpud."""
        number = next(self._ids)
        tags = Tags(
            owner=owner or "", machine_id=f"m{number}", machine_name=name, generation=1, token=name
        )
        spec = LaunchSpec(
            offer=self._offers("east")[0],
            tags=tags,
            free_disk_gb=50,
            public_key="theirs",
            policy=BLANK,
            asked_at=self.clock(),
        )
        disk = self._add("disk", "east", tags)
        self.contents[disk], self.sizes[disk] = set(), 50
        vm = Vm(f"i-{number}", spec, disk, self.clock(), BLANK, name=name, **traits)
        self.vms.append(vm)
        self.boot(vm)
        vm.past.clear()
        return vm

    def holds(self, file):
        """The disks and complete images that have the file."""
        return [
            each
            for name, each in self.things.items()
            if file in self.contents.get(name, ()) and self.clock() > self._ready_at.get(name, 0)
        ]

    def advance(self):
        now = self.clock()
        last_at, self._advanced_at = self._advanced_at, now
        for vm in self.vms:
            if vm.state == "starting" and now > vm.changed_at + BOOT_S:
                self._change(vm, "running", None, at=vm.changed_at + BOOT_S)
                vm.quiet_since = vm.changed_at
                self.contents[vm.disk].add(vm.spec.tags.token)
            vm.record(min(now, vm.stop_due_at + 60) if vm.stop_due_at else now)
            if vm.state == "running" and vm.stop_due_at and now > vm.stop_due_at + 60:
                self._change(vm, "stopping", "guest", at=max(vm.stop_due_at + 60, last_at))
            if vm.state == "stopping" and now > vm.changed_at + SHUTDOWN_S:
                vm.past.append((vm.changed_at + SHUTDOWN_S, self._instance(vm)))
                vm.state, vm.address = "stopped", None

    # The interface.

    def account(self):
        return self.account_id

    def prices_version(self):
        return "1"

    def regions(self):
        self._called("regions")
        return sorted({zone.split("-")[0] for zone in self.prices})

    def offers(self, region):
        self._called("offers")
        return self._offers(region)

    def reprice(self, offer):
        self._called("reprice")
        return [each for each in self._offers(offer.region) if each.market == offer.market]

    def read_quotas(self, region):
        self._called("quotas")
        running = [
            vm for vm in self.live if vm.spec.offer.region == region and vm.state != "stopped"
        ]
        limit, used = self.limits.get(region, (1000, 0))
        facts = {
            "cloud": self.name,
            "region": region,
            "id": "spot",
            "name": "spot",
            "unit": "vCPUs",
        }
        return [Quota(**facts, limit=limit, used=used + 4 * len(running))]

    def needs(self, offer, quotas):
        return [Need(quota, offer.cpus) for quota in quotas]

    def request_quota(self, quota, new_limit):
        self._called("request_quota")
        return QuotaRequest(id="q-1", quota=quota, new_limit=new_limit, status="pending")

    def follow_quota_request(self, request):
        is_granted = self.limits[request.quota.region][0] >= request.new_limit
        return replace(request, status="granted" if is_granted else "pending")

    def stop_record(self, instance):
        vm = self._vm(instance.id)
        return (
            StopRecord(vm.changed_at, from_format_1(vm.next_stop[1]))
            if vm.cause == "guest" and self.tells
            else None
        )

    def allow_peers(self, instance, addresses):
        self._called("allow_peers")
        vm = self._vm(instance.id)
        assert vm.spec.group
        vm.admits = set(addresses)

    def grow_disk(self, instance, size_gb):
        self._called("grow_disk")
        vm = self._vm(instance.id)
        if vm.scratch_short_gb and vm.uses_new_room:
            added_gb = size_gb - self.sizes[vm.disk]
            vm.scratch_short_gb = max(vm.scratch_short_gb - added_gb, 0) or None
        self.sizes[vm.disk] = size_gb
        self._reply("grow_disk")

    def launch(self, spec):
        self._called("launch")
        vm = next((vm for vm in self.vms if vm.spec.tags == spec.tags), None)
        if vm is None:
            region = spec.offer.region
            self._add("firewall", region, spec.tags, f"fw-{spec.tags.machine_id}-{region}")
            if spec.offer.zone in self.full:
                raise NoCapacity("no room")
            image = self.things.get(spec.image_id)
            is_stock = (region, spec.image_id) in self.stock
            if spec.image_id and not is_stock and (image is None or image.region != region):
                raise NotFound(f"{spec.image_id} does not exist")
            same_machine = [
                vm for vm in self.live if vm.spec.tags.machine_id == spec.tags.machine_id
            ]
            assert not same_machine, "two instances of one machine"
            disk = self._add("disk", region, spec.tags)
            self.contents[disk] = set(self.contents[spec.image_id]) if spec.image_id else set()
            self.sizes[disk] = spec.disk_gb or self.sizes.get(spec.image_id, spec.free_disk_gb)
            self._add("request", region, spec.tags)
            # A disk that never booted under gpud holds no policy to keep.
            policy = (spec.keeps_policy and self.policies[spec.image_id]) or spec.policy
            vm = Vm(
                f"i-{next(self._ids)}", spec, disk, self.clock(), policy, keys={spec.public_key}
            )
            vm.memo = spec.memo * self.writes_memos
            self.things[disk] = replace(self.things[disk], memo=vm.memo)
            self.vms.append(vm)
            self.boot(vm)
            vm.past.clear()
        self._reply("launch")
        return self._instance(vm)

    def instances(self, region, owner):
        self._called("instances", region)
        as_of = self.clock() - self.stale_s
        return [
            next((shown for until, shown in vm.past if until > as_of), None) or self._instance(vm)
            for vm in self.vms
            if (vm.spec.offer.region, vm.spec.tags.owner) == (region, owner) and self._is_listed(vm)
        ]

    def start(self, instance):
        self._called("start")
        vm = self._vm(instance.id)
        if vm.state == "stopped":
            if self.clock() < vm.changed_at + SHUTDOWN_S + 60:
                raise Throttled("IncorrectSpotRequestState")
            if vm.spec.offer.zone in self.full:
                raise NoCapacity("no room")
            assert vm.can_start
            self.boot(vm)
        self._reply("start")

    def stop(self, instance):
        self._called("stop")
        vm = self._vm(instance.id)
        if vm.state == "gone":
            raise NotFound(f"{vm.id} has been terminated")
        assert vm.can_stop
        if vm.state == "starting":
            raise Throttled("IncorrectInstanceState")
        if vm.state in ("running", "halted") and not self.ignores_stops:
            self._change(vm, "stopping", "api")
        self._reply("stop")

    def host_keys(self, instance):
        self._called("host_keys")
        return [self._vm(instance.id).host_key]

    def save_disk(self, region, disk_id, arch, tags):
        self._called("save_disk")
        if disk_id not in self.things and f"image-{tags.token}" not in self.things:
            raise NotFound(f"{disk_id} does not exist")
        is_machines_own = any(vm.spec.tags.machine_id == tags.machine_id for vm in self.vms)
        is_attached = any(vm.disk == disk_id for vm in self.live)
        assert not (is_machines_own and is_attached), "the old instance can still restart"
        return self._copy("save_disk", disk_id, region, tags)

    def copy_image(self, image, source, region, tags):
        self._called("copy_image")
        if image.id not in self.things:
            raise NotFound(f"{image.id} does not exist")
        assert self.things[image.id].region == source
        assert self.clock() > self._ready_at[image.id], "the image is not complete"
        return self._copy("copy_image", image.id, region, tags)

    def find_image(self, region, reference):
        self._called("find_image")
        if reference in self._ready_at and reference in self.things:
            is_ready = self.clock() > self._ready_at[reference]
            return Image(id=reference, ready=is_ready, size_gb=self.sizes[reference])
        if (region, reference) not in self.stock:
            raise NotFound(f"{region} has no image {reference}")
        self.contents[reference] = set()
        return self.stock[region, reference]

    def _copy(self, method, source_id, region, tags):
        image = self._add("image", region, tags, f"image-{tags.token}")
        for part in "ab":
            self._add("snapshot", region, tags, f"snapshot-{part}-{tags.token}")
        if image not in self.contents:
            self.contents[image] = set(self.contents[source_id])
            self.sizes[image] = self.sizes[source_id]
        on_disk = next((vm.policy for vm in self.vms if vm.disk == source_id), None)
        self.policies.setdefault(image, on_disk or self.policies.get(source_id))
        self._copied_at.setdefault(tags.token, self.clock())
        ready_at = self._ready_at.setdefault(image, self.clock() + self.copy_s)
        self._reply(method)
        return Image(id=image, ready=self.clock() > ready_at, size_gb=self.sizes[image])

    def resources(self, region, owner):
        self._called("resources", region)
        hidden = {vm.spec.tags.token for vm in self.vms if not self._is_listed(vm)}
        since = self.clock() - self.unlisted_s if self.unlisted_s else math.inf
        hidden |= {token for token, at in self._copied_at.items() if at > since}
        instances = [
            Resource(
                kind="instance",
                id=vm.id,
                region=vm.spec.offer.region,
                tags=vm.spec.tags,
                memo=vm.memo,
            )
            for vm in self.live
        ]
        return [
            replace(each, size_gb=self.sizes.get(each.id))
            for each in [*self.things.values(), *instances]
            if (each.region, each.tags.owner) == (region, owner) and each.tags.token not in hidden
        ]

    def write_memo(self, resource, memo):
        self._called("write_memo")
        memo *= self.writes_memos
        if resource.kind == "instance":
            self._vm(resource.id).memo = memo
        elif resource.id in self.things:
            self.things[resource.id] = replace(self.things[resource.id], memo=memo)
        else:
            raise NotFound(f"{resource.id} does not exist")

    def authorize_key(self, instance, public_key):
        self._called("authorize_key")
        vm = self._vm(instance.id)
        vm.guest, vm.guest_until = public_key, self.clock() + 60

    def unmanaged_vms(self, region, owner):
        self._called("unmanaged_vms", region)
        return [
            UnmanagedVm(
                **{key: getattr(vm.spec.offer, key) for key in _WHERE_AND_WHAT},
                id=vm.id,
                name=vm.name,
                state=vm.state,
                has_gpu=vm.has_gpu,
                owner=vm.spec.tags.owner or None,
            )
            for vm in self.live
            if vm.spec.offer.region == region and vm.spec.tags.owner != owner
        ]

    def adopt(self, stranger, tags):
        self._called("adopt")
        vm = self._tag(self._vm(stranger.id), tags)
        self._reply("adopt")
        return self._instance(vm)

    def release(self, instance):
        self._called("release")
        self._tag(self._vm(instance.id), replace(instance.tags, owner=""))

    def _tag(self, vm, tags):
        vm.spec, vm.memo = replace(vm.spec, tags=tags), ""
        vm.past.clear()
        if vm.disk in self.things:
            self.things[vm.disk] = replace(self.things[vm.disk], tags=tags, memo="")
        return vm

    def delete(self, resource):
        self._called("delete")
        siblings = [vm for vm in self.live if vm.spec.tags == resource.tags]
        if resource.kind == "instance":
            requests = [each for each in self.things.values() if each.kind == "request"]
            assert resource.tags not in [each.tags for each in requests], "it would be replaced"
            self._change(self._vm(resource.id), "gone", "api")
            return self._reply("delete")
        if resource.kind == "disk" and siblings:
            raise Throttled("the disk is in use")
        if resource.kind == "request":
            for vm in siblings:
                vm.can_stop = False
                if vm.state == "stopped":
                    self._change(vm, "gone", vm.cause)
        self.things.pop(resource.id, None)
        return self._reply("delete")

    def _called(self, method, region=None):
        self.advance()
        self.calls.append(method)
        self.on_call(method)
        if method in self.failing:
            raise self.failing[method]
        if region in self.unreadable:
            raise self.unreadable[region]

    def _reply(self, method):
        if self.lost_replies[method]:
            self.lost_replies[method] -= 1
            raise OutcomeUnknown("the reply was lost")

    def _change(self, vm, state, cause, at=None):
        at = at or self.clock()
        vm.past.append((at, self._instance(vm)))
        vm.state, vm.cause, vm.changed_at = state, cause, at

    def _add(self, kind, region, tags, name=None):
        name = name or f"{kind}-{next(self._ids)}"
        self.things.setdefault(name, Resource(kind=kind, id=name, region=region, tags=tags))
        return name

    def _vm(self, name):
        return next(vm for vm in self.vms if vm.id == name)

    def _is_listed(self, vm):
        return self.clock() > vm.launched_at + self.unlisted_s

    def _offers(self, region):
        return [
            replace(
                Offer(
                    *(self.name, region, zone, "l4.small", market, price * factor),
                    *(self.clock(), "a test", *_L4),
                    unfit=self.unfit.get(zone),
                ),
                **self.shapes.get(zone, {}),
            )
            for zone, price in self.prices.items()
            for market, factor in (("spot", 1), ("on-demand", 3))
            if zone.startswith(region)
        ]

    def _instance(self, vm):
        return Instance(
            id=vm.id,
            tags=vm.spec.tags,
            region=vm.spec.offer.region,
            zone=vm.spec.offer.zone,
            state=vm.state,
            cause=vm.cause,
            address=vm.address,
            private_address=vm.address,
            disk_id=None if vm.state == "gone" else vm.disk,
            disk_gb=self.sizes[vm.disk],
            stopped_at=vm.changed_at if vm.state == "stopped" and self.tells else None,
            can_stop=vm.can_stop,
            can_start=vm.can_start,
            disk_outlives=vm.disk_outlives,
            instance_type=vm.spec.offer.instance_type,
            market=vm.spec.offer.market,
            memo=vm.memo,
        )


_WHERE_AND_WHAT = ("region", "zone", "instance_type", "market")
_L4 = ("L4", 1, 24, 4, 16)
