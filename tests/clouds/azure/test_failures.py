import json
import re

import pytest

from gpud.clouds.azure.failures import SecurityRefused, failure
from gpud.clouds.errors import Invalid, NoCapacity, OutcomeUnknown, QuotaExceeded, Throttled
from tests.support.needs import reference_file

KINDS = {
    "BadRequest": {SecurityRefused},
    "DisallowedLocation": {Invalid},
    "IPv4BasicSkuPublicIpCountLimitReached": {QuotaExceeded},
    "InvalidParameter": {Invalid, NoCapacity},  # a bad key, and a size that is not sold
    "LocationNotAvailableForResourceGroup": {Invalid},
    "LocationNotAvailableForResourceType": {Invalid},
    "NicReservedForAnotherVm": {Throttled},
    "OperationNotAllowed": {QuotaExceeded},
    "PublicIPCountLimitReached": {QuotaExceeded},
    "ResourceGroupQuotaExceeded": {Invalid},
    "SkuNotAvailable": {NoCapacity},
}


def test_the_real_refusals_are_classified_and_kept_short():
    found = {}
    for line in reference_file("errors/launch_failures.jsonl").read_text().splitlines():
        row = json.loads(line)
        said = re.search(r'Code="(\w+)" Message="(.*)', row["message"])
        if row["cloud"] == "azure" and said:
            error = failure({"code": said[1], "message": said[2]})
            found.setdefault(said[1], set()).add(type(error))
            assert len(str(error)) < 600
    assert found == KINDS


@pytest.mark.parametrize(
    ("error", "status", "kind"),
    [
        ({"code": "AllocationFailed"}, 500, NoCapacity),
        ({"code": "OverconstrainedZonalAllocationRequest"}, 200, NoCapacity),
        ({"code": "OperationNotAllowed", "message": "Too many requests; quota"}, 429, Throttled),
        ({"code": "Conflict", "message": "Run command execution is in progress."}, 409, Throttled),
        ({"code": "NetworkingInternalOperationError"}, 400, OutcomeUnknown),
        ({"code": "SomethingNew"}, 429, Throttled),
        ({"code": "SomethingNew"}, 409, Invalid),
        ({}, 502, OutcomeUnknown),
    ],
)
def test_the_code_decides_before_the_status(error, status, kind):
    assert type(failure(error, status)) is kind
