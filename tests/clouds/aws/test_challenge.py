"""The host key of an instance whose console lacks it, with a real SSH server on loopback."""

import asyncio

from gpud.remote.challenge import challenge
from gpud.remote.connection import Target
from tests.clouds.driving import launch_running, over_ssh
from tests.clouds.specs import LOGIN_KEY, new_tags
from tests.emulators.vm import GUEST_METADATA_URL


def test_only_the_instance_that_ec2_sent_the_value_to_is_believed(aws, open_cloud, offer):
    aws.run_vms()
    cloud = open_cloud(vm_metadata_url=GUEST_METADATA_URL)
    ours, other = (launch_running(cloud, offer, new_tags(machine=name)) for name in "ab")
    for each in (ours, other):
        over_ssh(cloud, each, "true")

    async def send(public_key):
        await asyncio.to_thread(cloud.keys.authorize_key, ours, public_key)
        return True

    def key_at(address):
        target = Target(address=address, port=22, user="ubuntu", host_keys=(), instance="")
        return asyncio.run(challenge(target, cloud.traits.read_sent_keys, send, LOGIN_KEY))

    assert key_at(ours.address) == aws.instance(ours.id).guest.host_key
    assert key_at(other.address) is None  # This is as if another VM had taken its address.
    aws.conditions.metadata_shows_sent_keys = False
    assert key_at(ours.address) is None
