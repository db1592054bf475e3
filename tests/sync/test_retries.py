"""What botocore tries again, gpud tries again."""

import pytest
from botocore.loaders import Loader
from botocore.retries.standard import ThrottledRetryableChecker, TransientRetryableChecker

from gpud.vm.sync.web import TRIES
from tests.sync.servers import refusal
from tests.sync.trees import MIB, noise

pytestmark = pytest.mark.usefixtures("no_pauses")

TIMEOUT = refusal(400, "RequestTimeout", "Your socket connection to the server was not read from")
ERROR_IN_A_SUCCESS = refusal(200, "InternalError", "We encountered an internal error.")
CUT_SHORT = 200, '<?xml version="1.0" encoding="UTF-8"?>\n   '


def botocores_rules():
    """Both modes' statuses and codes, but for a login that has expired, which is renewed."""
    codes = TransientRetryableChecker._TRANSIENT_ERROR_CODES
    rules = {(400, code) for code in codes + ThrottledRetryableChecker._THROTTLED_ERROR_CODES}
    rules |= {(status, "") for status in TransientRetryableChecker._TRANSIENT_STATUS_CODES}
    legacy = Loader().load_data("_retry")
    for table in (legacy["retry"]["__default__"], legacy["retry"]["s3"]["__default__"]):
        for policy in table["policies"].values():
            when = legacy["definitions"].get(policy.get("$ref"), policy)["applies_when"]
            if "http_status_code" in (reply := when.get("response", {})):
                rules.add((reply["http_status_code"], reply.get("service_error_code", "")))
    return sorted(rules)


def once_each(answer, applies=lambda call: True):
    """Refuses the first try of each request, whoever signs it."""
    refused = set()

    def intercept(call):
        request = call.method, call.path, call.query.get("partNumber"), "uploads" in call.query
        if applies(call) and request not in refused:
            refused.add(request)
            return answer
        return None

    return intercept, refused


def test_each_refusal_that_botocore_retries_is_retried(bed):
    bucket, answers, given_up = bed.new("s3"), [], []
    with bed.behind(lambda _: answers and answers.pop()):
        service = bed.service(bucket)
        for status, code in botocores_rules():
            answers.append(refusal(status, code))
            try:
                service.send(service.request("GET"))
            except Exception:
                given_up.append((status, code))
    assert (400, "RequestTimeout") in botocores_rules()
    assert given_up == []


@pytest.mark.parametrize("origin", ["folder", "machine"])
@pytest.mark.parametrize(
    "answer",
    [TIMEOUT, *(pytest.param(a, marks=pytest.mark.slow) for a in (ERROR_IN_A_SUCCESS, CUT_SHORT))],
    ids=["timeout", "error", "cut"],
)
def test_an_upload_outlasts_one_failure_of_each_request(bed, origin, answer):
    files = {"small": b"s", "large": noise(17 * MIB)}
    source, bucket = bed.new(origin, files), bed.new("s3")
    intercept, refused = once_each(answer)
    with bed.behind(intercept):
        bed.sync(source, bucket)
    assert bed.read(bucket) == files
    assert sorted(method for method, *_ in refused) == ["GET", "POST", "POST", "PUT", "PUT", "PUT"]


@pytest.mark.parametrize("target", ["folder", "machine"])
def test_a_download_outlasts_a_timeout_and_may_look_like_an_error(bed, target):
    files = {"reply.xml": ERROR_IN_A_SUCCESS[1].encode(), "half.xml": b"<a>"}
    bucket, destination = bed.new("s3", files), bed.new(target)
    with bed.behind(once_each(TIMEOUT)[0]):
        bed.sync(bucket, destination)
    assert bed.read(destination) == files


def test_an_error_in_a_success_is_not_taken_for_a_deletion(bed):
    source, bucket = bed.new(files={"a": b"a"}), bed.new("s3", dict.fromkeys("abc", b"a"))
    with bed.behind(once_each(ERROR_IN_A_SUCCESS, lambda call: call.method != "GET")[0]):
        bed.sync(source, bucket, delete=True)
    assert bed.read(bucket) == {"a": b"a"}


@pytest.mark.parametrize(
    ("answer", "tries"), [(ERROR_IN_A_SUCCESS, TRIES), (refusal(400, "InvalidArgument"), 1)]
)
def test_a_failure_that_lasts_is_named(bed, answer, tries):
    source, bucket, puts = bed.new(files={"a": noise(5 * MIB)}), bed.new("s3"), []

    def fail(call):
        puts.extend([call.path] * (call.method == "PUT"))
        return call.method == "PUT" and answer

    with bed.behind(fail):
        report = bed.sync(source, bucket, is_complete=False)
    assert report.failed["a"].partition(":")[0] in answer[1]
    assert len(puts) == tries
