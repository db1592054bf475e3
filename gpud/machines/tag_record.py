"""Builds the tag records from which a lost machine or image record can be recovered."""

from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpud.clouds.interface import Image
from gpud.clouds.tags import LONGEST_MEMO
from gpud.images.model import SavedImage
from gpud.machines.model import Machine, Terms
from gpud.policy.keys import HOOKS
from gpud.policy.transfers import TRANSFERS
from gpud.recovery.model import Boot, ImageTagRecord, MachineTagRecord, Needs, Rules, Shape, pack
from gpud.settings.policies import BLANK, keys_between
from gpud.store.identity import Claim
from pricing.offers import Offer

S = TypeVar("S", bound=Struct)


def launch_tag_record(machine: Machine, offer: Offer, facts: Image, claim: Claim) -> str:
    """Describes the machine as it will be after the launch, which then writes the tags itself."""
    return _pack_machine(machine, machine.terms, offer, facts, None, claim)


def machine_tag_record(machine: Machine, claim: Claim) -> str:
    assert machine.offer and machine.launch.image
    disk, terms = machine.disk, Terms(machine.spec.requirements, machine.spec.accepted_price)
    is_copied = disk and (disk.is_parked or machine.wants_park) and not machine.instance
    copied = (disk.token, disk.place.region) if disk and is_copied else None
    return _pack_machine(machine, terms, machine.offer, machine.launch.image, copied, claim)


def image_tag_record(image: SavedImage, claim: Claim) -> str:
    assert image.source
    record = ImageTagRecord(
        claim=claim,
        created_at=image.created_at,
        machine=image.machine,
        machine_id=image.source.machine_id,
        region=image.source.place.region,
        boot=_part(Boot, image.source.facts),
        recipe_digest=image.recipe_digest,
        is_automatic=image.is_automatic,
    )
    return pack(record)


def _pack_machine(
    machine: Machine,
    terms: Terms,
    offer: Offer,
    facts: Image,
    copied_disk: tuple[str, str] | None,
    claim: Claim,
) -> str:
    record = MachineTagRecord(
        claim=claim,
        accepted_price=float(terms.accepted_price),
        needs=_part(Needs, terms.requirements),
        shape=_part(Shape, offer),
        boot=_part(Boot, facts),
        rules=_rules(machine),
        cuda=machine.spec.cuda,
        wants_driver=machine.spec.wants_driver,
        rank_by=machine.spec.rank_by,
        group=machine.purpose.group,
        copied_disk=copied_disk,
        is_for_jobs=machine.purpose.made_for is not None,
    )
    shorter = replace(record, rules=None, needs=replace(record.needs, regions=()))
    return next((text for text in map(pack, (record, shorter)) if len(text) <= LONGEST_MEMO), "")


def _rules(machine: Machine) -> Rules | None:
    if machine.is_policy_unknown:
        return None
    private, own = (*HOOKS, *TRANSFERS), machine.spec.own_policy
    in_force = keys_between(BLANK, machine.spec.policy)
    return Rules(
        revision=machine.spec.policy.revision,
        name=machine.spec.policy_name,
        own={key: value for key, value in own.items() if key not in private},
        in_force={key: value for key, value in in_force.items() if key not in private},
        had_transfers=any(key in own and getattr(machine.spec.policy, key) for key in TRANSFERS),
    )


def _part(shape: type[S], whole: object) -> S:
    return shape(*(getattr(whole, field) for field in shape.__struct_fields__))
