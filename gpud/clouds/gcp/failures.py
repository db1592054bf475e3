"""Turns Google's errors into gpud's. The code decides: a rate limit and a denial are both 403."""

import re
import ssl

import msgspec
import requests
from urllib3.exceptions import ConnectTimeoutError, ProxyError

from gpud.clouds.errors import (
    CloudError,
    Invalid,
    LoginFailed,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    QuotaExceeded,
    Throttled,
)
from gpud.clouds.gcp.wire import Error, Refusal

LOG_IN = "Run `gcloud auth application-default login`."


class AlreadyExists(Invalid):
    """The name is taken, which after a repeated call is success."""


class AgainstPolicy(Invalid):
    """The organisation forbids something in the request."""

    constraints: frozenset[str] = frozenset()  # of Compute Engine, by the last part of their names


class Stale(Throttled):
    """Someone else changed the labels or the metadata after they were read."""


# One code is spelt RESOURCE_NOT_READY in an operation and resourceNotReady in an HTTP error.
_CODES: dict[type[CloudError], tuple[str, ...]] = {
    NoCapacity: (
        "ZONE_RESOURCE_POOL_EXHAUSTED",
        "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS",
        "REGION_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS",
        "RESOURCE_POOL_EXHAUSTED",
        "IP_SPACE_EXHAUSTED",
        "IP_SPACE_EXHAUSTED_WITH_DETAILS",
    ),
    QuotaExceeded: ("QUOTA_EXCEEDED",),
    LoginFailed: ("AUTH_ERROR", "UNAUTHENTICATED", "API_KEY_INVALID"),
    Throttled: (
        "ABORTED",
        "RATE_LIMIT_EXCEEDED",
        "USER_RATE_LIMIT_EXCEEDED",
        "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
        "RESOURCE_NOT_READY",
        "RESOURCE_OPERATION_RATE_EXCEEDED",
    ),
    NotFound: ("NOT_FOUND", "RESOURCE_NOT_FOUND"),
    AlreadyExists: ("ALREADY_EXISTS", "RESOURCE_ALREADY_EXISTS"),
}


def _key(code: str) -> str:
    return code.replace("_", "").lower()


_KINDS = {_key(code): kind for kind, codes in _CODES.items() for code in codes}
_BY_STATUS = {401: LoginFailed, 429: Throttled}

# Google uses these codes for many things, and only the text tells them apart.
_VAGUE_CODES = (
    ("unsupportedoperation", "preempt", NoCapacity),
    ("invalid", "does not exist in zone", NoCapacity),
    ("notfound", "/acceleratorTypes/", NoCapacity),
    ("conditionnotmet", "fingerprint", Stale),
)
# An older constraint and its managed successor share a name. No field of an error holds it.
_CONSTRAINT = re.compile(r"(?:compute\.managed|constraints/compute(?!\.managed))\.(\w+)")

_PERMISSIONS = "docs/permissions/gcp-role.yaml is the role that gpud needs."
_FIXES = {
    "requireOsLogin": 'Set os_login = "on" under [clouds.gcp].',
    "requireShieldedVm": "Use an image that supports Shielded VM, as the default one does.",
    "vmExternalIpAccess": "Set public_ip = false under [clouds.gcp], with a jump host.",
    "trustedImageProjects": "Name an allowed image in image_families under [clouds.gcp].",
    "compute.firewalls.create": "Name an existing rule as firewall under [clouds.gcp].",
    "serviceAccountUser": "gpud's own VMs need it only with service_account under [clouds.gcp].",
    "' permission": _PERMISSIONS,
    "Permission '": _PERMISSIONS,
}


def from_error(error: Error, status: int) -> CloudError:
    problems = (*error.errors, *error.details)
    codes = [code for each in problems if (code := each.code or each.reason)]
    codes += [error.status] if error.status else []
    details = (each.localized_message for problem in problems for each in problem.error_details)
    words = [error.message or " ".join(each.message for each in error.errors)]
    text = " ".join(" ".join([*words, *(each.message for each in details if each)]).split())
    kind = _kind_of([_key(code) for code in codes], text, status)
    fix = next((fix for sign, fix in _FIXES.items() if sign in text), "")
    code = codes[0] if codes else f"HTTP {status}"
    said = f"GCP: {text[:600].rstrip('. ') or 'the call failed'} ({code})."
    if kind is Invalid and (constraints := _CONSTRAINT.findall(text)):
        refusal = AgainstPolicy(said, fix)
        refusal.constraints = frozenset(constraints)
        return refusal
    return kind(said, LOG_IN if kind is LoginFailed else fix)


def _kind_of(codes: list[str], text: str, status: int) -> type[CloudError]:
    for code, sign, kind in _VAGUE_CODES:
        if code in codes and sign in text:
            return kind
    known = next((_KINDS[code] for code in codes if code in _KINDS), None)
    return known or _BY_STATUS.get(status, Invalid if 400 <= status < 500 else OutcomeUnknown)


def from_response(response: requests.Response) -> CloudError:
    try:
        error = msgspec.json.decode(response.content, type=Refusal).error
    except msgspec.DecodeError:
        error = Error()  # a proxy's page, whose 404 says nothing about the resource
    return from_error(error, response.status_code)


def from_transport(error: OSError, host: str) -> CloudError:
    """The library's own text is left out, as it can hold a proxy's password."""
    causes: list[BaseException] = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes):
        return Invalid(
            f"The certificate of {host} is not trusted.",
            "Behind a company proxy, name its certificate as ca_bundle under [clouds.gcp].",
        )
    if isinstance(error, ValueError) or not isinstance(error, requests.RequestException):
        return Invalid(f"Check ca_bundle, proxy and the URL of {host} under [clouds.gcp].")
    if any(isinstance(each, ConnectTimeoutError | ProxyError) for each in causes):
        return Throttled(f"GCP: {host} cannot be reached.", "Check the network and the proxy.")
    return OutcomeUnknown(f"GCP: {host} did not answer ({type(error).__name__}).")
