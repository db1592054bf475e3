"""Builds the views of machines, images and offers that clients see."""

from gpud import api
from gpud.images.model import SavedImage
from gpud.machines.decide import gpu_problem
from gpud.machines.handle import MachineHandle
from gpud.machines.health import describe_link_error
from gpud.machines.inventory_text import describe_files
from gpud.machines.model import Machine, StartRequest, price_ceiling
from gpud.machines.observed import Observed, Step
from gpud.machines.planning import Proposal
from gpud.machines.rates import billing_per_hour, kept_per_month
from gpud.machines.services import Services
from gpud.machines.steps.drift import UNPRICED
from gpud.offers.market import OfferQuery
from gpud.remote.messages import Report
from gpud.util.durations import format_duration
from gpud.util.wording import printable
from pricing.costs import Parts, parts
from pricing.gpus import throughput
from pricing.offers import HOURS_PER_MONTH, Offer
from pricing.ranking import RankedOffer


def offer_view(ranked: RankedOffer, costs: Parts, now: float) -> api.OfferView:
    """This runs for thousands of offers, and `round` is five times slower when given digits."""
    offer = ranked.offer
    return {
        "cloud": offer.cloud,
        "region": offer.region,
        "zone": offer.zone,
        "instance_type": offer.instance_type,
        "gpu": offer.gpu,
        "gpu_count": _whole(offer.gpu_count),
        "vram_gb": _whole(offer.vram_gb),
        "cpus": _whole(offer.cpus),
        "memory_gb": _whole(offer.memory_gb),
        "market": offer.market,
        "price_per_hour": offer.price_per_hour,
        "total_per_hour": round(ranked.total_per_hour * 1e6) / 1e6,
        "price_age_s": max(0, round(now - offer.priced_at)),
        "source": offer.source,
        "skipped": ranked.skipped,
        "skip_kind": ranked.skip_kind,
        "disk_per_hour": round(costs.disk * 1e6) / 1e6,
        "ip_per_hour": costs.ip,
        "transfer_per_hour": round(costs.transfer * 1e6) / 1e6,
        "interruptions_per_hour": round(costs.interruptions * 1e6) / 1e6,
        "tflops": throughput(offer),
        "risk": offer.risk_note,
    }


def plan_view(
    services: Services, draft: Machine, query: OfferQuery, proposal: Proposal, notes: list[str]
) -> api.Plan:
    """`draft` is the machine's record as it would be."""
    offer, market = proposal.offer, services.market
    fees = market.book.fees.get(offer.cloud) or draft.launch.fees
    assert fees
    disk_gb = draft.spec.free_disk_gb + (proposal.image_gb or fees.image_gb)
    disk_gb = draft.disk.size_gb or disk_gb if draft.disk else disk_gb
    all_fees = {**market.book.fees, offer.cloud: fees}
    costs = parts(offer, all_fees, disk_gb - fees.image_gb, market.outlook(query))
    stopped_per_hour = costs.disk + costs.ip * fees.ip_is_billed_stopped
    if offer.scratch_gb:
        path = services.accounts.scratch_path(offer.cloud)
        saved = "saved at a stop, but a preemption can erase those since the last stop"
        fate = saved if draft.spec.policy.scratch == "save" else "erased by any stop"
        notes = [*notes, f"Files in {path} are {fate}."]
    return {
        "name": draft.name,
        "action": proposal.action,
        "offer": offer_view(RankedOffer(offer, costs.total, None), costs, services.clock()),
        "ceiling_per_hour": price_ceiling(draft.spec.requirements, offer.price_per_hour),
        "disk_gb": disk_gb,
        "stopped_per_month": round(stopped_per_hour * HOURS_PER_MONTH, 2),
        "idle": _describe_policy(draft),
        "notes": proposal.notes + notes,
    }


def machine_view(handle: MachineHandle) -> api.MachineView:
    machine, observed, now = handle.machine, handle.observed, handle.clock()
    offer, status, state = machine.current_offer, machine.status, machine.phase
    report = observed.live_report
    activity: api.Activity | None = None
    stops_in_s = None
    if state == "running":
        activity = report.activity if report else "unknown"
        if report and report.stops_in_s is not None:
            stops_in_s = round(max(0, report.stops_in_s - max(0, now - observed.reported_at)), 1)
    return {
        "id": machine.id,
        "name": machine.name,
        "state": state,
        "cloud": offer.cloud if offer else None,
        "region": offer.region if offer else None,
        "zone": offer.zone if offer else None,
        "instance_type": offer.instance_type if offer else None,
        "instance_id": machine.instance.id if machine.instance else None,
        "market": offer.market if offer else None,
        "gpu": offer.gpu if offer else None,
        "gpu_count": _whole(offer.gpu_count) if offer and not _is_unpriced(offer) else None,
        "price_per_hour": offer.price_per_hour if offer and not _is_unpriced(offer) else None,
        "billing_per_hour": round(billing_per_hour(machine), 6),
        "disk_gb": machine.disk.size_gb if machine.disk else None,
        "kept_files": describe_files(status.kept_files) if status.kept_files else None,
        "old_disks": len(machine.old_disks),
        "stopped_per_month": kept_per_month(machine),
        "activity": activity,
        "reason": printable(_reason(machine, observed, state, now)),
        "stops_in_s": stops_in_s,
        "stop_kind": report.stop_kind if report and stops_in_s is not None else None,
        "stop_reason": printable(report.stop_forecast or "") or None if report else None,
        "is_being_preempted": report is not None and report.is_preempted,
        "hold_s": report.hold_s if report else None,
        "guarded": report is not None and report.can_stop,
        "restoring_scratch": report is not None and report.is_restoring_scratch,
        "gpus": [
            api.GpuView(
                name=printable(gpu.name),
                util_percent=gpu.util_percent,
                memory_used_mib=gpu.memory_used_mib,
                memory_total_mib=gpu.memory_total_mib,
                power_w=gpu.power_w,
                processes=[printable(process.name) for process in gpu.processes],
            )
            for gpu in (report.gpus if report else ())
        ],
        "since": status.since,
        "last_event": handle.last_event,
        "idle": _describe_policy(machine),
        "alert": printable(handle.alert) if handle.alert else None,
        "warning": _warning(report),
        "hint": status.hint,
        "failure": printable(str(status.failure)) if status.failure else None,
        "is_stop_unconfirmed": bool(
            machine.stop and machine.stop.is_left_to_guard and observed.link_error
        ),
        "is_adopted": machine.adoption is not None,
        "is_only_watched": handle.services.accounts.leadership.only_watches,
        "scratch_refused_at": status.scratch_refused_at or None,
    }


