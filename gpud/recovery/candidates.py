"""Finds the VM that a person means to adopt, and drafts its record. It changes nothing."""

import asyncio
import contextlib
import re
import secrets
import uuid

from msgspec import Struct
from msgspec.structs import replace

from gpud import api
from gpud.clouds.errors import CloudError
from gpud.clouds.interface import Instance, UnmanagedVm
from gpud.errors import GpudError, UsageError, suggestion
from gpud.machines.boot_source import UNKNOWN
from gpud.machines.model import ADOPTED_PREFIX, Adoption, Launch, Machine, Place, Spec, Status
from gpud.machines.planning import LONGEST_NAME, check_name
from gpud.machines.services import Services
from gpud.machines.steps.drift import find_offer, needs_of, unpriced_offer
from gpud.recovery.survey import open_survey
from gpud.runtime.methods import Login
from gpud.settings.policies import LONGEST_TEXT, Value
from pricing.offers import Fees, Offer

BOX = Place("ssh", "", "")
_LOGIN_NAME = re.compile(r"\w[\w.@-]{0,63}", re.ASCII)
_ADDRESS = re.compile(r"[\w:][\w.:-]{0,252}", re.ASCII)


class Candidate(Struct, frozen=True):
    draft: Machine
    vm: UnmanagedVm | None  # This is None for an ssh:// box.


async def find_candidate(services: Services, login: Login, options: api.AdoptOptions) -> Candidate:
    owner, user = services.config.owner(), options.get("user")
    if user is not None and not _LOGIN_NAME.fullmatch(user):
        raise UsageError(f'"{user[:70]}" is not a login name.')
    if "box" in options:
        return Candidate(_box(services, options), None)
    if "stop_command" in options:
        raise UsageError("--stop-command is for an ssh:// box. A cloud stops its own VMs.")
    place, vm = await _find_vm(services, login, owner, options)
    offer = unpriced_offer(place, vm.zone, vm.instance_type, vm.market)
    with contextlib.suppress(CloudError):  # A missing price is looked up again later.
        offer = await find_offer(services, place, offer) or offer
    draft = _draft(services, options, vm.name or vm.id, place, offer)
    draft.launch.fees = (await services.accounts.of(place.cloud, place.account)).traits.fees
    draft.launch.on_demand_price = services.market.book.on_demand_price(offer)
    return Candidate(draft, vm)


async def _find_vm(
    services: Services, login: Login, owner: str, options: api.AdoptOptions
) -> tuple[Place, UnmanagedVm]:
    target, enabled = options.get("target", "").strip(), services.settings().clouds.enabled
    cloud, region = options.get("cloud", "").lower(), options.get("region", "").lower()
    if not enabled or cloud not in ("", *enabled):
        missing = f"{cloud[:40]} is not set up" if enabled else "No cloud is set up"
        raise UsageError(f"{missing}. Run `gpud init`.")
    problems: list[str] = []

    async def read(name: str) -> list[tuple[Place, UnmanagedVm]]:
        survey = await open_survey(services, name, login)
        regions = [region] if region and survey.account else survey.regions
        found = await survey.unmanaged_vms(regions, owner)
        problems.extend(filter(None, [survey.problem]))
        return [(survey.place(each.region), each) for each in found]

    listed = await asyncio.gather(*map(read, [cloud] if cloud else enabled))
    everything = [pair for pairs in listed for pair in pairs]
    named = [(place, vm) for place, vm in everything if target.lower() == vm.id.lower()]
    named = named or [(place, vm) for place, vm in everything if target and target == vm.name]
    if not named:
        hint = suggestion(target, [vm.name for _, vm in everything])
        hint = hint or " `gpud sweep` lists the running GPU VMs; --region looks in another region."
        raise UsageError(" ".join([f'No VM to adopt is called "{target[:200]}".{hint}', *problems]))
    if len(named) > 1:
        ids = ", ".join(f"{vm.id} ({place.cloud} {place.region})" for place, vm in named[:5])
        raise UsageError(f'Several VMs are called "{target[:200]}". Give one id: {ids}.')
    place, vm = named[0]
    if vm.owner:
        raise GpudError(
            f'{vm.name} is the gpud machine of the owner "{vm.owner}", whose gpud would go on '
            "starting and stopping it. If that is you, set that `owner` in the settings."
        )
    if vm.state != "running":
        raise GpudError(f"{vm.name} is {vm.state}. Start it first: its guard arrives over SSH.")
    return place, vm


def _box(services: Services, options: api.AdoptOptions) -> Machine:
    box, command = options["box"], options.get("stop_command", "").strip() or None
    if not (_ADDRESS.fullmatch(box["address"]) and 0 < box["port"] < 65536 and "user" in options):
        raise UsageError("Give the box as ssh://[user@]host[:port].")
    if len(command or "") > LONGEST_TEXT:
        raise UsageError(f"--stop-command is over {LONGEST_TEXT} characters long.")
    if not command and options.get("idle", "off").strip().lower() != "off":
        raise UsageError("--idle needs a --stop-command, as gpud stops a box in no other way.")
    offer = unpriced_offer(replace(BOX, region=box["address"]), "", "box", "on-demand")
    offer = replace(offer, priced_at=services.clock())
    draft = _draft(services, options, options.get("target", ""), BOX, offer)
    instance = Instance(
        id=f"{box['address']}:{box['port']}",
        tags=draft.tags(str(uuid.uuid4()), 1),
        region="",
        zone="",
        state="running",
        address=box["address"],
        port=box["port"],
        can_stop=command is not None,
    )
    draft.instance, draft.launch.fees = instance, Fees(0, 0, 0)
    draft.adoption = Adoption(
        instance=instance, stop_command=command, proxy_command=box["proxy_command"]
    )
    return draft


def _draft(
    services: Services, options: api.AdoptOptions, title: str, place: Place, offer: Offer
) -> Machine:
    words = re.sub(r"[^a-z0-9]+", "-", title[:200].lower()).strip("-")
    name = (words if words[:1].isalpha() else f"vm-{words}")[:LONGEST_NAME].rstrip("-")
    check_name(name := options.get("name", name))
    own: dict[str, Value] = {"idle": options["idle"]} if "idle" in options else {}
    if offer.scratch_gb and not own:
        own = {"idle": "off"}  # Its scratch disk's mount is unknown, so a stop could lose files.
    now, settings = services.clock(), services.settings()
    image = replace(UNKNOWN, arch=offer.arch, user=options.get("user"))
    return Machine(
        id=f"{ADOPTED_PREFIX}{secrets.token_hex(6)}",
        name=name,
        owner=services.config.owner(),
        created_at=now,
        spec=Spec(
            requirements=needs_of(offer),
            free_disk_gb=settings.defaults.disk_gb,
            policy=settings.policy(None, own),
            own_policy=own,
            scheduled_until=now,
            wants_driver=False,
            accepted_price=offer.price_per_hour,
        ),
        place=place,
        offer=offer,
        launch=Launch(generation=1, sent_at=now, choice="it was adopted", image=image),
        status=Status(since=now, used=True),
    )
