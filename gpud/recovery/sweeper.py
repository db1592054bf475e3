"""Lists the leftovers that no machine needs, checks daily, and deletes those a person confirms."""

import asyncio
import contextlib
import logging

from gpud import api
from gpud.clouds.errors import CloudError, Throttled
from gpud.clouds.interface import Instance, Resource, UnmanagedVm
from gpud.errors import GpudError
from gpud.machines import evidence, gc
from gpud.machines.inventory_text import describe_files
from gpud.machines.model import Event
from gpud.machines.rates import kept_per_month
from gpud.machines.services import Services
from gpud.machines.steps.drift import find_offer, unpriced_offer
from gpud.providers import providers
from gpud.recovery.finder import Finder
from gpud.recovery.leftovers import HOLDS_WORK, leftovers_in, monthly_cost
from gpud.recovery.survey import Survey, open_survey
from gpud.runtime.methods import Login
from gpud.util.wording import dollars, printable
from pricing.offers import HOURS_PER_MONTH

EVERY_S = 86400
RETRY_S = 3600  # A daily check that failed is tried again after this time.
SETTLING_S = 600  # The first check waits at least this long after the daemon starts.
DELETING_S = 90  # This is shorter than a client waits for its reply.

_SWEPT_AT = "swept_at"
_TIMER = "sweep"

log = logging.getLogger(__name__)


