"""AWS for the contract suite. tests/clouds/harnesses.py says what each member is for."""

from contextlib import contextmanager
from types import SimpleNamespace

from gpud.clouds.aws.cloud import AwsCloud
from gpud.clouds.aws.settings import AwsSettings
from gpud.clouds.errors import Invalid, LoginFailed, OutcomeUnknown, QuotaExceeded, Throttled
from tests.clouds.aws.shortcuts import launch_by_hand, ssh_group
from tests.emulators.aws.emulator import AwsEmulator


class Harness:
    region = "us-east-1"
    other_region = "us-west-2"
    gpu = "L4"

    def __init__(self, folder):
        self._aws, self._folder = AwsEmulator(), folder

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self._aws.__exit__(*details)

    def open(self):
        return AwsCloud(AwsSettings(), self._folder, self._aws.login)

    def need_ssh(self):
        self._aws.run_vms()

    def set_capacity(self, offer, available):
        full = self._aws.conditions.full
        (full.discard if available else full.add)(offer.zone)

    def preempt(self, instance):
        self._aws.interrupt(instance.id)

    @contextmanager
    def launch_meeting(self, error):
        aws = self._aws
        if error is QuotaExceeded:
            aws.conditions.quotas[self.region, "spot"] = 0
        aws.keys.is_expired = error is LoginFailed
        if error is Throttled:
            aws.throttle("RunInstances")
        if error is Invalid:
            aws.fail("RunInstances", "UnauthorizedOperation", 403)
        if error is OutcomeUnknown:
            aws.lose_reply("RunInstances")
        yield
        aws.conditions.quotas.clear()
        aws.keys.is_expired = False
        aws.heal()

    def grant(self, request):
        self._aws.decide_quota_request(request.id, "APPROVED")

    def create_stranger(self, name):
        zone = self._aws.catalog.sold(self.region)["g6.xlarge"][0]
        offer = SimpleNamespace(
            region=self.region, zone=zone, instance_type="g6.xlarge", arch="x86_64"
        )
        named = {"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": name}]}
        interface = {"DeviceIndex": 0, "Groups": [ssh_group(self._aws)]}
        return launch_by_hand(
            self._aws, offer, TagSpecifications=[named], NetworkInterfaces=[interface]
        ).id

    def admitted(self, instance):
        rules = self._aws.region(self.region).compute.rules_in(self._aws.instance(instance.id))
        return {
            each["CidrIp"].removesuffix("/32")
            for rule in rules
            for each in rule["IpRanges"]
            if rule["IpProtocol"] == "-1"
        }

    def leftovers(self):
        return self._aws.leftovers()
