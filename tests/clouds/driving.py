"""Drives any cloud through its interface, waiting as the lifecycle would."""

import asyncio
from contextlib import suppress

from gpud.clouds.errors import Throttled
from gpud.machines.gc import first_to_go
from gpud.remote.connection import Target, connect
from tests.clouds.specs import LOGIN_KEY, OWNER, new_spec
from tests.support.waiting import eventually


def cheapest(offers, gpu, market="spot"):
    fitting = [o for o in offers if (o.gpu, o.market) == (gpu, market) and not o.unfit]
    return min(fitting, key=lambda offer: offer.price_per_hour)


def ids(things):
    return sorted(each.id for each in things)


def find(cloud, instance):
    listed = cloud.instances(instance.region, instance.tags.owner)
    return next((each for each in listed if each.id == instance.id), None)


def wait_for(cloud, instance, state):
    return eventually(lambda: (found := find(cloud, instance)) and found.state == state and found)


def launch_running(cloud, offer, tags=None, **changes):
    return wait_for(cloud, cloud.launch(new_spec(offer, tags, **changes)), "running")


def stop_fully(cloud, instance):
    cloud.stop(instance)
    return wait_for(cloud, instance, "stopped")


def patiently(call):
    def is_accepted():
        with suppress(Throttled):
            call()
            return True
        return False

    eventually(is_accepted)


def once_ready(continue_image):
    return eventually(lambda: (image := continue_image()).ready and image)


def saved_image(cloud, instance, arch, tags):
    return once_ready(lambda: cloud.images.save_disk(instance.region, instance.disk_id, arch, tags))


def delete_all(cloud, region, owner=OWNER, kinds=None, machine=None):
    def is_done():
        listed = [r for r in cloud.resources(region, owner) if kinds is None or r.kind in kinds]
        listed = [r for r in listed if machine in (None, r.tags.machine_name)]
        for resource in first_to_go(listed):
            with suppress(Throttled):
                cloud.delete(resource)
        return not listed

    eventually(is_done)


def retire(cloud, region):
    """Delete the instances and keep their disks."""
    delete_all(cloud, region, kinds=("request", "instance"))


def over_ssh(cloud, instance, command, key=LOGIN_KEY, **options):
    """Logs in as the daemon does, trusting only the host keys that the cloud reports."""
    target = Target(
        address=instance.address,
        port=instance.port,
        user=instance.user,
        host_keys=tuple(eventually(lambda: cloud.host_keys(instance))),
        instance=instance.tags.token,
    )

    async def run():
        async with await connect(target, key) as connection:
            return await connection.run(command, **options)

    return asyncio.run(run())
