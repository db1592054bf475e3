"""Why EC2 gave up a launch or a start that its API had accepted."""

from gpud.clouds.aws.failures import MORE_STORAGE
from gpud.clouds.aws.listing import Record

_KMS_KEY = (
    "The usual cause is the region's default KMS key for EBS: it must be enabled, and your login "
    "and AWSServiceRoleForEC2Spot need kms:CreateGrant and the other rights in gpud's docs/aws.md."
)
_FIXES = {
    "Client.InternalError": _KMS_KEY,
    "Client.InvalidKMSKey": _KMS_KEY,
    "Client.InvalidSnapshot": "The snapshot behind its image is missing or damaged.",
    "Client.VolumeLimitExceeded": MORE_STORAGE,
}


def boot_failure(record: Record) -> str | None:
    """Explains a failed boot, but only for causes that would recur in every zone of the region."""
    reason = record.get("StateReason", {})
    # The code can be Server.InternalError, with the true one at the start of the message.
    code, message = reason.get("Code", ""), reason.get("Message", "")
    for start, fix in _FIXES.items():
        if code.startswith(start) or message.startswith(start):
            return f"EC2 could not boot it ({message or code:.200}). {fix.rstrip('.')}"
    return None
