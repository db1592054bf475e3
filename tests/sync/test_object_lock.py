"""A bucket that locks each new object takes none without a checksum."""

import base64
import hashlib
import uuid

import pytest

from gpud.sync.buckets.s3 import S3
from gpud.vm.sync.web import Refused
from tests.support.waiting import eventually
from tests.sync.servers import attached_role, refusal
from tests.sync.trees import MIB, noise

FILES = {"empty": b"", "small": b"s", "one part": noise(5 * MIB), "two parts": noise(17 * MIB)}
RETENTION = (
    b"<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule>"
    b"<DefaultRetention><Mode>GOVERNANCE</Mode><Days>1</Days></DefaultRetention>"
    b"</Rule></ObjectLockConfiguration>"
)


def as_s3_does(call):
    """MinIO locks objects and verifies a checksum, but demands neither one nor its signature."""
    if call.method != "PUT":
        return None
    if "content-md5" not in call.headers:
        what = "Part" if "partNumber" in call.query else "Object"
        needed = "Content-MD5 OR x-amz-checksum- HTTP header is required"
        words = f"{needed} for Put {what} requests with Object Lock parameters"
        return refusal(400, "InvalidRequest", words)
    if "content-md5" not in call.query.get("X-Amz-SignedHeaders", "content-md5"):
        words = "There were headers present in the request which were not signed"
        return refusal(403, "AccessDenied", words)
    return None


@pytest.fixture
def locked(bed):
    bed.log_in("s3")
    url = f"s3://b{uuid.uuid4().hex}/data"
    service = bed.service(url)
    service.send(service.request("PUT", headers={"x-amz-bucket-object-lock-enabled": "true"}))
    digest = {"Content-MD5": base64.b64encode(hashlib.md5(RETENTION).digest()).decode()}
    service.send(service.request("PUT", query={"object-lock": ""}, headers=digest), RETENTION)
    return url


@pytest.mark.parametrize("origin", ["folder", "machine"])
def test_every_size_of_file_goes_into_a_locked_bucket(bed, locked, origin):
    with bed.behind(as_s3_does):
        report = bed.sync(bed.new(origin, FILES), locked)
    assert report.route == ("direct" if origin == "machine" else "here")
    assert bed.read(locked) == FILES

    service = bed.service(locked)
    version = service.send(service.request("HEAD", "data/two parts")).headers["x-amz-version-id"]
    with pytest.raises(Refused, match="WORM"):
        service.send(service.request("DELETE", "data/two parts", {"versionId": version}))


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["folder", "machine", "az"])
def test_a_part_can_be_the_first_to_be_refused(bed, locked, origin):
    files = {"two parts": FILES["two parts"]}
    with bed.behind(as_s3_does):
        bed.sync(bed.new(origin, files), locked)
    assert bed.read(locked) == files


def test_a_detached_upload_has_its_checksums_before_this_computer_leaves(bed, locked):
    files = {"a": b"a", "b": b"b"}
    with bed.behind(as_s3_does):
        assert bed.sync(bed.new("machine", files), locked, False, detach=True).is_detached
        eventually(lambda: bed.read(locked) == files, 20)


def test_a_machine_with_its_own_identity_signs_its_own_checksums(bed, locked):
    machine = bed.new("machine", {"a": b"a"})
    bed.machines["lab"]["cloud"] = "aws"
    with bed.behind(as_s3_does), attached_role(bed.machine_folder):
        bed.sync(machine, locked, vm_identity=True)
    assert bed.read(locked) == {"a": b"a"}


def test_a_file_that_changes_after_its_checksum_is_signed_fails_alone(bed, locked, monkeypatch):
    machine, grant, rounds = bed.new("machine", {"log": b"1", "other": b"o"}), S3.grant, []

    def grow_and_grant(*arguments):
        rounds.append(1)
        bed.put(machine, {"log": b"1" * len(rounds)} if len(rounds) > 1 else {})
        return grant(*arguments)

    monkeypatch.setattr(S3, "grant", grow_and_grant)
    with bed.behind(as_s3_does):
        report = bed.sync(machine, locked, is_complete=False)
    assert report.failed == {"log": "it changed while it was being read"}
    assert bed.read(locked) == {"other": b"o"}


@pytest.mark.parametrize("origin", ["folder", "machine"])
def test_an_ordinary_upload_takes_no_checksum_and_no_further_request(bed, origin):
    files = {name: FILES[name] for name in ("small", "one part")}
    source, bucket, calls = bed.new(origin, files), bed.new("s3"), []
    with bed.behind(calls.append):
        bed.sync(source, bucket)
    assert [call.method for call in calls if "list-type" not in call.query] == ["PUT", "PUT"]
    assert not any("content-md5" in call.headers for call in calls)
