"""Between a bucket and a machine, with no data through this computer."""

import os
import signal

import pytest

from gpud.client import Client
from gpud.errors import UsageError
from gpud.sync import cost, direct
from gpud.sync.buckets.bucket import BucketSide
from gpud.sync.channels import Channel
from gpud.vm.sync.web import HttpClient, Refused, Request
from tests.support.waiting import eventually
from tests.sync.servers import AWS_KEYS, AZURE_KEY, attached_role, gateway
from tests.sync.trees import MIB, noise

FILES = {f"file {number}": noise(100_000, number) for number in range(6)}


@pytest.fixture
def sent(monkeypatch):
    """Every call to the machine."""
    calls, call = [], Channel.call

    def recorded(self, path, method, *arguments):
        calls.append((method, arguments))
        return call(self, path, method, *arguments)

    monkeypatch.setattr(Channel, "call", recorded)
    return calls


def job_logs(bed):
    return list((bed.machine_folder / "home/.cache/gpud/sync").glob("*.log"))


@pytest.mark.parametrize("kind", ["s3", "az"])
def test_the_machine_gets_access_to_those_objects_alone_and_no_login(bed, sent, kind):
    source, machine = bed.new(kind, {"wanted": b"w", "secret": b"s"}), bed.new("machine")
    bed.sync(source, machine, patterns=[("wanted", True)])
    assert bed.read(machine) == {"wanted": b"w"}
    assert not {"write_files", "write_chunk"} & {method for method, _ in sent}
    assert AWS_KEYS["AWS_SECRET_ACCESS_KEY"] not in repr(sent)
    assert AZURE_KEY not in repr(sent)

    (((task,),),) = [arguments for method, arguments in sent if method == "job_queue"]
    given = task[1]["get"]
    assert HttpClient().send(given).body == b"w"
    for other in (
        Request("GET", given.url.replace("wanted", "secret"), {}),
        Request("PUT", given.url, {"x-ms-blob-type": "BlockBlob"}),
    ):
        with pytest.raises(Refused, match="HTTP 403"):
            HttpClient().send(other)


def test_it_carries_on_with_this_computer_gone_and_holds_the_machine(bed):
    source, machine = bed.new("gs", FILES), bed.new("machine")
    holds = bed.machine_folder / "home/holds"
    holds.unlink(missing_ok=True)
    with bed.command.spawn("sync", source, machine, "--bwlimit", "500K") as process:
        try:
            eventually(holds.exists)
        finally:
            process.kill()
    eventually(lambda: bed.read(machine) == FILES)
    assert holds.read_text() == "hold -- cat\n"
    assert not any("Signature" in log.read_text() for log in job_logs(bed))

    bed.put(source, {"file 0": b"newer"})
    report = bed.sync(source, machine, keep_changed=True)
    assert not report.conflicts
    assert bed.read(machine)["file 0"] == b"newer"


def test_a_detached_transfer_is_followed_by_the_next_run(bed):
    machine, bucket = bed.new("machine", FILES), bed.new("gs")
    assert bed.sync(machine, bucket, False, detach=True, bytes_per_s=MIB).is_detached
    report = bed.sync(machine, bucket)
    assert (report.copied.keys(), report.unchanged) == (FILES.keys(), 0)
    assert bed.read(bucket) == FILES


def test_ctrl_c_calls_it_off_on_the_machine_too(bed):
    files = {str(number): b"x" * 1024 for number in range(200)}
    machine, bucket = bed.new("machine", files), bed.new("s3")
    before = set(job_logs(bed))
    with bed.command.spawn("sync", machine, bucket, "--bwlimit", "2K") as process:
        try:
            eventually(lambda: bed.read(bucket))
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
    (log,) = set(job_logs(bed)) - before
    eventually(lambda: "called off" in log.read_text())


