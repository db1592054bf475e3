"""Reads all that an owner has in a cloud, in every region that is allowed or in use."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpud.clouds.errors import CloudError
from gpud.clouds.interface import Cloud, Instance, Resource, Traits, UnmanagedVm
from gpud.machines.model import Place
from gpud.machines.services import Services
from gpud.offers.cache import is_allowed
from gpud.runtime.accounts import Accounts

REGIONS_AT_ONCE = 6  # This is half of a cloud's threads, so that the rest can serve its machines.

T = TypeVar("T")


class Survey(Struct, kw_only=True):
    accounts: Accounts
    cloud: str
    account: str = ""  # This is empty if the login failed.
    traits: Traits | None = None
    regions: list[str] = []
    resources: list[Resource] = []
    instances: list[Instance] = []
    unread: dict[str, str] = {}  # The error for each region, where "" is the whole cloud.

    def place(self, region: str) -> Place:
        return Place(self.cloud, self.account, region)

    @property
    def problem(self) -> str | None:
        if not self.unread:
            return None
        regions = sorted(self.unread)
        where = " ".join([self.cloud, ", ".join(regions[:5])]).strip()
        return f"{where} cannot be read: {self.unread[regions[0]].rstrip('.')}."

    async def read_resources(self, owner: str) -> "Survey":
        resources = await self._list(self.regions, lambda c, region: c.resources(region, owner))
        with_vms = sorted({each.region for each in resources if each.kind in ("instance", "disk")})
        instances = await self._list(with_vms, lambda c, region: c.instances(region, owner))
        self.instances = [each for each in instances if each.state != "gone"]
        self.resources = [each for each in resources if each.region not in self.unread]
        return self

    async def unmanaged_vms(self, regions: list[str], owner: str) -> list[UnmanagedVm]:
        def listing(cloud: Cloud, region: str) -> list[UnmanagedVm]:
            return cloud.adoption.unmanaged_vms(region, owner) if cloud.adoption else []

        return await self._list(regions, listing)

    async def _list(self, regions: list[str], listing: Callable[[Cloud, str], list[T]]) -> list[T]:
        """Joins one listing from all the regions, and notes those that fail."""
        turns = asyncio.Semaphore(REGIONS_AT_ONCE)

        async def read(region: str) -> list[T]:
            try:
                async with turns:
                    place = self.place(region)
                    return await self.accounts.call_in(place, lambda cloud: listing(cloud, region))
            except CloudError as error:
                self.unread[region] = str(error)
                return []

        return [each for listed in await asyncio.gather(*map(read, regions)) for each in listed]


async def open_survey(
    services: Services,
    cloud: str,
    login: Mapping[str, str],
    in_use: Iterable[Place] = (),
    account: str | None = None,
) -> Survey:
    """Finds the regions to read, in the given account or else in the login's."""
    survey = Survey(accounts=services.accounts, cloud=cloud)
    table = services.settings().clouds.table(cloud)
    try:
        survey.account = account or await services.accounts.identify(cloud, login)
        opened = await services.accounts.of(cloud, survey.account)
        # This avoids `call`, as a cached list of regions must not clear a login error.
        survey.traits, regions = opened.traits, await services.accounts.run(cloud, opened.regions)
    except CloudError as error:
        survey.unread[""] = str(error)
        return survey
    used = {each.region for each in in_use if replace(each, region="") == survey.place("")}
    survey.regions = sorted(used | {region for region in regions if is_allowed(region, table)})
    return survey
