"""Builds the inputs of the pure decisions, and reads their results.

Only this module names a record's fields. A machine is built by a chain, such as
`stopped().starting()`, and so is what the daemon has observed of it.
"""

from msgspec.structs import asdict, replace

from gpud.clouds.interface import Image, Instance, LaunchSpec, Resource, StopRecord
from gpud.clouds.tags import Tags
from gpud.machines.model import (
    Adoption,
    Attempt,
    Copy,
    Disk,
    Disposal,
    Machine,
    MadeFor,
    MoveRequest,
    ParkRequest,
    Place,
    RemoveRequest,
    Spec,
    StartRequest,
    Status,
    StopRequest,
    Terms,
)
from gpud.machines.observed import Observed
from gpud.policy.model import Policy
from gpud.policy.stop_reasons import ASKED, StopReason
from gpud.remote.link import LinkError
from gpud.remote.messages import GpuReading, Report
from gpud.settings.recipe import Recipe
from pricing.offers import Offer, Requirements

NOW = 1_000_000.0
LONG_AGO = NOW - 86400
LAG_S = 90  # How far a listing may be behind.
HERE, ELSEWHERE = Place("sandbox", "1111", "east"), Place("sandbox", "1111", "west")
TOKEN, OLD_TOKEN = "current", "earlier"

_OFFER = Offer(
    "sandbox", "east", "east-a", "l4.small", "spot", 1, NOW, "a test", "L4", 1, 24, 4, 16
)
_POLICY = Policy(finished_s=600, attended_s=1800, holding_s=7200, unknown_s=21600)
_IMAGE = Image(id="image", ready=True, driver="standard")


def _tags(token=TOKEN, owner="ada", machine="m1"):
    return Tags(owner=owner, machine_id=machine, machine_name="lab", generation=1, token=token)


def instance(state, token=TOKEN, **facts):
    where = {"region": "east", "zone": "east-a", "disk_id": f"disk-{token}"}
    return Instance(id=f"i-{token}", tags=_tags(token), state=state, **where, **facts)


def resource(kind, token=TOKEN, **whose):
    return Resource(kind=kind, id=f"{kind}-{token}", region="east", tags=_tags(token, **whose))


def stop_record(at):
    return StopRecord(at, StopReason("idle", "idle"))


def new():
    return Case()


def booting():
    """Launched a moment ago, and never seen to run."""
    case = new().starting(accepted=True)._on(instance("starting"))
    return case._set(sent_at=NOW - 10, accepted_at=NOW - 10, since=NOW - 10, host_keys=())


def having(state, **facts):
    """A machine that has been used, and whose instance is in that state."""
    return without_instance()._on(instance(state, **facts))


def running(**facts):
    return having("running", **facts)


def stopped(**facts):
    return having("stopped", **facts)


def without_instance(copied=False, parked=False, token=TOKEN):
    copies = {"east": Copy(token="copy", asked_at=LONG_AGO, image=_IMAGE)}
    disk = Disk(token=token, place=HERE, facts=_IMAGE, is_parked=parked)
    disk.copies = copies if copied or parked else {}
    return new()._set(disk=disk, place=HERE, generation=1, used=True, was_ready=True)


