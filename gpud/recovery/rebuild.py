"""Rebuilds records from what a cloud lists. It does no I/O, and marks nothing for deletion."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct, structs
from msgspec.structs import replace

from gpud.clouds.interface import Image, Instance, Resource
from gpud.clouds.tags import Tags
from gpud.errors import UsageError
from gpud.images.model import IMAGE_PREFIX, SavedImage, Source
from gpud.machines.boot_source import UNKNOWN
from gpud.machines.model import (
    ADOPTED_PREFIX,
    Adoption,
    Copy,
    Disk,
    Launch,
    Machine,
    Spec,
    Status,
    Unread,
)
from gpud.machines.steps.drift import unpriced_offer
from gpud.policy.keys import HOOKS, WAITS
from gpud.policy.stop_reasons import StopReason
from gpud.recovery.leftovers import HOLDS_WORK
from gpud.recovery.model import ImageTagRecord, MachineTagRecord, TagRecord, unpack
from gpud.recovery.survey import Survey
from gpud.settings import Settings
from gpud.settings.policies import BLANK, apply_layer, keys_between
from pricing.offers import Requirements

_UNKNOWN_STOP = StopReason("other", "it was not running when it was recovered")


class ResourceGroup(Struct):
    """All the resources that are tagged with the id of one machine or image."""

    id: str
    resources: list[Resource]
    instances: list[Instance]
    images: dict[str, Image | None] = {}  # The listed images once read, with None for a failed one.

    @property
    def is_image(self) -> bool:
        return self.id.startswith(IMAGE_PREFIX)

    @property
    def may_hold_work(self) -> bool:
        return any(each.kind in HOLDS_WORK for each in self.resources)

    @property
    def tags(self) -> Tags:
        return max((each.tags for each in self._all), key=lambda tags: tags.generation)

    @property
    def tag_record(self) -> TagRecord | None:
        """The newest tag record. The resources may disagree, because a write can be cut short."""

        def recency(found: tuple[TagRecord, int]) -> tuple[object, ...]:
            record, generation = found
            rules = record.rules if isinstance(record, MachineTagRecord) else None
            return generation, rules.revision if rules else 0, record.claim

        records = [(record, x.tags.generation) for x in self._all if (record := unpack(x.memo))]
        return max(records, key=recency)[0] if records else None

    @property
    def machine_record(self) -> MachineTagRecord | None:
        return record if isinstance(record := self.tag_record, MachineTagRecord) else None

    @property
    def _all(self) -> list[Instance | Resource]:
        return [*self.instances, *self.resources]


def groups_in(survey: Survey) -> list[ResourceGroup]:
    resources, instances = defaultdict(list), defaultdict(list)
    for resource in survey.resources:
        resources[resource.tags.machine_id].append(resource)
    for instance in survey.instances:
        instances[instance.tags.machine_id].append(instance)
    # Groups with an instance come first, so that they keep a name that two groups share.
    ids = sorted({*resources, *instances}, key=lambda id: (not instances[id], id))
    return [ResourceGroup(id, resources[id], instances[id]) for id in ids]


def rebuild_image(group: ResourceGroup, survey: Survey, now: float) -> SavedImage | None:
    record = group.tag_record if isinstance(group.tag_record, ImageTagRecord) else None
    copies = _copies(group.resources, group.images, now)
    if not (copies and survey.traits):
        return None
    region = _home_of(copies, record.region if record else None)
    return SavedImage(
        id=group.id,
        name=group.tags.machine_name,
        owner=group.tags.owner,
        created_at=record.created_at if record else now,
        machine=record.machine if record else "",
        source=Source(
            machine_id=record.machine_id if record else "",
            disk_id="",
            place=survey.place(region),
            facts=replace(_facts_in(record), size_gb=_size(group.resources, copies)),
            fees=survey.traits.fees,
        ),
        recipe_digest=record.recipe_digest if record else None,
        is_automatic=bool(record and record.is_automatic),
        copies=copies,
    )


def rebuild_machine(
    group: ResourceGroup, survey: Survey, settings: Settings, now: float
) -> Machine | None:
    """Returns None if none of the machine's resources can hold work."""
    record = group.machine_record
    instance = max(
        group.instances, key=lambda i: (i.tags.generation, i.state != "stopped"), default=None
    )
    disks = _disks(group, survey, instance, now)
    is_adopted = group.id.startswith(ADOPTED_PREFIX)
    if not (disks and survey.traits) or (is_adopted and not instance):
        return None
    disk, tags = disks.pop(), group.tags
    offer = unpriced_offer(disk.place, "", "", "spot")
    if record:
        known = {"price_per_hour": record.accepted_price, "source": "its tags"}
        offer = replace(offer, **structs.asdict(record.shape), **known)
    elif instance:
        kind, market = instance.instance_type or "", instance.market or "spot"
        offer = unpriced_offer(disk.place, instance.zone, kind, market)
    machine = Machine(
        id=group.id,
        name=tags.machine_name,
        owner=tags.owner,
        created_at=now,
        spec=Spec(
            requirements=Requirements(**structs.asdict(record.needs)) if record else Requirements(),
            free_disk_gb=settings.defaults.disk_gb,
            policy=replace(settings.policy(None, {}), revision=0),
            scheduled_until=now,
        ),
        unread=Unread(0, None, {}),
        adoption=Adoption(instance=instance, is_guarded=True) if instance and is_adopted else None,
        place=disk.place,
        offer=replace(offer, zone=instance.zone) if instance else offer,
        instance=instance,
        disk=disk,
        old_disks=disks,
        launch=Launch(
            generation=tags.generation,
            sent_at=now,
            choice="it was recovered from its tags",
            fees=survey.traits.fees,
            image=disk.facts,
        ),
        status=Status(
            since=now, was_ready=True, used=True, saved_at=now, stop_reason=_UNKNOWN_STOP
        ),
    )
    if record:
        machine.spec.accepted_price, machine.spec.cuda = record.accepted_price, record.cuda
        machine.spec.wants_driver, machine.spec.rank_by = record.wants_driver, record.rank_by
        machine.purpose.group = record.group
        with contextlib.suppress(UsageError):  # The policy is then read from the guard later.
            _restore_policy(machine, record, settings)
    return machine


