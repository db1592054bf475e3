"""`gpud doctor`'s checks, which only read."""

from collections.abc import Callable
from functools import partial

from gpud.clouds.azure import images, networks, providers, rights
from gpud.clouds.azure.connection import Connection
from gpud.clouds.azure.failures import PERMISSIONS
from gpud.clouds.azure.prices import Prices
from gpud.clouds.azure.self_stop import SelfStop
from gpud.clouds.findings import run_check
from gpud.clouds.interface import Finding, Topic

_Verdict = tuple[bool, str, str | None]  # whether it is fine, the detail, and the fix


class Checks:
    def __init__(self, connection: Connection, prices: Prices, self_stop: SelfStop) -> None:
        self._connection = connection
        self._prices = prices
        self._self_stop = self_stop

    def run_checks(self, region: str, owner: str) -> list[Finding]:
        checks: list[tuple[Topic, Callable[[str], _Verdict]]] = [
            ("permissions", self._rights),
            ("permissions", self._providers),
            ("network", self._network),
            ("image", self._image),
            ("self-stop", self._stopping),
            ("prices", self._unpriced),
        ]

        def finding(topic: Topic, check: Callable[[str], _Verdict]) -> Finding:
            is_fine, detail, fix = check(region)
            return Finding(topic=topic, is_fine=is_fine, detail=detail, fix=fix)

        return [run_check(topic, partial(finding, topic, check)) for topic, check in checks]

    def _rights(self, region: str) -> _Verdict:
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
            return True, f"The login may run machines in {place}.{limit}", None
        fix = f"{PERMISSIONS} Or set resource_group, subnets or security_groups to existing ones."
        return False, f"In {place}, the login lacks {', '.join(missing)}.", fix

    def _providers(self, region: str) -> _Verdict:
        connection = self._connection
        if not (missing := providers.unregistered(connection, providers.for_launches(connection))):
            return True, "The subscription has registered the providers that gpud uses.", None
        detail = f"The subscription has not registered {', '.join(missing)}."
        return False, f"{detail} A launch does so if the login may.", providers.command(missing)

    def _network(self, region: str) -> _Verdict:
        networks.check(self._connection, region)
        if subnet := self._connection.settings.subnets.get(region):
            return True, f"The subnet {subnet.rpartition('/')[2]} has a way out.", None
        return True, f"gpud makes a network for each machine in {region}.", None

    def _image(self, region: str) -> _Verdict:
        image = images.find_source(self._connection, region, "default").image
        return True, f"The default image is {image.id}.", None

    def _stopping(self, region: str) -> _Verdict:
        means = self._self_stop.means.get(afresh=True)
        if means.identity and (role := self._self_stop.outdated_role()):
            detail = (
                "The identity's role may not list its own rights, so no guard can confirm them. "
                "A launch or a start by someone who may change roles repairs it."
            )
            return False, detail, self._self_stop.repair_command(role)
        if means.identity:
            name = means.identity.id.rpartition("/")[2]
            return True, f"VMs get the identity {name}; each guard confirms its right.", None
        if means.can_make:
            return True, "The first launch makes an identity that can only deallocate.", None
        detail = "This login may not assign roles, so a VM could not deallocate itself"
        if hour := self._connection.settings.daily_shutdown:
            detail += f". With the daemon off, Azure stops it at {hour} each day, even if busy"
        else:
            detail += ", and Azure's offers are skipped"
        detail += ". An administrator can cover everyone in the resource group with one command."
        return False, detail, self._self_stop.administrator_command(region)

    def _unpriced(self, region: str) -> _Verdict:
        if names := self._prices.unpriced(region):
            return False, f"Left out, as Azure's feed has no price: {', '.join(names)}.", None
        return True, f"Every size that gpud offers in {region} has a price.", None
