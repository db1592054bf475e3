"""The rights in docs/permissions are those that the requests need, and no others."""

import json
import os
import re
import uuid
from pathlib import Path

import boto3
import pytest

from gpud.cli.bucket import bucket
from gpud.errors import GpudError
from gpud.sync.buckets import azure
from gpud.sync.measure import measure_bucket
from tests.sync.servers import AWS_KEYS, refusal
from tests.sync.test_command import typed
from tests.sync.trees import MIB, noise

PERMISSIONS = Path(__file__).parents[2] / "docs/permissions"
BLOB_SERVICES = "Microsoft.Storage/storageAccounts/blobServices"

# By the method, what the path names, and the word in the query that picks the operation.
S3_ACTIONS = {
    ("GET", "account", ""): "ListAllMyBuckets",
    ("HEAD", "bucket", ""): "ListBucket",
    ("GET", "bucket", "list-type"): "ListBucket",
    ("GET", "bucket", "location"): "",  # asked only of other services, and optional there
    ("PUT", "bucket", ""): "CreateBucket",
    ("PUT", "bucket", "lifecycle"): "PutLifecycleConfiguration",
    ("POST", "bucket", "delete"): "DeleteObject",
    ("GET", "object", ""): "GetObject",
    ("HEAD", "object", ""): "GetObject",
    ("PUT", "object", ""): "PutObject",
    ("DELETE", "object", ""): "DeleteObject",
    ("POST", "object", "uploads"): "PutObject",
    ("PUT", "object", "uploadId"): "PutObject",
    ("POST", "object", "uploadId"): "PutObject",
    ("GET", "object", "uploadId"): "ListMultipartUploadParts",
    ("DELETE", "object", "uploadId"): "AbortMultipartUpload",
}
GOOGLE_PERMISSIONS = {
    ("GET", "account", ""): "buckets.list",
    ("GET", "bucket", "list-type"): "objects.list",
    ("GET", "bucket", "location"): "buckets.get",
    ("POST", "object", "project"): "buckets.create",  # the JSON API's path is as long
    ("GET", "object", ""): "objects.get",
    ("HEAD", "object", ""): "objects.get",
    ("PUT", "object", ""): "objects.create",
    ("DELETE", "object", ""): "objects.delete",
    ("POST", "object", "uploads"): "multipartUploads.create",
    ("PUT", "object", "uploadId"): "multipartUploads.create",
    ("POST", "object", "uploadId"): "multipartUploads.create",
    ("GET", "object", "uploadId"): "multipartUploads.listParts",
    ("DELETE", "object", "uploadId"): "multipartUploads.abort",
    ("POST", "bucket", ""): "",  # the login's own request for a token
}
AZURE_ACTIONS = {
    ("GET", "account", "list"): "containers/read",
    ("POST", "account", "userdelegationkey"): "generateUserDelegationKey/action",
    ("PUT", "bucket", ""): "containers/write",
    ("GET", "bucket", "list"): "containers/blobs/read",
    ("GET", "object", ""): "containers/blobs/read",
    ("HEAD", "object", ""): "containers/blobs/read",
    ("GET", "object", "blocklist"): "containers/blobs/read",
    ("PUT", "object", ""): "containers/blobs/write",
    ("PUT", "object", "block"): "containers/blobs/write",
    ("PUT", "object", "blocklist"): "containers/blobs/write",
    ("DELETE", "object", ""): "containers/blobs/delete",
}


def rights_used(calls, table, prefix, account_depth=0):
    def operation(call):
        depth = len(list(filter(None, call.path.split("/")))) - account_depth
        words = [word for word in call.query if not re.match("X-|prefix|max-|encoding", word)]
        words = [word for word in words if word != "partNumber"]
        word = call.query.get("comp", "") if account_depth else "".join(words)
        return call.method, ("account", "bucket", "object")[min(depth, 2)], word

    return {prefix + right for call in calls if (right := table[operation(call)])}


class Recorder:
    """Refuses the second part of an upload while `interrupts` is set."""

    def __init__(self):
        self.calls, self.interrupts = [], False

    def __call__(self, call):
        self.calls.append(call)
        is_last_part = call.method == "PUT" and len(call.body) == MIB
        return self.interrupts and is_last_part and refusal(400, "InvalidArgument")


