"""Cloud Storage under a new organisation's policies."""

import json
import uuid

import pytest

from gpud.cli.bucket import bucket
from gpud.errors import GpudError
from tests.sync.test_command import typed

FILES = {"a": b"a", "sub/b": b"b"}


@pytest.mark.parametrize("login", ["key", "person"])
def test_a_bucket_is_made_and_used_under_uniform_access(bed, login):
    name, machine = f"b{uuid.uuid4().hex}", bed.new("machine")
    with bed.google(login) as google:
        typed(bucket, "create", f"gs://{name}", "--region", "us-west1")
        bed.sync(bed.new(files=FILES), f"gs://{name}/in")
        bed.sync(f"gs://{name}/in", machine)
        bed.sync(machine, f"gs://{name}/out")
        assert bed.read(f"gs://{name}/out") == FILES
        assert google.refused == []
        with pytest.raises(GpudError, match=r"not created: .* name is not available.*HTTP 409"):
            typed(bucket, "create", f"gs://{name}", "--region", "us-west1")
    made = google.buckets[name]
    assert (made["project"], made["location"]) == ("tests", "us-west1")
    assert "AbortIncompleteMultipartUpload" in json.dumps(made["lifecycle"])


def test_a_logins_quota_project_is_never_offered_for_billing(bed):
    """Cloud Storage needs none, refuses one that is stale, and bills one that it is given."""
    source, destination = bed.new("gs", FILES), bed.new()
    with bed.google("person") as google:
        google.usable_projects.add("quota-of-long-ago")
        bed.sync(source, destination)
    assert bed.read(destination) == FILES
    assert google.billed == []
