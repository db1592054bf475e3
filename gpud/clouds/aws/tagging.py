"""gpud's tags, in the forms that EC2's calls take and give."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gpud.clouds.errors import Invalid
from gpud.clouds.tags import LONGEST_MEMO, MEMO_KEYS, OWNER_KEY, TOKEN_KEY, Tags, memo_in

if TYPE_CHECKING:
    from mypy_boto3_ec2.literals import ResourceTypeType
    from mypy_boto3_ec2.type_defs import FilterTypeDef, TagSpecificationTypeDef, TagTypeDef

# Records an adopted VM's login name, as the image that told it may later be deleted.
LOGIN_KEY = "gpud-login"
MOST_TAGS = 50
_LONGEST_VALUE = 256
ANY_OWNER: "list[FilterTypeDef]" = [{"Name": "tag-key", "Values": [OWNER_KEY]}]


def as_tags(labels: Mapping[str, str]) -> "list[TagTypeDef]":
    return [{"Key": key, "Value": value} for key, value in labels.items()]


def tag_list(tags: Tags, memo: str = "") -> "list[TagTypeDef]":
    labels = {**tags.to_labels(), "Name": f"gpud-{tags.machine_name}"}
    return as_tags(labels | packed_memo(memo) if memo else labels)


def tag_at_creation(
    tags: Tags, *kinds: "ResourceTypeType", memo: str = "", more: Mapping[str, str] | None = None
) -> "list[TagSpecificationTypeDef]":
    pairs = tag_list(tags, memo) + as_tags(more or {})
    return [{"ResourceType": kind, "Tags": pairs} for kind in kinds]


def packed_memo(memo: str) -> dict[str, str]:
    """Splits a memo over a few tags, as EC2's values are longer than GCP's.

    All are always written, empty or not, so one call replaces a memo and none has to delete a tag.
    """
    if len(memo) > LONGEST_MEMO:
        raise Invalid(f"A memo holds {LONGEST_MEMO} characters, not {len(memo)}.")
    starts = range(0, LONGEST_MEMO, _LONGEST_VALUE)
    return {key: memo[at : at + _LONGEST_VALUE] for key, at in zip(MEMO_KEYS, starts, strict=False)}


def labels_of(record: Mapping[str, Any]) -> dict[str, str]:
    pairs = record.get("Tags") or record.get("TagSet", [])  # interfaces use the second name
    return {pair["Key"]: pair.get("Value", "") for pair in pairs}


def tags_of(record: Mapping[str, Any]) -> Tags | None:
    return Tags.from_labels(labels_of(record))


def memo_of(record: Mapping[str, Any]) -> str:
    return memo_in(labels_of(record))


def where(name: str, *values: str) -> "list[FilterTypeDef]":
    """Builds a filter, which unlike a list of ids does not fail when one value is unknown."""
    return [{"Name": name, "Values": values}]


def owned_by(owner: str) -> "list[FilterTypeDef]":
    return where(f"tag:{OWNER_KEY}", owner)


def made_by(tags: Tags) -> "list[FilterTypeDef]":
    return owned_by(tags.owner) + where(f"tag:{TOKEN_KEY}", tags.token)
