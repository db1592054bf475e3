"""Finds the offers that a job's machine may take now, and describes them to a deadline."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from gpud.clouds.errors import CloudError
from gpud.jobs.model import Deadline
from gpud.machines.boot_source import COPY_S_PER_GB, BootSource, boot_source_of, query_for
from gpud.machines.model import Machine
from gpud.machines.services import Services
from pricing.offers import Offer
from pricing.placement import Option, Situation

# A disk must be copied to a region before a launch there, and each copy costs money.
OTHER_REGIONS = 2
MOST_OFFERS = 100  # This limit applies to each market.
QUOTA_LASTS_S = 300
REAL_POLL_S = 2
ROUND_S = 60
BOOT_S = 5 * 60


class Choices(Struct, frozen=True):
    offers: list[Offer]  # The best comes first.
    boot_source: BootSource
    disk_gb: int
    copy_cost: float  # This is the most that copying the disk to another region costs.
    pace: float  # This is 1 on a real cloud, and less on a faster one such as the sandbox.

    @property
    def round_s(self) -> float:
        return ROUND_S * self.pace

    def situation(
        self, deadline: Deadline, done_s: float, current: str | None, now: float
    ) -> Situation:
        # Any start but the first may need a snapshot of the disk.
        start_s = (BOOT_S + self.disk_gb * COPY_S_PER_GB) * self.pace
        options = []
        for offer in self.offers:
            dollars, copy_s = self.boot_source.copy_cost(offer.region) or (0, 0)
            options.append(
                Option(
                    key=offer.label,
                    region=f"{offer.cloud}/{offer.region}",
                    is_spot=offer.market == "spot",
                    price_per_hour=offer.price_per_hour,
                    move_cost=dollars,
                    start_s=start_s + copy_s * self.pace,
                )
            )
        return Situation(
            now=now,
            deadline=deadline.at,
            work_left_s=deadline.takes_s - done_s,
            work_done_s=done_s,
            options=options,
            current=current,
            tick_s=self.round_s,
            dearest_move_cost=self.copy_cost,
        )


def accounts_of(machine: Machine, accounts: Mapping[str, str]) -> dict[str, str]:
    place = machine.disk.place if machine.disk else machine.place_to_watch
    return place.accounts if place else dict(accounts)


async def find_choices(
    services: Services, machine: Machine, accounts: Mapping[str, str], count: int | None
) -> Choices:
    """With `count`, keeps only the offers whose quota has room for that many machines."""
    book, poll_s = services.market.book, 0.0
    accounts = accounts_of(machine, accounts)
    for name, account in accounts.items():
        with suppress(CloudError):
            await book.load(cloud := await services.accounts.of(name, account))
            poll_s = max(poll_s, cloud.traits.poll_s)
    boot_source = boot_source_of(services, machine)
    query = query_for(services, replace(machine, goal=None), boot_source, accounts)
    offers = [x for x in services.market.matches(query) if x.price_per_hour <= machine.ceiling]
    if count:
        offers = await _within_quota(services, machine, offers, count)
    if disk := machine.disk:
        regions = [disk.place.region, *disk.copies, *(each.region for each in offers)]
        allowed = list(dict.fromkeys(regions))[: 1 + OTHER_REGIONS]
        offers = [each for each in offers if each.region in allowed]
    spot = [each for each in offers if each.market == "spot"][:MOST_OFFERS]
    kept = {*spot, *[each for each in offers if each.market != "spot"][:MOST_OFFERS]}
    fees = [book.fees[name] for name in accounts if name in book.fees]
    image_gb = boot_source.facts(offers[0]).size_gb if offers else None
    image_gb = image_gb or max((each.image_gb for each in fees), default=0)
    disk_gb = (machine.disk and machine.disk.size_gb) or machine.spec.free_disk_gb + image_gb
    return Choices(
        offers=[each for each in offers if each in kept],
        boot_source=boot_source,
        disk_gb=disk_gb,
        copy_cost=disk_gb * max((each.between_regions_gb for each in fees), default=0),
        pace=min((poll_s or REAL_POLL_S) / REAL_POLL_S, 1),
    )


async def _within_quota(
    services: Services, machine: Machine, offers: list[Offer], count: int
) -> list[Offer]:
    book = services.market.book

    def fits(offer: Offer) -> bool:
        if machine.disk and offer.region == machine.disk.place.region:
            return True  # The quota in use there may be the job's own.
        return not any(replace(n, amount=n.amount * count).shortfall for n in book.needs(offer))

    blocked = {(each.cloud, each.region) for each in offers if not fits(each)}
    await book.reread_quotas(blocked, services.clock() - QUOTA_LASTS_S)
    return list(filter(fits, offers))
