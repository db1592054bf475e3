"""Asking for more quota. Cloud Quotas keeps one preference for each quota and set of dimensions."""

import math
import re
from contextlib import suppress
from typing import Literal

from msgspec import field

from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.gcp import wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.interface import QuotaRequest
from pricing.quotas import Quota

Unit = Literal["vCPUs", "GPUs"]

_SERVICE = "compute.googleapis.com"
GLOBAL_QUOTAS: dict[str, Unit] = {"GPUS_ALL_REGIONS": "GPUs", "CPUS_ALL_REGIONS": "vCPUs"}
_JUSTIFICATION = "GPU machines for research computing, which stop themselves when idle."
_OBSTACLES = {
    "NOT_ENOUGH_USAGE_HISTORY": (
        "the billing account is too new. Run a machine with no GPU until a bill has been paid, "
        "or ask Google's sales team at https://cloud.google.com/contact."
    ),
    "NO_VALID_BILLING_ACCOUNT": (
        "the project has no paid billing account. Link one, or end the free trial, at "
        "https://console.cloud.google.com/billing."
    ),
    "NOT_SUPPORTED": "this quota cannot be raised. Choose another GPU or region.",
}


class _Eligibility(wire.Reply):
    ineligibility_reason: str = ""


class _Details(wire.Reply):
    value: int = 0


class _Slice(wire.Reply):
    dimensions: dict[str, str] = field(default_factory=dict)
    details: _Details = field(default_factory=_Details)
    applicable_locations: tuple[str, ...] = ()


class QuotaInfo(wire.Reply):
    dimensions_infos: tuple[_Slice, ...] = ()
    quota_increase_eligibility: _Eligibility = field(default_factory=_Eligibility)


class _Config(wire.Reply):
    preferred_value: int = 0
    granted_value: int = 0
    state_detail: str = ""


class _Preference(wire.Reply):
    name: str
    service: str
    quota_id: str
    quota_config: _Config
    dimensions: dict[str, str] = field(default_factory=dict)
    reconciling: bool = False


class _Preferences(wire.Page):
    quota_preferences: tuple[_Preference, ...] = ()


def address_of(quota_id: str, region: str) -> tuple[str, dict[str, str]]:
    """The id and dimensions by which Cloud Quotas knows a quota."""
    metric, _, family = quota_id.partition(":")
    dimensions = {k: v for k, v in {"region": region, "gpu_family": family}.items() if v}
    scope = "per-project" if metric in GLOBAL_QUOTAS else "per-project-region"
    return f"{metric.replace('_', '-')}-{scope}", dimensions


def quota_info(api: Api, quota_id: str) -> QuotaInfo:
    path = f"services/{_SERVICE}/quotaInfos/{address_of(quota_id, '')[0]}"
    return api.call("GET", _url(api, path), QuotaInfo)


def _url(api: Api, path: str) -> str:
    root = api.settings.quotas_url.rstrip("/")
    return f"{root}/v1/projects/{api.project}/locations/global/{path}"


def request_quota(api: Api, quota: Quota, new_limit: float) -> QuotaRequest:
    wanted = math.ceil(new_limit)
    if quota.limit is not None and wanted < quota.limit:  # the same call would lower it
        raise Invalid(f"The limit of {quota.name} is already {quota.limit:g}.")
    quota_id, dimensions = address_of(quota.id, quota.region)
    name = re.sub(r"[^a-z0-9]+", "-", f"gpud {quota.id} {quota.region or 'global'}".lower())
    for page in api.pages(_url(api, "quotaPreferences"), _Preferences):
        for each in page.quota_preferences:
            if (each.service, each.quota_id, each.dimensions) == (_SERVICE, quota_id, dimensions):
                if each.reconciling and each.quota_config.preferred_value >= wanted:
                    return _read(each, quota, each.quota_config.preferred_value)
                name = wire.last_part(each.name)
    if obstacle := _obstacle(api, quota.id):
        raise Invalid(f"Google would deny more of {quota.name}, as {obstacle}")
    email = api.settings.contact_email or api.login.email()
    if not email or email.endswith(".gserviceaccount.com"):
        raise Invalid("Google needs a person to write to. Set contact_email under [clouds.gcp].")
    body = {
        "service": _SERVICE,
        "quotaId": quota_id,
        "dimensions": dimensions,
        "quotaConfig": {"preferredValue": str(wanted)},
        "justification": _JUSTIFICATION,
        "contactEmail": email,
    }
    url = _url(api, f"quotaPreferences/{name}")
    return _read(api.call("PATCH", url, _Preference, body, allowMissing="true"), quota, wanted)


def _obstacle(api: Api, quota_id: str) -> str | None:
    """Returns why Google would deny more quota, if it gives a definite reason."""
    with suppress(Invalid, NotFound):
        eligibility = quota_info(api, quota_id).quota_increase_eligibility
        return _OBSTACLES.get(eligibility.ineligibility_reason)
    return None


def follow(api: Api, request: QuotaRequest) -> QuotaRequest:
    preference = api.call("GET", _url(api, f"quotaPreferences/{request.id}"), _Preference)
    return _read(preference, request.quota, request.new_limit)


def _read(preference: _Preference, quota: Quota, new_limit: float) -> QuotaRequest:
    config = preference.quota_config
    is_granted = config.granted_value >= new_limit or config.granted_value < 0
    return QuotaRequest(
        id=wire.last_part(preference.name),
        quota=quota,
        new_limit=new_limit,
        status="granted" if is_granted else "pending" if preference.reconciling else "denied",
        detail=config.state_detail,
    )
