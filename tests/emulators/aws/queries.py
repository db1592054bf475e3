"""Filters and pages, as EC2's listings apply them."""

import re
from fnmatch import translate
from functools import cache

from tests.emulators.aws.wire import AwsError, operation_model

_MOST_FILTER_VALUES = 200
_PATHS = {
    "client-token": ["ClientToken"],
    "default-for-az": ["DefaultForAz"],
    "group-id": ["GroupId"],
    "group-name": ["GroupName"],
    "instance-id": ["InstanceId"],
    "instance-state-name": ["State", "Name"],
    "instance-type": ["InstanceType"],
    "name": ["Name"],
    "snapshot-id": ["SnapshotId"],
    "spot-instance-request-id": ["SpotInstanceRequestId"],
    "state": ["State"],
    "subnet-id": ["SubnetId"],
    "volume-id": ["VolumeId"],
    "vpc-id": ["VpcId"],
}


def filtered(call, records, params):
    filters = params.get("Filters", [])
    if sum(len(each["Values"]) for each in filters) > _MOST_FILTER_VALUES + len(filters) - 1:
        raise AwsError("FilterLimitExceeded", "The maximum number of filter values is 200")
    for each in filters:
        name = each["Name"]
        if name.partition(":")[0] not in _documented_filters(call):
            raise AwsError("InvalidParameterValue", f"The filter '{name}' is invalid")
        pattern = re.compile("|".join(map(translate, each["Values"])))
        records = [record for record in records if _matches(record, name, pattern)]
    return records


def chosen(records, field, ids, missing_code):
    """Those named by a list of ids, every one of which must exist."""
    for missing in set(ids) - {record[field] for record in records}:
        raise AwsError(missing_code, f"The ID '{missing}' does not exist")
    return [record for record in records if not ids or record[field] in ids]


def page(key, records, params, most, last_token=None):
    start = int(params.get("NextToken") or 0)
    end = start + min(params.get("MaxResults", most), most)
    reply = {key: records[start:end]}
    token = str(end) if end < len(records) else last_token
    return reply if token is None else {**reply, "NextToken": token}


def tags_for(kind, params):
    specifications = params.get("TagSpecifications", [])
    return [tag for each in specifications if each["ResourceType"] == kind for tag in each["Tags"]]


@cache
def _documented_filters(call):
    text = operation_model("ec2", call).input_shape.members["Filters"].documentation
    return set(re.findall(r"<li> <p> <code>([\w.-]+)", text))


def _value(record, name):
    if name.startswith("tag:"):
        tags = record.get("Tags") or record.get("TagSet", [])
        return next((tag["Value"] for tag in tags if tag["Key"] == name[4:]), None)
    for key in _PATHS[name]:
        record = (record or {}).get(key)
    return str(record).lower() if isinstance(record, bool) else record


def _matches(record, name, pattern):
    if name == "tag-key":
        return any(pattern.match(tag["Key"]) for tag in record.get("Tags") or ())
    if name == "block-device-mapping.snapshot-id":
        disks = [each.get("Ebs", {}) for each in record["BlockDeviceMappings"]]
        return any(pattern.match(disk.get("SnapshotId", "")) for disk in disks)
    value = _value(record, name)
    return value is not None and pattern.match(value)