def do_everything(bed, url, recorder):
    """An upload is broken off, begun afresh for a new version, broken off again, and resumed."""
    scheme = url.partition(":")[0]
    where = {"s3": ["--region=us-east-1"], "gs": ["--region=us-west1"], "az": []}[scheme]
    typed(bucket, "create", url, *where)
    assert url in typed(bucket, "ls", f"{scheme}://").stdout
    source, machine = bed.new(files={"a": b"a", "b": b"b"}), bed.new("machine")
    recorder.interrupts = True
    for version in range(2):
        bed.put(source, {"large": noise(17 * MIB, version)})
        bed.sync(source, f"{url}/in", is_complete=False)
    recorder.interrupts = False
    assert bed.sync(source, f"{url}/in").resumed_bytes == 16 * MIB
    bed.sync(f"{url}/in", machine)
    bed.put(machine, {"a": b"newer"})
    bed.sync(machine, f"{url}/in", keep_changed=True)
    assert measure_bucket(f"{url}/in")[0] == 17 * MIB + 6
    bed.sync(bed.new(files={"c": b"c"}), f"{url}/in", delete=True)
    assert bed.read(f"{url}/in") == {"c": b"c"}


@pytest.mark.slow
def test_the_aws_policy_allows_all_that_is_done_and_nothing_else(bed):
    bed.log_in("s3")
    name, elsewhere, recorder = f"b{uuid.uuid4().hex}", bed.new("s3", {"a": b"a"}), Recorder()
    policy = json.loads((PERMISSIONS / "aws-buckets.json").read_text().replace("BUCKET", name))
    session = boto3.Session(*AWS_KEYS.values(), region_name="us-east-1")
    keys = session.client("sts", endpoint_url=os.environ["AWS_ENDPOINT_URL"]).assume_role(
        RoleArn="arn:minio:iam:::role/unused", RoleSessionName="tests", Policy=json.dumps(policy)
    )["Credentials"]
    bed.set_variables(
        AWS_ACCESS_KEY_ID=keys["AccessKeyId"],
        AWS_SECRET_ACCESS_KEY=keys["SecretAccessKey"],
        AWS_SESSION_TOKEN=keys["SessionToken"],
    )
    with pytest.raises(GpudError, match=r"AccessDenied.*docs/permissions/aws-buckets\.json"):
        bed.sync(elsewhere, bed.new())
    with bed.behind(recorder):
        do_everything(bed, f"s3://{name}", recorder)
    allowed = {action for statement in policy["Statement"] for action in statement["Action"]}
    assert rights_used(recorder.calls, S3_ACTIONS, "s3:") == allowed

    # gpud carries on if it may not abandon an upload, so the server is asked what is left.
    bed.set_variables(**AWS_KEYS, AWS_SESSION_TOKEN="")
    service = bed.service(f"s3://{name}")
    assert service.ask(service.request("GET", query={"uploads": ""})).find("Upload") is None


@pytest.mark.slow
def test_the_google_role_has_the_rights_that_are_used(bed):
    url, recorder = f"gs://b{uuid.uuid4().hex}", Recorder()
    with bed.google(before=recorder) as google:
        do_everything(bed, url, recorder)
        typed(bucket, "ls", url, "--requester-pays")
    used = rights_used(recorder.calls, GOOGLE_PERMISSIONS, "storage.")
    used |= {"serviceusage.services.use"} if google.billed else set()
    role = (PERMISSIONS / "gcp-buckets-role.yaml").read_text()
    assert used == set(re.findall(r"^  - (\S+)", role, re.MULTILINE))


@pytest.mark.slow
def test_the_azure_role_has_the_rights_that_are_used(bed, monkeypatch):
    bed.log_in("az")
    url, recorder = f"az://b{uuid.uuid4().hex}", Recorder()
    with bed.behind(recorder, "az"):
        do_everything(bed, url, recorder)
        # Only a login without a key asks to sign, and Azurite refuses a token over plain HTTP.
        keyless = re.sub("AccountKey=[^;]*;", "", os.environ["AZURE_STORAGE_CONNECTION_STRING"])
        bed.set_variables(AZURE_STORAGE_CONNECTION_STRING=keyless)
        monkeypatch.setattr(azure, "_tokens", lambda _: lambda: "token")
        with pytest.raises(GpudError, match="would not let this login sign"):
            bed.service(url).grant("in", [], False, 600)
    used = rights_used(recorder.calls, AZURE_ACTIONS, f"{BLOB_SERVICES}/", account_depth=1)
    role = json.loads((PERMISSIONS / "azure-buckets.json").read_text())
    on_blobs = {right for right in used if "/blobs/" in right}
    assert (set(role["DataActions"]), set(role["Actions"])) == (on_blobs, used - on_blobs)


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_the_file_that_a_refusal_names_exists_and_is_linked(bed, scheme):
    name = bed.service(bed.new(scheme)).rights_file
    assert (PERMISSIONS / name).exists()
    assert f"(permissions/{name})" in (PERMISSIONS.parent / "sync.md").read_text()