class Case:
    def __init__(self):
        self.machine = Machine(
            id="m1",
            name="lab",
            owner="ada",
            created_at=LONG_AGO,
            status=Status(since=LONG_AGO),
            spec=Spec(
                requirements=Requirements(), free_disk_gb=50, policy=_POLICY, accepted_price=1
            ),
        )
        self.observed = Observed(
            awake_since=LONG_AGO,
            invalidated_at=LONG_AGO,
            listed_at=NOW,
            disk_listed_at=NOW,
            listing_lag_s=LAG_S,
        )

    # What has been asked for.

    def starting(self, accepted=False, expires_in=900, next_round_in=0):
        request = StartRequest(
            asked_at=NOW,
            round_at=NOW + next_round_in,
            expires_at=NOW + expires_in,
            waits=bool(next_round_in),
            accounts={},
            started=accepted,
            accepted=accepted,
        )
        return self._set(goal=request)

    def moving(self):
        request = self.starting().machine.request
        request.replaces = TOKEN if self.machine.instance else None
        return self._set(goal=MoveRequest(**asdict(request), terms=Terms(Requirements(), 1)))

    def stopping(self, boot="this", asked_ago=0, accepted_ago=None):
        stop = StopRequest(asked_at=NOW - asked_ago, reason=ASKED, boot=boot)
        stop.accepted_at = None if accepted_ago is None else NOW - accepted_ago
        return self._set(stop=stop)

    def parking(self):
        return self._set(goal=ParkRequest())

    def removing(self):
        return self._set(goal=RemoveRequest())

    # What has happened.

    def launch_in_doubt(self, called_ago=10, price=1):
        spec = LaunchSpec(
            offer=replace(_OFFER, price_per_hour=price),
            tags=_tags(),
            free_disk_gb=50,
            public_key="key",
            policy=_POLICY,
            asked_at=NOW - called_ago,
        )
        attempt = Attempt(place=HERE, spec=spec, facts=_IMAGE, called_at=NOW - called_ago)
        return self._set(attempt=attempt)

    def start_called(self, ago):
        return self._set(start_called_at=NOW - ago)

    def missing(self, for_s):
        return self._set(missing_since=NOW - for_s)

    def instance_being_deleted(self):
        return self._set(is_being_deleted=True)

    def with_old_disk(self):
        return self._set(old_disks=[Disk(token=OLD_TOKEN, place=ELSEWHERE, facts=_IMAGE)])

    def with_recipe(self):
        return self._set(recipe=Recipe())

    def without_host_keys(self):
        return self._set(host_keys=())

    def adopted(self):
        return self._set(adoption=Adoption(instance=self.machine.instance, is_guarded=True))

    def for_a_job(self):
        return self._set(made_for=MadeFor("job", "1", "key"))

    def restarted(self, times):
        return self._set(restarts=times)

    def told_of_preemption(self):
        return self._set(has_preemption_notice=True)

    def needing_cleanup(self, place=HERE):
        return self._set(places=[place])

    def with_lost_launch(self, look_again_in):
        return self._set(lost_launches=[HERE], lost_launches_until=NOW + look_again_in)

    def written_off(self, token):
        return self._set(discarded=[token])

    def instance_written_off(self, token):
        return self._set(retired=[token])

    def listed_no_files(self, at=NOW, generation=1, stop_seen_at=None, lost_instance=False):
        disposal = Disposal(asked_at=LONG_AGO, listed_at=at, generation=generation)
        disposal.stopped_at, disposal.has_lost_instance = stop_seen_at, lost_instance
        return self._set(disposal=disposal)

    # What the daemon has observed since it started.

    def reporting(self, activity="idle", stops_in_s=600, gpus=1, has_old_files=False):
        self.observed.link_changed_at = self.observed.reported_at = NOW
        self.observed.busy_at = NOW if activity == "busy" else None
        self.observed.report = Report(
            instance=TOKEN,
            boot="this",
            policy_revision=1,
            activity=activity,
            reason="",
            stops_in_s=stops_in_s,
            can_stop=True,
            gpus=(GpuReading("L4", 0, 0, 24000),) * gpus,
            earlier_instances=(OLD_TOKEN,) * has_old_files,
        )
        return self

    def unreachable(self):
        self.observed.link_error = LinkError("unreachable", "")
        return self

    def not_listed_lately(self):
        self.observed.invalidated_at = NOW
        return self

    def just_awake(self):
        self.observed.awake_since = NOW
        return self

    def only_watched(self):
        self.observed.only_watches = True
        return self

    def backing_off(self, step, for_s):
        self.observed.not_before[step] = NOW + for_s
        return self

    # Results.

    @property
    def state(self):
        return self.machine.phase

    @property
    def facts(self):
        """Those that hold, of the facts that a listing can change."""
        machine = self.machine
        facts = {
            "instance": machine.instance,
            "disk": machine.disk,
            "old disk": machine.old_disks,
            "failure": machine.status.failure,
            "preempted": machine.was_preempted,
            "stop time": machine.status.stopped_at,
            "cleanup": machine.cleanup.places,
            "disk written off": TOKEN in machine.cleanup.discarded,
        }
        return {name for name, value in facts.items() if value}

    def _on(self, instance):
        place = {"place": HERE, "offer": _OFFER, "image": _IMAGE}
        return self._set(instance=instance, host_keys=("key",), **place)

    def _set(self, **fields):
        machine = self.machine
        for name, value in fields.items():
            parts = (
                machine,
                machine.launch,
                machine.status,
                machine.cleanup,
                machine.purpose,
                machine.spec,
            )
            setattr(next(each for each in parts if name in each.__struct_fields__), name, value)
        return self
