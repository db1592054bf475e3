"""`gpud doctor`'s checks, which only read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gpud.clouds.azure import images, networks, providers, rights
from gpud.clouds.azure.connection import Connection
from gpud.clouds.azure.failures import PERMISSIONS
from gpud.clouds.azure.prices import Prices
from gpud.clouds.azure.self_stop import SelfStop
from gpud.clouds.findings import Verdict, run_check
from gpud.clouds.interface import Finding, Topic


@dataclass
class Checks:
    _connection: Connection
    _prices: Prices
    _self_stop: SelfStop

    def run_checks(self, region: str, owner: str) -> list[Finding]:
        checks: list[tuple[Topic, Callable[[str], Verdict]]] = [
            ("permissions", self._rights),
            ("permissions", self._providers),
            ("network", self._network),
            ("image", self._image),
            ("self-stop", self._stopping),
            ("prices", self._unpriced),
        ]
        return [run_check(topic, partial(check, region)) for topic, check in checks]

    def _rights(self, region: str) -> Verdict:
        settings = self._connection.settings
        needed = [
            *rights.TO_RUN_MACHINES,
            *(() if region in settings.subnets else rights.TO_MAKE_NETWORKS),
            *(() if region in settings.security_groups else rights.TO_MAKE_FIREWALLS),
            *(rights.TO_SCHEDULE_SHUTDOWNS if settings.daily_shutdown else ()),
        ]
        place = f"the resource group {settings.resource_group}"
        lacking = rights.lacking(self._connection, [*needed, *rights.TO_AUTHORIZE_KEYS])
        if not (missing := [each for each in lacking if each not in rights.TO_AUTHORIZE_KEYS]):
            limit = f" Without {lacking[0]}, it cannot let in a new SSH key." if lacking else ""
            return Verdict(True, f"The login may run machines in {place}.{limit}")
        fix = f"{PERMISSIONS} Or set resource_group, subnets or security_groups to existing ones."
        return Verdict(False, f"In {place}, the login lacks {', '.join(missing)}.", fix)

    def _providers(self, region: str) -> Verdict:
        connection = self._connection
        if not (missing := providers.unregistered(connection, providers.for_launches(connection))):
            return Verdict(True, "The subscription has registered the providers that gpud uses.")
        detail = f"The subscription has not registered {', '.join(missing)}."
        detail += " A launch does so if the login may."
        return Verdict(False, detail, providers.command(missing))

    def _network(self, region: str) -> Verdict:
        networks.check(self._connection, region)
        if subnet := self._connection.settings.subnets.get(region):
            return Verdict(True, f"The subnet {subnet.rpartition('/')[2]} has a way out.")
        return Verdict(True, f"gpud makes a network for each machine in {region}.")

    def _image(self, region: str) -> Verdict:
        image = images.find_source(self._connection, region, "default").image
        return Verdict(True, f"The default image is {image.id}.")

    def _stopping(self, region: str) -> Verdict:
        means = self._self_stop.means.get(afresh=True)
        if means.identity and (role := self._self_stop.outdated_role()):
            detail = (
                "The identity's role may not list its own rights, so no guard can confirm them. "
                "A launch or a start by someone who may change roles repairs it."
            )
            return Verdict(False, detail, self._self_stop.repair_command(role))
        if means.identity:
            name = means.identity.id.rpartition("/")[2]
            return Verdict(True, f"VMs get the identity {name}; each guard confirms its right.")
        if means.can_make:
            return Verdict(True, "The first launch makes an identity that can only deallocate.")
        detail = "This login may not assign roles, so a VM could not deallocate itself"
        if hour := self._connection.settings.daily_shutdown:
            detail += f". With the daemon off, Azure stops it at {hour} each day, even if busy"
        else:
            detail += ", and Azure's offers are skipped"
        detail += ". An administrator can cover everyone in the resource group with one command."
        return Verdict(False, detail, self._self_stop.administrator_command(region))

    def _unpriced(self, region: str) -> Verdict:
        if names := self._prices.unpriced(region):
            return Verdict(False, f"Left out, as Azure's feed has no price: {', '.join(names)}.")
        return Verdict(True, f"Every size that gpud offers in {region} has a price.")
