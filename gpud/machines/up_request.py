"""Turns the options of an `up` into the record that the machine would have. It changes nothing."""

import secrets
from typing import get_type_hints

from msgspec import Struct
from msgspec.structs import replace

from gpud import api
from gpud.errors import GpudError, UsageError
from gpud.machines import intents, planning
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Machine, Spec
from gpud.machines.reconciler import Reconciler
from gpud.machines.services import Services
from gpud.offers.market import OfferQuery
from gpud.offers.query import apply_filters, cuda_of, query_from, require_clouds
from gpud.settings import LARGEST_DISK_GB
from gpud.settings.policies import changed_keys
from gpud.util.durations import parse_duration
from pricing.offers import Requirements

MOST_MACHINES = 1000
LONGEST_WAIT_S = 7 * 86400
# An option is stored as it was given if the machine's spec has a field of its name and type.
_STORED_AS_GIVEN = {
    key
    for key, kind in get_type_hints(api.UpOptions).items()
    if Spec.__annotations__.get(key) in (kind, kind | None)
}


class UpRequest(Struct, frozen=True):
    """An `up`, checked, with its gaps filled from the machine or the settings."""

    handle: MachineHandle | None
    draft: Machine  # A copy of the machine's record, with the options applied.
    query: OfferQuery
    wait_s: float | None


def draft_up(reconciler: Reconciler, name: str, options: api.UpOptions) -> UpRequest:
    planning.check_name(name)
    services, handle = reconciler.services, reconciler.get(name)
    settings, filters = services.config.current(), options.get("filters", {})
    if handle:
        intents.require_kept(handle.machine)
    draft = handle.machine.copy() if handle else _new_machine(reconciler, name)
    spec, is_resume = draft.spec, draft.holds_a_disk
    if handle and draft.adoption:
        intents.require_startable(handle)
    if not draft.provider.manages_keys and options.get("repin"):
        raise UsageError(f"No cloud vouches for {name}'s key. Release it, and adopt it again.")
    keeps_filters = handle is not None and (is_resume or not filters)
    query = query_from(filters, settings, spec.requirements if keeps_filters else None)
    if keeps_filters:
        data = query.outlook.data or spec.data
        by = query.outlook.by if "by" in filters else spec.rank_by
        query = replace(query, outlook=replace(query.outlook, data=data, by=by))
    for key in _STORED_AS_GIVEN & options.keys():
        setattr(spec, key, options.get(key))
    _choose_software(services, draft, options)
    query = replace(query, free_disk_gb=options.get("disk_gb", spec.free_disk_gb))
    if not 1 <= options.get("disk_gb", 1) <= LARGEST_DISK_GB:
        raise UsageError(f"--disk must be from 1 to {LARGEST_DISK_GB} GB.")
    if is_resume:
        # Only the typed filters are checked, as a failed move can leave the machine's stored
        # requirements unmet.
        loose = Requirements(market="any", gpu_count=spec.requirements.gpu_count)
        typed = apply_filters(loose, filters) if filters else None
        planning.check_fit(draft, typed, query.free_disk_gb)
    else:
        require_clouds(query)
    spec.requirements, spec.free_disk_gb = query.requirements, query.free_disk_gb
    spec.data, spec.rank_by = query.outlook.data, query.outlook.by

    if options.keys() & {"idle", "policy", "keys"}:
        spec.policy_name = options.get("policy", spec.policy_name)
        idle = {"idle": options["idle"]} if "idle" in options else {}
        spec.own_policy = changed_keys(spec.own_policy, options.get("keys", {}) | idle)
        policy = settings.policy(spec.policy_name, spec.own_policy)
        intents.adopt_policy(draft, policy, services.clock())
    return UpRequest(handle, draft, query, parse_wait_for_room(options.get("wait")))


def _choose_software(services: Services, draft: Machine, options: api.UpOptions) -> None:
    settings, filters = services.config.current(), options.get("filters", {})
    spec = draft.spec
    spec.cuda = cuda_of(filters) or spec.cuda
    if options.get("driver", "auto") not in ("auto", "none"):
        raise UsageError('--driver is "auto" or "none".')
    if "driver" in options:
        spec.wants_driver = options["driver"] == "auto"
    if "recipe" in options:
        spec.recipe = settings.recipe(options["recipe"])
    if draft.holds_a_disk:
        if filters.get("image", spec.image) != spec.image:
            advice = "Use --image on a new machine."
            raise UsageError(f"{draft.name} has its disk already. {advice}")
        return
    base = spec.recipe.base if spec.recipe else None
    spec.image = filters.get("image") or base or (None if filters else spec.image)
    is_saved = spec.image is not None and services.images.get(spec.image)
    spec.free_disk_gb = 0 if is_saved else spec.free_disk_gb or settings.defaults.disk_gb


def _new_machine(reconciler: Reconciler, name: str) -> Machine:
    if len(reconciler.everything()) >= MOST_MACHINES:
        raise GpudError(f"gpud keeps at most {MOST_MACHINES} machines. Remove some first.")
    config, now = reconciler.services.config, reconciler.services.clock()
    settings = config.current()
    return Machine(
        id=f"m{secrets.token_hex(6)}",
        name=name,
        owner=config.owner(),
        created_at=now,
        spec=Spec(
            scheduled_until=now,
            requirements=query_from({}, settings).requirements,
            free_disk_gb=settings.defaults.disk_gb,
            policy=settings.policy(None, {}),
        ),
    )


def parse_wait_for_room(text: str | None) -> float | None:
    wait_s = None if text is None else parse_duration(text)
    if wait_s and wait_s > LONGEST_WAIT_S:
        raise UsageError("--wait can be 7d at most.")
    return wait_s