def image_view(image: SavedImage) -> api.ImageView:
    source = image.source
    facts = source.facts if source else None
    state: api.ImageState = "saving" if source else "building"
    if image.removing or image.failure:
        state = "removing" if image.removing else "failed"
    elif image.original:
        state = "ready"
    size_gb = facts.size_gb if facts else None
    return {
        "id": image.id,
        "name": image.name,
        "state": state,
        "cloud": source.place.cloud if source else None,
        "regions": sorted(region for region, copy in image.copies.items() if copy.ready_image),
        "copying": sorted(region for region, copy in image.copies.items() if not copy.ready_image),
        "deleting": sorted(set(image.dropped.values())),
        "size_gb": size_gb,
        "cost_per_month": round(image.cost_per_hour * HOURS_PER_MONTH, 2),
        "copy_cost": round((size_gb or 0) * source.fees.between_regions_gb, 2) if source else 0,
        "arch": facts.arch if facts else None,
        "driver": facts.driver if facts else None,
        "driver_version": facts.driver_version if facts else None,
        "machine": image.machine,
        "created_at": image.created_at,
        "failure": image.failure,
    }


def _is_unpriced(offer: Offer) -> bool:
    return offer.source == UNPRICED and not offer.price_per_hour


def _describe_policy(machine: Machine) -> str:
    if machine.is_policy_unknown:
        return "follows the policy on its disk, which gpud has yet to read"
    return machine.policy_in_force.describe()


def _warning(report: Report | None) -> str | None:
    if report and report.is_preempted:
        return "The cloud is about to preempt it."
    if report and report.is_warning:
        return printable(f"It is about to stop: {report.stop_forecast or report.reason}.")
    return None


def _whole(amount: float) -> float:
    return int(amount) if amount == int(amount) else amount


def _reason(machine: Machine, observed: Observed, state: api.MachineState, now: float) -> str:
    if state == "removing":
        return "settling a launch first" if machine.attempt else "deleting its instance and disk"
    if observed.transferring and state != "running":
        return "pushing its files" if observed.transferring is Step.PUSH else "pulling its results"
    if state == "stopping":
        phase = "stopping" if machine.is_stopping_unbilled else "stopping, still billing"
        return phase + (f": {observed.progress or machine.stop.reason}" if machine.stop else "")
    if state == "running":
        if observed.only_watches:
            return "another computer looks after it"
        if observed.needs_key:
            return "giving it this computer's key"
        if observed.link_error:
            return describe_link_error(machine, observed.link_error)
        return observed.report.reason if observed.report else "connecting to its guard"
    if machine.wants_park:
        return "copying its disk, to park it"
    if state in ("stopped", "parked", "failed") or (state == "waiting" and not machine.request):
        return str(machine.status.failure or machine.status.stop_reason or "it has no instance")
    return _phase(machine, observed, machine.request, now)


def _phase(machine: Machine, observed: Observed, request: StartRequest | None, now: float) -> str:
    if attempt := machine.attempt:
        if Step.LAUNCH in observed.retries or Step.RESEND in observed.retries or request is None:
            return f"finding out whether the launch in {attempt.spec.offer.zone} took place"
        return f"launching in {attempt.spec.offer.zone}"
    if machine.stop:
        return "waiting for its stop to finish"
    if request and not request.accepted:
        if request.round_at > request.asked_at:
            return f"waiting for room, for up to {format_duration(request.expires_at - now)} more"
        if request.copying_to:
            return f"copying to {request.copying_to}"
        if machine.instance and machine.instance.can_start and not machine.is_being_replaced:
            is_too_soon = Step.START in observed.retries
            return "waiting until the cloud can start it" if is_too_soon else "starting"
        if machine.disk and not machine.disk.is_saved:
            return "copying its disk"
        return "choosing an offer"
    if not machine.is_running:
        return "booting"
    if not machine.launch.host_keys:
        return "waiting for its host key"
    if (report := observed.live_report) is None:
        return "waiting for SSH"
    if machine.spec.recipe or machine.launch.needs_driver:
        return f"setting up: {observed.setup_phase or 'starting'}"
    return "waiting for the GPU" if gpu_problem(machine, report) else "setting up the guard"
