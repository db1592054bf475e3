"""Describes what a new instance boots: the default image, a cloud's, a saved one, or a disk."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from gpud.clouds.errors import CloudError, NotFound
from gpud.clouds.interface import Image
from gpud.images.model import SavedImage
from gpud.machines.model import Copy, Disk, Machine, Place
from gpud.machines.services import Services
from gpud.offers.compatibility import incompatibility, with_known
from gpud.offers.market import OfferQuery
from pricing.costs import Outlook
from pricing.cuda import required_module
from pricing.offers import Driver, Fees, Offer
from pricing.regions import in_regions

LOOKUP_LASTS_S = 600
WAIT_COSTS_PER_HOUR = 1.0
COPY_S_PER_GB = 20  # This is a rough figure, as the clouds promise none.
UNKNOWN = Image(id="", ready=True)


@dataclass
class BootSource:
    """The base class stands for the default GPU image, which each cloud picks per offer."""

    what = "the image"

    services: Services
    cuda: str | None

    def shape(self, query: OfferQuery) -> OfferQuery:
        """Returns the query, with what this source rules out and what it adds to the cost."""
        return replace(query, objection=self.objection, learn=self.learn) if self.cuda else query

    def facts(self, offer: Offer) -> Image:
        if offer.driver == "proprietary":  # No cloud image has this driver, so gpud installs it.
            return replace(UNKNOWN, arch=offer.arch, driver="none")
        found = self._found(offer, "default") if self.cuda else None
        version = found.driver_version if isinstance(found, Image) else None
        driver: Driver = "grid" if offer.driver == "grid" else "standard"
        return replace(UNKNOWN, arch=offer.arch, driver=driver, driver_version=version)

    def objection(self, offer: Offer) -> str | None:
        return incompatibility(self.facts(offer), offer, self.cuda, self.what)

    async def learn(self, offers: list[Offer], accounts: Mapping[str, str]) -> bool:
        """Looks up the image that the first offer would boot. Returns False if it was known."""
        return await self._look_up("default", offers[:1], accounts)

    def copy_cost(self, region: str) -> tuple[float, float] | None:
        """Returns the dollars and seconds of a copy to the region, if one is needed."""
        return None

    def _found(self, offer: Offer, reference: str) -> Image | CloudError | None:
        key = offer.cloud, offer.region, reference
        at, found = self.services.found_images.get(key, (0, None))
        return found if 0 <= self.services.clock() - at < LOOKUP_LASTS_S else None

    async def _look_up(
        self, reference: str, offers: Iterable[Offer], accounts: Mapping[str, str]
    ) -> bool:
        services = self.services

        async def look_up(name: str, region: str) -> None:
            found: Image | CloudError
            try:
                found = await services.accounts.call(
                    name, accounts[name], lambda c: c.required.images.find_image(region, reference)
                )
            except CloudError as error:
                found = error
            services.found_images[name, region, reference] = services.clock(), found

        unknown = [each for each in offers if self._found(each, reference) is None]
        places = {(each.cloud, each.region) for each in unknown if each.cloud in accounts}
        await asyncio.gather(*(look_up(*place) for place in places))
        return bool(places)


@dataclass
class CloudImage(BootSource):
    """A cloud's own image or snapshot, or a vendor's, which is looked up in each region."""

    reference: str

    def shape(self, query: OfferQuery) -> OfferQuery:
        return replace(query, objection=self.objection, learn=self.learn)

    def facts(self, offer: Offer) -> Image:
        found = self._found(offer, self.reference)
        return found if isinstance(found, Image) else UNKNOWN

    def objection(self, offer: Offer) -> str | None:
        found = self._found(offer, self.reference)
        return str(found) if isinstance(found, CloudError) else super().objection(offer)

    async def learn(self, offers: list[Offer], accounts: Mapping[str, str]) -> bool:
        if not await self._look_up(self.reference, offers[:1], accounts):
            return False
        if isinstance(self._found(offers[0], self.reference), NotFound):
            # The image may be in just one region.
            await self._look_up(self.reference, offers, accounts)
        return True


@dataclass
class Copied(BootSource):
    """A saved image or a disk, which lives in one region and must be copied to any other."""

    home: Place
    image: Image
    copies: Mapping[str, Copy]
    fees: Fees

    def __post_init__(self) -> None:
        if (original := self.copies.get(self.home.region)) and original.image:
            self.image = with_known(original.image, self.image)

    def shape(self, query: OfferQuery) -> OfferQuery:
        cloud, requirements = self.home.cloud, query.requirements
        # Waiting for a copy has a price too, so another region must save more than its fee.
        one_off = {
            (cloud, name): cost[0] + cost[1] / 3600 * WAIT_COSTS_PER_HOUR
            for name in self.services.market.book.regions(cloud)
            if (cost := self.copy_cost(name))
        }
        if self.image.arch not in (None, "x86_64"):
            requirements = replace(requirements, arch=self.image.arch)
        return replace(
            query,
            requirements=requirements,
            free_disk_gb=query.free_disk_gb + (self.image.size_gb or 0) - self.fees.image_gb,
            outlook=replace(query.outlook, one_off=one_off),
            objection=self.objection,
        )

    def facts(self, offer: Offer) -> Image:
        return self.image

    def objection(self, offer: Offer) -> str | None:
        if offer.cloud != self.home.cloud:
            return f"{self.what} is on {self.home.cloud}"
        return super().objection(offer)

    def copy_cost(self, region: str) -> tuple[float, float] | None:
        if region == self.home.region or region in self.copies:
            return None
        size_gb = self.image.size_gb or 0
        return size_gb * self.fees.between_regions_gb, size_gb * COPY_S_PER_GB


class NamedImage(Copied):
    def __init__(self, services: Services, cuda: str | None, saved: SavedImage) -> None:
        assert saved.source
        source = saved.source
        super().__init__(services, cuda, source.place, source.facts, saved.copies, source.fees)
        self.saved = saved


class KeptDisk(Copied):
    what = "its disk"

    def __init__(
        self, services: Services, cuda: str | None, disk: Disk, fees: Fees, last_gpu: str | None
    ) -> None:
        facts = replace(disk.facts, size_gb=disk.size_gb)
        if facts.driver == "standard" and last_gpu and required_module(last_gpu) == "proprietary":
            facts = replace(facts, driver="proprietary")  # Older records call both standard.
        super().__init__(services, cuda, disk.place, facts, disk.copies, fees)
        self.disk = disk


def boot_source_for(services: Services, reference: str | None, cuda: str | None) -> BootSource:
    if not reference:
        return BootSource(services, cuda)
    saved = services.images.get(reference)
    if saved is None:
        return CloudImage(services, cuda, reference)
    if saved.source is None or saved.failure:
        raise NotFound(saved.failure or f"The image {reference} is still being built.")
    return NamedImage(services, cuda, saved)


def boot_source_of(services: Services, machine: Machine) -> BootSource:
    if machine.disk and machine.launch.fees:
        gpu = machine.offer.gpu if machine.offer else None
        return KeptDisk(services, machine.spec.cuda, machine.disk, machine.launch.fees, gpu)
    return boot_source_for(services, machine.spec.image, machine.spec.cuda)


def query_for(
    services: Services, machine: Machine, boot_source: BootSource, clouds: Iterable[str]
) -> OfferQuery:
    """Builds the query for the machine's next instance."""
    requirements = machine.terms.requirements
    request = machine.request
    if machine.disk and not (machine.purpose.made_for or (request and request.move)):
        # A disk leaves its region only if a person, or the settings, allow that.
        home, allowed = machine.disk.place, services.settings().defaults.move_regions
        asked = requirements.regions
        others = [
            region
            for region in services.market.book.regions(home.cloud)
            if in_regions(region, allowed) and (not asked or in_regions(region, asked))
        ]
        requirements = replace(requirements, clouds=(), regions=(home.region, *others))
    query = OfferQuery(
        clouds=tuple(clouds),
        requirements=requirements,
        free_disk_gb=0 if machine.disk else machine.spec.free_disk_gb,
        outlook=Outlook(data=machine.spec.data, by=machine.spec.rank_by),
        only=request.only if request else (),
    )
    return boot_source.shape(query)
