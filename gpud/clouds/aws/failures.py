"""Turns the SDK's errors into gpud's. The code decides: AWS sends a full zone as HTTP 500."""

from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions
from botocore.exceptions import BotoCoreError, ClientError

from gpud.clouds.errors import (
    CloudError,
    Ineligible,
    Invalid,
    LoginFailed,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    QuotaExceeded,
    Throttled,
)

SPOT_ROLE_MISSING = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
_FREE_PLAN = "not eligible for Free Tier"

_CODES: dict[type[CloudError], tuple[str, ...]] = {
    NoCapacity: (
        "InsufficientAddressCapacity",
        "InsufficientCapacity",
        "InsufficientFreeAddressesInSubnet",
        "InsufficientHostCapacity",
        "InsufficientInstanceCapacity",
        "InsufficientVolumeCapacity",
        "SpotMaxPriceTooLow",
        "UnfulfillableCapacity",
        "Unsupported",
        "VolumeTypeNotAvailableInZone",
    ),
    QuotaExceeded: ("MaxSpotInstanceCountExceeded",),  # and any other code that ends LimitExceeded
    LoginFailed: (
        "AuthFailure",
        "ExpiredToken",
        "ExpiredTokenException",
        "InvalidClientTokenId",
        "InvalidSignatureException",
        "RequestExpired",
        "SignatureDoesNotMatch",
        "UnrecognizedClientException",
    ),
    Throttled: (
        "ConcurrentSnapshotLimitExceeded",
        "ConcurrentTagAccess",
        "DependencyViolation",
        "EC2InstanceStateInvalidException",
        "EC2InstanceUnavailableException",
        "IncorrectInstanceState",
        "IncorrectModificationState",
        "IncorrectSpotRequestState",
        "IncorrectState",
        "InvalidGroup.InUse",
        "InvalidNetworkInterface.InUse",
        "InvalidPaginationToken",  # it has expired, and the next listing starts afresh
        "InvalidSnapshot.InUse",
        "PendingSnapshotLimitExceeded",
        "RequestLimitExceeded",
        "RequestResourceCountExceeded",
        "ResourceAlreadyExistsException",  # a quota request that is not listed yet
        "SnapshotCreationPerVolumeRateExceeded",
        "Throttling",
        "ThrottlingException",
        "TooManyRequestsException",
        "VolumeInUse",
    ),
    NotFound: (  # and any *.NotFound
        "EC2InstanceNotFoundException",
        "InvalidAMIID.Unavailable",
        "NoSuchResourceException",
    ),
    # No other type or zone gets round these limits.
    Invalid: ("TagLimitExceeded", "VolumeLimitExceeded"),
    Ineligible: ("Blocked",),
}
_KINDS = {code: kind for kind, codes in _CODES.items() for code in codes}

# AWS uses these codes for many things, and only the text tells them apart.
_VAGUE_CODES: tuple[tuple[str, str, type[CloudError]], ...] = (
    ("InvalidInput", "No default subnet for availability zone", NoCapacity),
    ("InvalidParameterCombination", _FREE_PLAN, Ineligible),
    ("InvalidParameterValue", "Invalid availability zone", NoCapacity),
    ("InvalidParameterValue", "is currently in use", Throttled),
    ("ResourceLimitExceeded", "CopyImage operation", Throttled),  # too many copies at once
    ("ResourceLimitExceeded", "CopySnapshot operation", Throttled),
)

