"""The emulator refuses what AWS refuses, in the ways that the adapter's own tests never meet."""

import urllib.error
import urllib.request
from datetime import UTC, datetime

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.emulators.aws.fixtures import aws  # noqa: F401
from tests.support.waiting import eventually

REGION = "us-east-1"
SESSION = boto3.Session()
PERSISTENT = {"SpotInstanceType": "persistent", "InstanceInterruptionBehavior": "stop"}


@pytest.fixture
def emulator(aws):  # noqa: F811
    return aws


@pytest.fixture
def ec2(emulator):
    keys = {name.lower(): value for name, value in emulator.keys.variables.items()}
    once = Config(retries={"total_max_attempts": 1})
    return SESSION.client("ec2", REGION, endpoint_url=emulator.url, config=once, **keys)


@pytest.fixture
def launch(emulator, ec2):
    def run(spot=None, **changes):
        image = ec2.describe_images(Owners=["amazon"])["Images"][0]
        params = {"ImageId": image["ImageId"], "InstanceType": "g6.xlarge", **changes}
        if spot is not None:
            params["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": spot}
        [record] = ec2.run_instances(MinCount=1, MaxCount=1, **params)["Instances"]
        instance = emulator.instance(record["InstanceId"])
        eventually(lambda: instance.state == "running")
        return instance

    return run


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"InstanceType": "g6.tiny"}, "InvalidParameterValue"),
        ({"InstanceType": "g5g.xlarge"}, "InvalidParameterValue"),
        ({"ImageId": "ami-0123456789abcdef0"}, "InvalidAMIID.NotFound"),
        ({"UserData": "x" * 16_385}, "InvalidParameterValue"),
        ({"MetadataOptions": {"HttpTokens": "always"}}, "InvalidParameterValue"),
        ({"SecurityGroupIds": ["sg-0123456789abcdef0"]}, "InvalidGroup.NotFound"),
        ({"spot": {"SpotInstanceType": "persistent"}}, "InvalidParameterCombination"),
        (
            {"TagSpecifications": [{"ResourceType": "spot-instances-request", "Tags": [{}]}]},
            "InvalidParameterValue",
        ),
        (
            {"BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 8}}]},
            "InvalidBlockDeviceMapping",
        ),
    ],
)
def test_a_wrong_launch_is_refused(emulator, launch, changes, code):
    with pytest.raises(ClientError, match=rf"\({code}\)"):
        launch(**changes)
    assert emulator.leftovers() == []


def test_unknown_fields_filters_and_routes_are_refused(emulator, ec2):
    with pytest.raises(ClientError, match="The filter 'instance-state' is invalid"):
        ec2.describe_instances(Filters=[{"Name": "instance-state", "Values": ["running"]}])
    ec2.meta.events.register("before-call", lambda params, **_: params["body"].update(Colour="red"))
    with pytest.raises(ClientError, match="The parameter Colour is not recognized"):
        ec2.describe_instances()
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.urlopen(f"{emulator.url}/latest")


def test_no_reply_holds_an_address_off_loopback(ec2, launch):
    instance = launch()
    replies = str([ec2.describe_instances(), ec2.describe_network_interfaces()])
    assert instance.address.startswith("127.") and instance.address in replies
    assert "54.214." not in replies and "ec2-54-" not in replies


def test_the_next_address_can_be_chosen(emulator, launch):
    emulator.conditions.next_addresses.append("127.1.2.3")
    assert launch().address == "127.1.2.3" != launch().address


def test_a_token_is_idempotent_only_within_its_zone(launch):
    zones = ["us-east-1a", "us-east-1a", "us-east-1b"]
    first, same, other = (launch(ClientToken="t", Placement={"AvailabilityZone": z}) for z in zones)
    assert first is same and first is not other


def test_cancelling_the_request_of_a_stopped_instance_terminates_it(emulator, ec2, launch):
    instance = launch(PERSISTENT)
    ec2.stop_instances(InstanceIds=[instance.id])
    eventually(lambda: instance.request.state == "disabled")
    ec2.cancel_spot_instance_requests(SpotInstanceRequestIds=[instance.request.id])
    eventually(lambda: emulator.leftovers() == [])


def test_an_expired_request_makes_its_instance_unstoppable(emulator, ec2, launch):
    instance = launch(PERSISTENT)
    assert instance.request.valid_until is None
    instance.request.valid_until = datetime.now(UTC)
    with pytest.raises(ClientError, match="UnsupportedOperation"):
        ec2.stop_instances(InstanceIds=[instance.id])


@pytest.mark.parametrize("event", ["power_off", "interrupt"])
def test_a_one_time_spot_instance_ends_with_its_disk(emulator, launch, event):
    getattr(emulator, event)(launch({}).id)
    eventually(lambda: emulator.leftovers() == [])
