import json
import re

import msgspec
import pytest

from gpud.clouds.errors import (
    Invalid,
    LoginFailed,
    NoCapacity,
    OutcomeUnknown,
    QuotaExceeded,
    Throttled,
)
from gpud.clouds.gcp.failures import AgainstPolicy, from_error
from gpud.clouds.gcp.wire import Error, Refusal
from tests.support.needs import reference_file

# The records are as a client printed them, so an operation's code is known only by its wording.
_RECORDED = [
    ("does not have enough resources", "ZONE_RESOURCE_POOL_EXHAUSTED", 503, NoCapacity),
    ("^code: ZONE", "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", 503, NoCapacity),
    (r"Quota '\w+' exceeded", "QUOTA_EXCEEDED", 403, QuotaExceeded),
    ("Error 400: .*, invalid", "invalid", 400, Invalid),
    ("Error 400: .*, badRequest", "badRequest", 400, Invalid),
    ("Error 403: Permission denied", "forbidden", 403, Invalid),
]


def classify(code, status, message):
    error = msgspec.convert({"errors": [{"code": code, "message": message}]}, Error)
    return from_error(error, status)


@pytest.mark.parametrize("name", ["launch_failures", "quoted_in_threads"])
def test_every_recorded_failure_is_classified(name):
    records = map(json.loads, reference_file(f"errors/{name}.jsonl").read_text().splitlines())
    texts = [each.get("message") or each["text"] for each in records if each["cloud"] == "gcp"]
    assert texts
    for text in texts:
        code, status, kind = next(rest for sign, *rest in _RECORDED if re.search(sign, text))
        error = classify(code, status, text)
        assert type(error) is kind and code in str(error) and "\n" not in str(error)


def test_a_real_refusal_of_a_login():
    body = reference_file("errors/gcp_billing_bad_api_key.json").read_bytes()
    assert type(from_error(msgspec.json.decode(body, type=Refusal).error, 400)) is LoginFailed


@pytest.mark.parametrize(
    ("code", "status", "message", "kind"),
    [
        ("rateLimitExceeded", 403, "", Throttled),
        ("RESOURCE_OPERATION_RATE_EXCEEDED", 403, "", Throttled),
        ("accessNotConfigured", 403, "", Invalid),
        ("UNSUPPORTED_OPERATION", 400, "Instance failed to start: it was preempted.", NoCapacity),
        ("UNSUPPORTED_OPERATION", 400, "Instance failed to start due to preemption.", NoCapacity),
        ("UNSUPPORTED_OPERATION", 400, "Something else.", Invalid),
        ("RESOURCE_POOL_EXHAUSTED", 503, "", NoCapacity),
        (
            "conditionNotMet",
            412,
            "Constraint constraints/compute.requireOsLogin violated.",
            AgainstPolicy,
        ),
        ("backendError", 503, "", OutcomeUnknown),
        ("", 404, "", Invalid),  # as from a proxy, which must not pass for a deleted resource
    ],
)
def test_the_code_decides_and_not_the_status(code, status, message, kind):
    assert type(classify(code, status, message)) is kind