def test_access_that_expires_is_renewed_and_the_file_resumes(bed):
    files = {"large": noise(17 * MIB)}
    machine, bucket = bed.new("machine", files), bed.new("s3")
    parts = []

    def expire_once(line):
        if "partNumber" in line:
            parts.append("partNumber=2" in line)
            if parts[-1] and parts.count(True) == 1:
                return 403, "<Code>AccessDenied</Code><Message>Request has expired</Message>"
        return None

    with gateway(os.environ["AWS_ENDPOINT_URL"], expire_once) as url:
        bed.set_variables(AWS_ENDPOINT_URL=url)
        assert bed.sync(machine, bucket).resumed_bytes == 16 * MIB
        assert bed.read(bucket) == files
    assert sorted(parts) == [False, True, True]


def test_access_that_is_never_valid_ends_with_the_reason(bed, monkeypatch):
    source, machine = bed.new("az", {"a": b"a"}), bed.new("machine")
    monkeypatch.setattr(direct, "SHORTEST_ACCESS_S", -10)
    report = bed.sync(source, machine, is_complete=False)
    assert "lab stopped its transfer" in report.error
    assert "--relay" in report.error

    assert bed.sync(source, machine, relay=True).route == "here"
    assert bed.read(machine) == {"a": b"a"}


def test_the_machine_can_use_its_own_identity(bed, sent):
    source, machine = bed.new("s3", FILES), bed.new("machine")
    with attached_role(bed.machine_folder):
        with pytest.raises(UsageError, match="in the bucket's cloud"):
            bed.sync(source, machine, vm_identity=True)
        bed.machines["lab"]["cloud"] = "aws"
        bed.sync(source, machine, vm_identity=True)
    assert bed.read(machine) == FILES
    assert "Signature" not in repr(sent)


def test_a_large_transfer_across_regions_shows_its_cost_and_asks_first(bed, monkeypatch):
    source, machine = bed.new("s3", {"a": b"a"}), bed.new("machine")
    bed.machines["lab"].update(cloud="aws", region="eu-west-1")
    listing = BucketSide.listing

    def as_a_terabyte_in_virginia(self, *arguments):
        self.service.is_vendor_service = True
        entries = (found := listing(self, *arguments)).entries
        entries["a"] = entries["a"]._replace(size=10**12)
        return found

    def decline(question, action):
        raise UsageError(action)

    monkeypatch.setattr(BucketSide, "listing", as_a_terabyte_in_virginia)
    bed.listener.confirm = decline
    assert bed.sync(source, machine, dry_run=True).cost == 20
    with pytest.raises(UsageError, match="spending money"):
        bed.sync(source, machine)
    assert "1,000 GB costs about $20.00 for crossing from us-east-1 to eu" in bed.listener.notes[0]
    assert not bed.path(machine).exists()


def test_the_fee_for_what_was_copied_is_counted_once_for_the_machine(bed, monkeypatch):
    machine, here, fees = bed.new("machine", {"a": b"a" * 1000}), bed.new("folder"), []
    bed.machines["lab"].update(cloud="aws", region="eu-west-1")
    monkeypatch.setattr(cost, "COUNTED_FROM_BYTES", 1)
    monkeypatch.setattr(Client, "count_transfer", lambda _, *fee: fees.append(fee))
    for is_dry in (True, False, False):
        bed.sync(machine, here, dry_run=is_dry)
    assert fees == [("lab", pytest.approx(0.09 / 10**6))]


@pytest.mark.parametrize(
    ("origin", "target", "dollars"),
    [
        (("aws", "us-east-1"), ("aws", "us-east-1"), None),
        (("aws", "us-east-1"), ("gcp", "us-east1"), 9),
        (("aws", "us-east-1"), None, 9),
        (("azure", None), ("azure", "eastus"), 2),
        (None, ("aws", "us-east-1"), None),
    ],
)
def test_what_a_hundred_gigabytes_cost(origin, target, dollars):
    charge = cost.charge(10**11, origin and cost.Site(*origin), target and cost.Site(*target))
    assert (charge and round(charge.dollars, 2)) == dollars
