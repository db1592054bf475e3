"""Turns Azure's errors into gpud's. The code decides: one HTTP status stands for many causes."""

import re
from typing import Any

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


class Exists(Invalid):
    """What was to be created is there already."""


class Denied(Invalid):
    """The login lacks the right, or the subscription lacks the provider."""


class Unregistered(Denied):
    """The subscription has not registered the provider."""


class NeedsMfa(LoginFailed):
    """The login may read, but was made without the second factor that changes need."""


class SecurityRefused(Invalid):
    """Azure does not take the VM with that security type, or those UEFI settings."""


class UnknownName(Invalid):
    """The service takes no resource by that name."""


class InUse(Throttled):
    """A network cannot go while a VM is in it."""


_CODES: dict[type[CloudError], tuple[str, ...]] = {
    NoCapacity: (
        "AllocationFailed",
        "AllocationTimedOut",
        "OperationPreempted",  # evicted, or stopped by someone else, on its way up
        "OverconstrainedAllocationRequest",
        "OverconstrainedZonalAllocationRequest",
        "SkuNotAvailable",
        "SubnetIsFull",
        "ZonalAllocationFailed",
    ),
    QuotaExceeded: ("QuotaExceeded", "ResourceQuotaExceeded"),  # and codes that end LimitReached
    LoginFailed: (
        "AuthenticationFailed",
        "ExpiredAuthenticationToken",
        "InvalidAuthenticationToken",
        "InvalidAuthenticationTokenAudience",
        "InvalidAuthenticationTokenTenant",
        "SubscriptionNotFound",
    ),
    Throttled: (
        "AnotherOperationInProgress",
        "ConflictingUserInput",
        "InUseNetworkSecurityGroupCannotBeDeleted",
        "NicInUse",
        "NicReservedForAnotherVm",
        # This code and the next mean that a new identity or role has not spread through Azure yet.
        "PrincipalNotFound",
        "RoleDefinitionDoesNotExist",
        "PublicIPAddressCannotBeDeleted",
        "ReferencedResourceNotProvisioned",
        "RetryableError",
        "SubscriptionRequestsThrottled",
        "TooManyRequests",
    ),
    NotFound: (
        "ImageNotFound",
        "NotFound",
        "ParentResourceNotFound",
        "PlatformImageNotFound",
        "ResourceGroupNotFound",
        "ResourceNotFound",
    ),
    UnknownName: ("InvalidResourceName",),
    InUse: ("InUseSubnetCannotBeDeleted",),
    # A failed operation has HTTP status 200, so only these codes show a server error.
    OutcomeUnknown: (
        "InternalDiskManagementError",
        "InternalExecutionError",
        "InternalOperationError",
        "InternalServerError",
        "NetworkingInternalOperationError",
    ),
    Exists: ("PreconditionFailed", "RoleAssignmentExists"),
    Denied: (
        "AuthorizationFailed",
        "InvalidResourceNamespace",  # a provider that this sovereign cloud lacks
        "LinkedAuthorizationFailed",
    ),
    Unregistered: ("MissingSubscriptionRegistration", "SubscriptionNotRegistered"),
}
_KINDS = {code: kind for kind, codes in _CODES.items() for code in codes}

# Azure uses these codes for many things, and only the text tells them apart.
_VAGUE_CODES: tuple[tuple[str, str, type[CloudError]], ...] = (
    ("OperationNotAllowed", "too many requests", Throttled),
    ("OperationNotAllowed", "quota", QuotaExceeded),
    ("OperationNotAllowed", "is attached to vm", Throttled),
    ("OperationNotAllowed", "vm is not running", Throttled),
    ("OperationNotAllowed", "marked for deletion", Throttled),
    ("RequestDisallowedByAzure", "through mfa", NeedsMfa),
    ("RequestDisallowedByAzure", "multi-factor", NeedsMfa),
    ("RequestDisallowedByPolicy", "through mfa", NeedsMfa),
    ("RequestDisallowedByPolicy", "multi-factor", NeedsMfa),
    *(
        (code, words, SecurityRefused)
        for code in ("BadRequest", "InvalidParameter", "OperationNotAllowed")
        for words in ("securitytype", "security type", "uefisettings")
    ),
    ("Conflict", "in progress", Throttled),
    ("InvalidParameter", "is not available in the current region", NoCapacity),
    ("InvalidParameter", "is not available to the current subscription", NoCapacity),
)

PERMISSIONS = "docs/azure.md lists the roles that gpud needs."
_REGION = "Add the region to deny_regions under [clouds.azure]."
_FIXES = {
    "AuthorizationFailed": PERMISSIONS,
    "LinkedAuthorizationFailed": PERMISSIONS,
    "RequestDisallowedByPolicy": "Ask an administrator which settings the policy allows.",
    "DisallowedLocation": _REGION,
    "RequestDisallowedByAzure": _REGION,
    "LocationNotAvailableForResourceGroup": _REGION,
    "LocationNotAvailableForResourceType": _REGION,
    "ResourceGroupQuotaExceeded": "Set resource_group under [clouds.azure] to an existing group.",
    "ScopeLocked": "Ask an administrator to lift the lock that `az lock list` shows.",
    "SubscriptionNotFound": "Check subscription under [clouds.azure].",
}
_LONGEST_TEXT = 400  # some messages go on to list every size or region


def kind_of(code: str, text: str = "", status: int = 400) -> type[CloudError]:
    if code in _KINDS:
        return _KINDS[code]
    for vague_code, words, kind in _VAGUE_CODES:
        if code == vague_code and words in text.lower():
            return kind
    if code.endswith("LimitReached"):
        return QuotaExceeded
    if status == 429:
        return Throttled
    return Invalid if 400 <= status < 500 else OutcomeUnknown


def failure(
    error: dict[str, Any], status: int = 400, login_fix: str = "", mfa_fix: str = ""
) -> CloudError:
    """Turns the `error` object of a reply or an operation into Azure's words and gpud's fix."""
    code, text = str(error.get("code") or f"HTTP {status}"), str(error.get("message") or "failed")
    kind = kind_of(code, text, status)
    fix = _FIXES.get(code, login_fix if kind is LoginFailed else "")
    if kind is NeedsMfa:
        fix = mfa_fix
    if kind is Unregistered and (provider := re.search(r"Microsoft\.\w+", text)):
        fix = f"Run `az provider register --namespace {provider[0]}`."
    return kind(f"Azure: {text[:_LONGEST_TEXT].rstrip('. ')} ({code}). {fix}".strip())