def _facts_in(record: TagRecord | None) -> Image:
    facts = record.boot.facts if record else UNKNOWN
    return replace(facts, arch=facts.arch or "x86_64")


def _restore_policy(machine: Machine, record: MachineTagRecord, settings: Settings) -> None:
    """Where these settings would give another policy, the difference becomes the machine's own."""
    if (rules := record.rules) is None:
        return
    name = rules.name if rules.name in settings.policies else None
    own = {key: value for key, value in rules.own.items() if key not in ("push", "pull")}
    pins = keys_between(settings.policy(name, own), apply_layer(BLANK, rules.in_force))
    own |= {key: value for key, value in pins.items() if key not in HOOKS}
    if record.is_for_jobs:  # A pool's warm machine would otherwise never stop.
        own = {key: value for key, value in own.items() if key not in WAITS}
    machine.spec.policy = replace(settings.policy(name, own), revision=rules.revision)
    machine.spec.policy_name, machine.spec.own_policy = name, own
    machine.unread = Unread(rules.revision, name, own)


def _disks(
    group: ResourceGroup, survey: Survey, instance: Instance | None, now: float
) -> list[Disk]:
    """Returns the disks of every generation. The last is the one that the machine will use."""
    record = group.machine_record
    facts = _facts_in(record)
    generations = {each.tags.generation for each in group.resources}
    ranked: list[tuple[tuple[int, int], Disk]] = []
    if instance:
        generations.discard(instance.tags.generation)
        in_use = Disk(token=instance.tags.token, place=survey.place(instance.region), facts=facts)
        in_use.id, in_use.size_gb = instance.disk_id, instance.disk_gb
        ranked.append(((2, 0), in_use))
    for generation in generations:
        of_generation = [each for each in group.resources if each.tags.generation == generation]
        copies = _copies(of_generation, group.images, now)
        # A launch that failed can leave a second disk, of which no copy is ever made.
        volumes = {each.tags.token: each for each in of_generation if each.kind == "disk"}
        token, region = (record and record.copied_disk) or ("", None)
        for volume in volumes.values():
            disk = Disk(token=volume.tags.token, place=survey.place(volume.region), facts=facts)
            disk.id, disk.size_gb = volume.id, volume.size_gb
            if volume.region in copies and (len(volumes) == 1 or disk.token == token):
                disk.copies, copies = copies, {}
            ranked.append(((1, generation), disk))
        if copies:
            if token in (each.tags.token for each in group.resources) or not token:
                # No disk can prove that it came from this made-up token, so only a person deletes
                # these copies.
                token = f"parked-{generation}"
            place = survey.place(_home_of(copies, region))
            disk = Disk(token=token, place=place, facts=facts, copies=copies, is_parked=True)
            disk.size_gb = _size(of_generation, copies)
            ranked.append(((int(disk.is_saved and not volumes), generation), disk))
    if not any(rank for (rank, _), _ in ranked):
        return []
    return [disk for _, disk in sorted(ranked, key=lambda each: each[0])]


def _copies(
    resources: list[Resource], images: Mapping[str, Image | None], now: float
) -> dict[str, Copy]:
    """Returns the copies by region. An unfinished one is resumed later, by its token."""
    failed = {each.tags.token for each in resources if each.kind == "image" and not images[each.id]}
    copies: dict[str, Copy] = {}
    for each in resources:
        if each.kind not in ("image", "snapshot") or each.tags.token in failed:
            continue
        image, earlier = images.get(each.id), copies.get(each.region)
        if earlier is None or (image and not earlier.ready_image):
            copies[each.region] = Copy(token=each.tags.token, asked_at=now, image=image)
    return copies


def _home_of(copies: dict[str, Copy], told: str | None) -> str:
    return max(sorted(copies), key=lambda name: (bool(copies[name].ready_image), name == told))


def _size(resources: list[Resource], copies: dict[str, Copy]) -> int | None:
    sizes = [each.size_gb for each in resources]
    sizes += [copy.image.size_gb for copy in copies.values() if copy.image]
    return max(filter(None, sizes), default=None)
