"""A bucket that bills its reader opens only to one who has agreed to pay."""

import json

import pytest

from gpud.cli.bucket import bucket
from gpud.cli.sync import sync
from gpud.errors import GpudError, UsageError
from tests.sync.servers import refusal
from tests.sync.test_command import typed
from tests.sync.trees import MIB, noise

FILES = {"small": b"s", "large": noise(5 * MIB)}


class RequesterPays:
    """S3 does not say why it refuses, and takes no x-amz header that is not signed."""

    def __init__(self):
        self.billed, self.refused = [], []

    def __call__(self, call):
        signed = call.query.get("X-Amz-SignedHeaders") or call.headers.get("authorization", "")
        agrees = call.headers.get("x-amz-request-payer") == "requester"
        if agrees and "x-amz-request-payer" in signed:
            return self.billed.append(call.line)
        self.refused.append(call.line)
        return refusal(403, "AccessDenied", "Access Denied")


@pytest.mark.parametrize("target", ["folder", "machine"])
def test_s3_bills_nothing_until_the_option_is_given(bed, target):
    source, destination, s3 = bed.new("s3", FILES), bed.new(target), RequesterPays()
    with bed.behind(s3):
        with pytest.raises(GpudError, match=r"Access Denied.*--requester-pays"):
            bed.sync(source, destination)
        assert s3.billed == []
        s3.refused.clear()
        bed.sync(source, destination, requester_pays=True)
    assert bed.read(destination) == FILES
    assert s3.refused == []
    assert "your AWS account" in bed.listener.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["folder", "machine"])
def test_writes_and_deletions_carry_the_agreement_too(bed, origin):
    files, s3 = {"small": b"s", "large": noise(17 * MIB)}, RequesterPays()
    source, destination = bed.new(origin, files), bed.new("s3", {"x": b"", "y": b""})
    with bed.behind(s3):
        bed.sync(source, destination, requester_pays=True, delete=True)
    assert (bed.read(destination), s3.refused) == (files, [])


@pytest.mark.slow
def test_the_commands_take_the_option(bed):
    source, destination = bed.new("s3", {"a": b"a"}), bed.new()
    with bed.behind(RequesterPays()):
        with pytest.raises(GpudError, match="--requester-pays"):
            typed(bucket, "ls", source)
        (row,) = json.loads(typed(bucket, "ls", source, "--requester-pays", "--json").stdout)
        bed.command("sync", source, destination, "--requester-pays")
    assert (row["size"], bed.read(destination)) == (1, {"a": b"a"})


def test_the_option_is_refused_where_it_means_nothing(bed):
    with pytest.raises(UsageError, match="s3:// or gs://"):
        typed(sync, "az://box", "here", "--requester-pays")
    for url in ([], ["s3://"], ["az://box"]):
        with pytest.raises(UsageError, match="s3:// or gs://"):
            typed(bucket, "ls", *url, "--requester-pays")


@pytest.mark.parametrize(
    ("login", "target"), [("key", "folder"), ("key", "machine"), ("person", "machine")]
)
def test_cloud_storage_bills_the_chosen_project_and_only_when_asked(bed, login, target):
    source, destination = bed.new("gs", FILES), bed.new(target)
    with bed.google(login) as google:
        google.is_requester_pays = True
        with pytest.raises(GpudError, match=r"UserProjectMissing.*--requester-pays"):
            bed.sync(source, destination)
        assert google.billed == []
        google.refused.clear()
        bed.sync(source, destination, requester_pays=True)
    assert bed.read(destination) == FILES
    assert (set(google.billed), google.refused) == ({"tests"}, [])
    assert "the project tests" in bed.listener.notes[0]


@pytest.mark.slow
def test_if_a_narrowed_token_cannot_pay_the_way_round_is_named(bed):
    source, machine = bed.new("gs", {"a": b"a"}), bed.new("machine")
    with bed.google("person") as google:
        google.is_requester_pays, google.narrowed_tokens_can_pay = True, False
        with pytest.raises(GpudError, match="--relay"):
            bed.sync(source, machine, requester_pays=True)
        bed.sync(source, machine, requester_pays=True, relay=True)
    assert bed.read(machine) == {"a": b"a"}
