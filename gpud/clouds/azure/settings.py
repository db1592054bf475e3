"""The [clouds.azure] table of the settings."""

import re

from gpud.clouds.settings import CloudSettings
from gpud.errors import UsageError
from pricing.feeds import AZURE_PRICES_URL

_IN_A_GROUP = r"/subscriptions/[\w-]+/resourceGroups/[\w.()-]+/providers/"
_SUBNET = r"Microsoft\.Network/virtualNetworks/[\w.-]+/subnets/[\w.-]+"
_SECURITY_GROUP = r"Microsoft\.Network/networkSecurityGroups/[\w.-]+"
_IDENTITY = r"Microsoft\.ManagedIdentity/userAssignedIdentities/[\w-]+"
# Tokens travel to these, so plain HTTP must not leave this computer.
_ENDPOINT = r"https://\S+|http://(127\.[\d.]+|localhost)(:\d+)?(/\S*)?"


class AzureSettings(CloudSettings, frozen=True, kw_only=True):
    subscription: str = ""
    resource_group: str = "gpud"
    subnets: dict[str, str] = {}  # noqa: RUF012  # by region; msgspec copies the default
    security_groups: dict[str, str] = {}  # noqa: RUF012
    identity: str = ""
    daily_shutdown: str = ""
    time_zone: str = "UTC"
    management_url: str = "https://management.azure.com"
    authority_url: str = ""
    prices_url: str = AZURE_PRICES_URL

    def __post_init__(self) -> None:
        _check("resource_group", self.resource_group, r"[\w.()-]{0,89}[\w()-]", "a group's name")
        _check("management_url", self.management_url, _ENDPOINT, "a URL that starts with https://")
        hour = r"(([01]?[0-9]|2[0-3])(:[0-5][0-9])?)?"
        _check("daily_shutdown", self.daily_shutdown, hour, 'a time of day, such as "19:00"')
        for name, values, kind, command in (
            ("subnets", self.subnets.values(), _SUBNET, "network vnet subnet show"),
            ("security_groups", self.security_groups.values(), _SECURITY_GROUP, "network nsg show"),
            ("identity", filter(None, [self.identity]), _IDENTITY, "identity show"),
        ):
            for value in values:
                _check(name, value, _IN_A_GROUP + kind, f"the whole id that `az {command}` gives")


def _check(name: str, value: str, pattern: str, expected: str) -> None:
    if not re.fullmatch(pattern, value, re.IGNORECASE):
        raise UsageError(f"clouds.azure.{name} has {value!r:.80}, but must be {expected}.")
