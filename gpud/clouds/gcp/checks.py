"""What `gpud doctor` asks of a project. Nothing here creates anything."""

from collections.abc import Callable

from gpud.clouds.findings import Verdict, run_check
from gpud.clouds.gcp import oslogin, permissions
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.images import find_image
from gpud.clouds.gcp.network import check_network
from gpud.clouds.gcp.prices import Prices
from gpud.clouds.gcp.quotas import Quotas
from gpud.clouds.interface import Finding, Topic

_USUAL_DISK_GB = 120
_MOST_NAMED = 8
_GRANT = "Have an administrator grant the role in docs/permissions/gcp-role.yaml."
_SELF_STOP = Verdict(True, "A power-off ends a VM's compute billing, and takes no permission.")


class Checks:
    def __init__(self, api: Api, prices: Prices, quotas: Quotas) -> None:
        self._api, self._prices, self._quotas = api, prices, quotas

    def run_checks(self, region: str, owner: str) -> list[Finding]:
        api, prices, quotas = self._api, self._prices, self._quotas
        checks: dict[Topic, Callable[[], Verdict]] = {
            "permissions": lambda: _permissions(api),
            "network": lambda: Verdict(True, f"Machines join {check_network(api, region).subnet}."),
            "image": lambda: Verdict(True, f"Machines boot {find_image(api, 'default').id}."),
            "quota": lambda: _disk_quota(quotas, region),
            "prices": lambda: _prices(prices, region),
            "self-stop": lambda: _SELF_STOP,
        }
        # Permissions that the login may not test may well be there.
        return [run_check(topic, check, topic != "permissions") for topic, check in checks.items()]


def _permissions(api: Api) -> Verdict:
    settings, uses_os_login = api.settings, oslogin.is_in_use(api)
    needed = {
        permissions.MACHINES: True,
        permissions.PUBLIC_ADDRESS: settings.public_ip,
        permissions.OWN_FIREWALL: not settings.firewall,
        permissions.SERVICE_ACCOUNT: bool(settings.service_account),
        permissions.OS_LOGIN: uses_os_login,
        permissions.PERSONAL_LOGIN: api.login.token().is_personal,
    }
    wanted = [each for group, applies in needed.items() if applies for each in group]
    lacking = permissions.missing(api, [*wanted, *permissions.FORESIGHT])
    if essential := [each for each in lacking if each in wanted]:
        fix = _GRANT
        if set(essential) <= set(permissions.OWN_FIREWALL):
            fix += " Or name an existing rule as firewall under [clouds.gcp]."
        return Verdict(False, f"The login lacks {', '.join(essential)}.", fix)
    detail = f"The login can run machines{', through OS Login' if uses_os_login else ''}."
    if lacking:
        detail += f" Without {', '.join(lacking)}, some quotas and policies show only at launch."
    return Verdict(True, detail)


def _disk_quota(quotas: Quotas, region: str) -> Verdict:
    """Checks the disk quota, which no offer accounts for. A new project has room for two disks."""
    metric = quotas.metrics(region).get("SSD_TOTAL_GB")
    if metric is None:
        return Verdict(None, f"{region}'s quotas cannot be read.")
    free_gb = max(metric.limit - metric.usage, 0)
    detail = f"{region} has room for {free_gb:.0f} GB more of disks (SSD_TOTAL_GB)."
    if free_gb >= _USUAL_DISK_GB:
        return Verdict(True, detail)
    fix = "Raise it at https://console.cloud.google.com/iam-admin/quotas, or use a smaller --disk."
    return Verdict(False, detail, fix)


def _prices(prices: Prices, region: str) -> Verdict:
    offers, unpriced = prices.survey(region)
    if not unpriced:
        return Verdict(True, f"All {len(offers)} offers in {region} are priced.")
    rest = f"; and {len(unpriced) - _MOST_NAMED} more" if len(unpriced) > _MOST_NAMED else ""
    named = "; ".join(unpriced[:_MOST_NAMED]) + rest
    detail = f"Left out of {region}'s offers, as the catalog has no price for a part: {named}."
    return Verdict(False, detail)
