import json
import re
import socket

import pytest
from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError

from gpud.clouds.aws.failures import explain, kind_of
from gpud.clouds.errors import (
    Invalid,
    LoginFailed,
    NoCapacity,
    OutcomeUnknown,
    QuotaExceeded,
    Throttled,
)
from tests.clouds.specs import new_spec
from tests.support.needs import reference_file

REAL_CODES = {
    "InsufficientInstanceCapacity": (500, NoCapacity),
    "UnfulfillableCapacity": (500, NoCapacity),
    "Unsupported": (400, NoCapacity),
    "MaxSpotInstanceCountExceeded": (400, QuotaExceeded),
    "VcpuLimitExceeded": (400, QuotaExceeded),
    "RequestLimitExceeded": (503, Throttled),
}


def client_error(code, status, message, operation="RunInstances"):
    reply = {
        "Error": {"Code": code, "Message": message},
        "ResponseMetadata": {"HTTPStatusCode": status},
    }
    return ClientError(reply, operation)


def test_every_real_refusal_is_classified_keeps_its_text_and_is_sent_once(aws, cloud, offer):
    texts = [
        record.get("message") or record["text"]
        for name in ("launch_failures.jsonl", "quoted_in_threads.jsonl")
        for record in map(json.loads, reference_file(f"errors/{name}").read_text().splitlines())
        if record["cloud"] == "aws"
    ]
    for text in texts:
        code = re.search(rf"\b({'|'.join(REAL_CODES)})\b", text)[1]
        status, kind = REAL_CODES[code]
        aws.fail("RunInstances", code, status, text)
        with pytest.raises(kind) as raised:
            cloud.launch(new_spec(offer))
        assert text.rstrip(". ") in str(raised.value)
    assert aws.operations().count("RunInstances") == len(texts) == 9


@pytest.mark.parametrize(
    ("code", "status", "message", "kind"),
    [
        ("InternalError", 500, "", OutcomeUnknown),
        ("502", 502, "Bad Gateway", OutcomeUnknown),
        (None, 200, None, OutcomeUnknown),
        ("VolumeLimitExceeded", 400, "", Invalid),
        ("ConcurrentSnapshotLimitExceeded", 400, "", Throttled),
        ("PendingSnapshotLimitExceeded", 400, "", Throttled),
        ("RequestResourceCountExceeded", 400, "", Throttled),
        ("ConcurrentTagAccess", 400, "", Throttled),
        ("InvalidPaginationToken", 400, "", Throttled),
        ("InsufficientAddressCapacity", 500, "", NoCapacity),
        ("TagLimitExceeded", 400, "", Invalid),
        ("ResourceLimitExceeded", 400, "", QuotaExceeded),
        ("EC2InstanceUnavailableException", 400, "", Throttled),
        ("RequestExpired", 400, "Request has expired.", LoginFailed),
        ("PendingVerification", 400, "", Invalid),
        ("InvalidParameterValue", 400, "Invalid availability zone: [us-west-1a]", NoCapacity),
        ("InvalidParameterValue", 400, "Invalid value for InstanceType", Invalid),
        ("InvalidInput", 400, "Something else", Invalid),
    ],
)
def test_other_errors(code, status, message, kind):
    error = client_error(code, status, message)
    assert kind_of(error) is kind
    assert (message or "failed").rstrip(".") in explain(error, "us-east-1")


@pytest.mark.parametrize("operation", ["CopyImage", "CopySnapshot"])
def test_too_many_copies_at_once_is_a_wait_and_not_a_quota(operation):
    assert kind_of(client_error("ResourceLimitExceeded", 400, "", operation)) is Throttled


def test_a_missing_permission_is_named_without_the_encoded_part():
    text = (
        "Not authorized to perform: ec2:RunInstances. Encoded authorization failure message: QUJD"
    )
    assert explain(client_error("UnauthorizedOperation", 403, text), "eu-west-1") == (
        "AWS eu-west-1, RunInstances: Not authorized to perform: ec2:RunInstances "
        "(UnauthorizedOperation). "
        "The permissions that are needed are in gpud's docs/permissions/aws.json."
    )


def test_an_unreadable_reply_is_in_doubt_and_is_not_quoted():
    error = ResponseParserError("Unable to parse response: <html>a hotel's login page")
    assert kind_of(error) is OutcomeUnknown
    assert explain(error, "us-east-1") == "AWS us-east-1: its reply could not be read."


def test_a_reply_that_lacks_what_it_should_hold_is_in_doubt(aws, cloud, offer):
    aws.ignore("RunInstances")
    with pytest.raises(OutcomeUnknown, match="could not be read"):
        cloud.launch(new_spec(offer))
    aws.ignore("DescribeInstances")
    with pytest.raises(OutcomeUnknown, match="could not be read"):
        cloud.instances(offer.region, "ada")  # which is not the same as having none


def test_a_call_that_never_connected_is_known_to_have_done_nothing(cloud, open_cloud, offer):
    instance = cloud.launch(new_spec(offer))
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        offline = open_cloud(endpoint_url=f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        with pytest.raises(Throttled, match="Could not connect"):
            offline.start(instance)