class Sweeper:
    def __init__(self, services: Services, finder: Finder) -> None:
        self._services = services
        self._finder = finder
        self._records = finder.records
        self._leadership = services.accounts.leadership
        swept_s = services.clock() - (services.store.recall(_SWEPT_AT, float) or 0)
        first_s = min(max(EVERY_S - swept_s, SETTLING_S), EVERY_S)
        services.timers.every(_TIMER, EVERY_S, self._sweep_daily, first_s)
        self._tried_at = 0.0

    def tick(self) -> None:
        """Sweeps early if a disk is missing, as a new leader may have moved it."""
        if any(each.observed.disk_missing_since for each in self._records.machines().values()):
            wait_s = self._tried_at + RETRY_S - self._services.clock()
            self._services.timers.run_within(_TIMER, max(wait_s, 0))

    async def report(self, login: Login, with_unmanaged: bool = True) -> api.Sweep:
        notes: list[str] = []
        report = api.Sweep(leftovers=[], kept=self._kept(), strangers=[], notes=notes)
        for survey in await self._survey(login):
            if (why := self._why_not(survey)) and why not in notes:
                notes.append(why)
            for resource in self._leftovers(survey):
                report["leftovers"].append(await self._leftover_view(survey, resource))
            if with_unmanaged:
                report["strangers"] += await self._unmanaged_vms(survey)
            notes += filter(None, [survey.problem])
        return report

    async def delete(self, login: Login, keys: list[str]) -> api.Swept:
        """Deletes in rounds, each of which lists again and deletes one kind in each region."""
        self._leadership.require()
        services, deadline = self._services, self._services.clock() + DELETING_S
        surveys = await self._survey(login)
        outcome: dict[str, str | None] = dict.fromkeys(keys, "it is no longer a leftover")
        while surveys:
            unfinished = []
            for survey in surveys:
                if regions := await self._delete_once(survey, outcome):
                    survey.regions = regions
                    unfinished.append(survey)
            if not unfinished or services.clock() > deadline:
                break
            await asyncio.sleep(max(each.traits.poll_s for each in unfinished if each.traits))
            surveys = [await x.read_resources(self._finder.owner) for x in unfinished]
        deleted = [key for key, why in outcome.items() if why is None]
        if deleted:
            services.announce(Event("removed", f"swept away: {', '.join(deleted)}"))
        return {"deleted": deleted, "left": {key: why for key, why in outcome.items() if why}}

    async def _delete_once(self, survey: Survey, outcome: dict[str, str | None]) -> list[str]:
        """Returns the regions that need another round."""
        listed, unfinished = {_key(survey, each) for each in survey.resources}, []
        for region in set(survey.regions) - survey.unread.keys():
            prefix = f"{survey.cloud}/{survey.account}/{region}/"
            for key in outcome.keys() - listed:
                if key.startswith(prefix):
                    outcome[key] = None
            here = [each for each in self._leftovers(survey) if each.region == region]
            to_delete = [each for each in here if _key(survey, each) in outcome]
            # On AWS, cancelling a stopped instance's spot request deletes the instance.
            spared = {x.tags for x in here if x.kind == "instance" and x not in to_delete}
            for resource in [each for each in to_delete if each.tags in spared]:
                outcome[_key(survey, resource)] = "its instance, which is kept, needs it"
                to_delete.remove(resource)
            for resource in to_delete:
                outcome[_key(survey, resource)] = "the cloud still lists it"
            place, is_refused = survey.place(region), False
            for resource in gc.first_to_go(to_delete):
                try:
                    await self._services.accounts.call_in(place, lambda c: c.delete(resource))  # noqa: B023
                except CloudError as error:
                    outcome[_key(survey, resource)] = str(error)
                    is_refused |= not isinstance(error, Throttled)
            unfinished += [region] if to_delete and not is_refused else []
        return unfinished

    async def _survey(self, login: Login) -> list[Survey]:
        services, finder = self._services, self._finder
        if finder.is_unsettled:
            await finder.search(login, "refresh")
        places = {each for each in self._records.places() if providers()[each.cloud].reports_state}
        clouds = sorted({*services.settings().clouds.enabled, *(each.cloud for each in places)})
        if not clouds:
            raise GpudError("No cloud is set up. Run `gpud init`.")
        owner = finder.owner or "-"

        async def read(cloud: str) -> list[Survey]:
            """Surveys the shell's account, and any other that holds a machine or an image."""
            own = await open_survey(services, cloud, login, places)
            others = {each.account for each in places if each.cloud == cloud} - {own.account}
            opened = [await open_survey(services, cloud, login, places, each) for each in others]
            opened += [own] if own.account or not others else []
            return [await each.read_resources(owner) for each in opened]

        surveys = [each for some in await asyncio.gather(*map(read, clouds)) for each in some]
        await finder.record_missed(surveys)
        return surveys

    def _kept(self) -> list[api.KeptDisk]:
        """Lists the machines whose disks jobs and pools kept. Only `gpud rm` deletes them."""
        machines = (each.machine for each in self._records.machines().values())
        return [
            api.KeptDisk(
                machine=each.name,
                kept_by=str(each.purpose.kept_by or each.purpose.made_for),
                cost_per_month=kept_per_month(each),
                files=describe_files(each.status.kept_files) if each.status.kept_files else None,
                is_going=evidence.is_stop_after_listing(each),
            )
            for each in machines
            if (each.purpose.kept_by or each.is_in_pool)
            and each.disk
            and not (each.may_be_billing or each.removing)
        ]

    def _why_not(self, survey: Survey) -> str | None:
        if self._leadership.only_watches:
            return "Leftovers are listed only on the computer that looks after the machines."
        if survey.account and self._finder.why_incomplete(survey.cloud):
            return f"No leftovers are listed for {survey.cloud} until all of it has been read."
        return None

    def _leftovers(self, survey: Survey) -> list[Resource]:
        if self._why_not(survey):
            return []
        machines = {key: each.machine for key, each in self._records.machines().items()}
        return leftovers_in(survey, machines, self._records.images())

    async def _leftover_view(self, survey: Survey, resource: Resource) -> api.Leftover:
        assert survey.traits
        instance = next((each for each in survey.instances if each.id == resource.id), None)
        per_hour = None
        if instance and resource.kind == "instance":
            per_hour = 0 if instance.state == "stopped" else await self._price(survey, instance)
        return {
            "key": _key(survey, resource),
            "cloud": survey.cloud,
            "region": resource.region,
            "kind": resource.kind,
            "id": resource.id,
            "machine": resource.tags.machine_name,
            "state": instance.state if instance else None,
            "size_gb": resource.size_gb,
            "cost_per_month": monthly_cost(resource, survey.traits.fees, per_hour),
            "may_hold_work": resource.kind in HOLDS_WORK,
        }

    async def _unmanaged_vms(self, survey: Survey) -> list[api.StrangerView]:
        regions = [region for region in survey.regions if region not in survey.unread]
        found = await survey.unmanaged_vms(regions, self._finder.owner or "-")
        billed = [each for each in found if each.has_gpu and each.state != "stopped"]
        prices = [await self._price(survey, each) for each in billed]
        return [
            api.StrangerView(
                cloud=survey.cloud,
                region=each.region,
                id=each.id,
                name=printable(each.name),
                instance_type=each.instance_type,
                market=each.market,
                owner=each.owner,
                cost_per_month=price and round(price * HOURS_PER_MONTH, 2),
            )
            for each, price in zip(billed, prices, strict=True)
        ]

    async def _price(self, survey: Survey, vm: Instance | UnmanagedVm) -> float | None:
        place = survey.place(vm.region)
        like = unpriced_offer(place, vm.zone, vm.instance_type or "", vm.market or "spot")
        with contextlib.suppress(CloudError):
            if offer := await find_offer(self._services, place, like):
                return offer.price_per_hour
        return None

    async def _sweep_daily(self) -> None:
        services, self._tried_at = self._services, self._services.clock()
        if not self._leadership.has_begun or self._leadership.only_watches:
            services.timers.run_within(_TIMER, SETTLING_S)
            return
        try:
            report = await self.report(services.accounts.latest_login, with_unmanaged=False)
            services.store.remember(_SWEPT_AT, services.clock())
            found = report["leftovers"]
            billing = [x for x in found if x["cost_per_month"] != 0 or x["kind"] == "request"]
            if billing:
                cost = dollars(sum(each["cost_per_month"] or 0 for each in billing))
                kinds = ", ".join(sorted({each["kind"] for each in billing}))
                what = f"What gpud made and no machine needs costs {cost} a month ({kinds})"
                services.announce(Event("alert", f"{what}. `gpud sweep` lists it."))
        except Exception:
            log.warning("the daily look for leftovers failed", exc_info=True)
            services.timers.run_within(_TIMER, RETRY_S)


def _key(survey: Survey, resource: Resource) -> str:
    return f"{survey.cloud}/{survey.account}/{resource.region}/{resource.kind}/{resource.id}"