POLICY = "gpud's docs/permissions/aws.json"
_PERMISSIONS = f"The permissions that are needed are in {POLICY}."
_MORE_STORAGE = (
    "The region's EBS storage quota is used up. Delete volumes there, or ask Service Quotas for "
    "more gp3 storage."
)
_FIXES = {
    "VolumeLimitExceeded": _MORE_STORAGE,
    "UnauthorizedOperation": _PERMISSIONS,
    "AccessDenied": _PERMISSIONS,
    "AccessDeniedException": _PERMISSIONS,
    "AuthException": _PERMISSIONS,
    "TagLimitExceeded": "Take some of your own tags off it.",
    "RequestExpired": "A wrong clock on this computer has the same effect.",
}
# By words of the SDK's message, where the code alone does not point to the setting.
_SETTINGS_TO_FIX = {
    "CreateSecurityGroup operation": (
        "Or name a group in `security_groups` in [clouds.aws], which serves all but `--nodes`."
    ),
    _FREE_PLAN: (
        "The account is on AWS's free plan, which has no GPU types. Upgrade it to the paid plan "
        "in the Billing console."
    ),
    "iamInstanceProfile": "Correct `instance_profile` in [clouds.aws].",
    "iam:PassRole": "`instance_profile` in [clouds.aws] also needs iam:PassRole on its role.",
}
_KMS_KEY = (
    "The usual cause is the region's default KMS key for EBS: it must be enabled, and your login "
    "and AWSServiceRoleForEC2Spot need kms:CreateGrant and the other rights in gpud's docs/aws.md."
)
# EC2 gives these reasons when it gives up a launch or a start that its API had accepted.
_BOOT_FIXES = {
    "Client.InternalError": _KMS_KEY,
    "Client.InvalidKMSKey": _KMS_KEY,
    "Client.InvalidSnapshot": "The snapshot behind its image is missing or damaged.",
    "Client.VolumeLimitExceeded": _MORE_STORAGE,
}
_UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"

_NEVER_SENT = (
    exceptions.ConnectTimeoutError,
    exceptions.EndpointConnectionError,
    exceptions.ProxyConnectionError,
)
_REFUSED_BY_SDK = (exceptions.ParamValidationError, exceptions.EndpointResolutionError)


def code_of(error: Exception) -> str:
    details = error.response.get("Error", {}) if isinstance(error, ClientError) else {}
    return details.get("Code") or ""


def kind_of(error: Exception) -> type[CloudError]:
    if isinstance(error, _NEVER_SENT):
        return Throttled
    if isinstance(error, exceptions.LoginError):  # The SDK renews a login as it signs a call.
        return LoginFailed
    if isinstance(error, _REFUSED_BY_SDK) or _is_untrusted(error):
        return Invalid
    if not isinstance(error, ClientError):
        return OutcomeUnknown  # no reply, or one that could not be read
    code = code_of(error)
    if code in _KINDS:
        return _KINDS[code]
    for vague_code, text, kind in _VAGUE_CODES:
        if code == vague_code and text in str(error):
            return kind
    if code.endswith("LimitExceeded"):
        return QuotaExceeded
    if code.endswith(".NotFound"):
        return NotFound
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return Invalid if 400 <= status < 500 else OutcomeUnknown


def explain(error: Exception, region: str) -> str:
    """AWS's own words, and the fix where gpud knows it."""
    if not isinstance(error, ClientError):
        text = str(error) if isinstance(error, BotoCoreError) else "its reply could not be read"
        fix = ""
        if _is_untrusted(error):
            fix = " If a proxy signs with its own certificate, set `ca_bundle` in [clouds.aws]."
        return f"AWS {region}: {text.rstrip('. ')}.{fix}"
    code = code_of(error)
    text = error.response.get("Error", {}).get("Message") or "failed"
    # The encoded message is a page of base64 that only an administrator can decode.
    text = text.partition("Encoded authorization failure message")[0].rstrip(". ")
    fixes = [_FIXES[code]] if code in _FIXES else []
    if kind_of(error) in (Ineligible, Invalid, QuotaExceeded):
        fixes += [fix for words, fix in _SETTINGS_TO_FIX.items() if words in str(error)]
    return " ".join([f"AWS {region}, {error.operation_name}: {text} ({code}).", *fixes])


def boot_failure(reason: dict[str, str]) -> str | None:
    """Explains a failed boot, but only for causes that would recur in every zone of the region."""
    # The code can be Server.InternalError, with the true one at the start of the message.
    code, message = reason.get("Code", ""), reason.get("Message", "")
    for start, fix in _BOOT_FIXES.items():
        if code.startswith(start) or message.startswith(start):
            return f"EC2 could not boot it ({message or code:.200}). {fix.rstrip('.')}"
    return None


def _is_untrusted(error: Exception) -> bool:
    return isinstance(error, exceptions.SSLError) and _UNTRUSTED in str(error)


@contextmanager
def ignoring(*harmless: str | type[CloudError]) -> Iterator[None]:
    """Carry on after the SDK raises an error with one of these codes, or of one of these kinds."""
    try:
        yield
    except ClientError as error:
        if code_of(error) not in harmless and kind_of(error) not in harmless:
            raise
