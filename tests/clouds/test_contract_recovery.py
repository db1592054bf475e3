"""What every cloud must do for groups, recovery, the sweep and adoption."""

import asyncio

import asyncssh
import pytest
from msgspec.structs import replace

from gpud.clouds.errors import NotFound
from gpud.clouds.tags import LONGEST_MEMO
from tests.clouds.driving import (
    delete_all,
    find,
    ids,
    launch_running,
    over_ssh,
    patiently,
    retire,
    saved_image,
    stop_fully,
    wait_for,
)
from tests.clouds.specs import OWNER, new_tags
from tests.support.waiting import eventually

FULL_MEMO = "".join(f"m{index:03}" for index in range(LONGEST_MEMO))[:LONGEST_MEMO]


def memos(cloud, region):
    return {each.id: each.memo for each in cloud.resources(region, OWNER)}


def test_memos_are_launched_with_replaced_and_left_on_what_outlives_the_instance(
    harness, cloud, offer
):
    region = offer.region
    assert cloud.recovery.owners(region) == []
    running = launch_running(cloud, offer, memo=FULL_MEMO)
    assert (running.instance_type, running.market) == (offer.instance_type, "spot")
    assert running.memo == memos(cloud, region)[running.id] == FULL_MEMO
    assert memos(cloud, region)[running.disk_id] == FULL_MEMO
    tags = new_tags(machine="image")
    saved_image(cloud, running, offer.arch, tags)
    kinds = ("instance", "disk", "image", "snapshot")
    bearers = [each for each in cloud.resources(region, OWNER) if each.kind in kinds]
    sizes = {each.kind: each.size_gb for each in bearers}
    assert sizes["disk"] == running.disk_gb in (sizes.get("image"), sizes.get("snapshot"))

    for memo in (FULL_MEMO[::-1], "", "short"):
        for resource in bearers:  # as first listed, so their memos are out of date
            patiently(lambda r=resource, m=memo: cloud.recovery.write_memo(r, m))
        now = memos(harness.open(), region)
        assert {now[each.id] for each in bearers} == {memo}

    assert find(cloud, running) == replace(running, memo="short")
    retire(cloud, region)
    assert memos(cloud, region)[running.disk_id] == "short"
    assert (cloud.recovery.owners(region), cloud.recovery.owners(harness.other_region)) == (
        [OWNER],
        [],
    )
    delete_all(cloud, region, kinds=["disk"])
    assert cloud.recovery.owners(region) == [OWNER]  # by the image alone
    delete_all(cloud, region)
    assert cloud.recovery.owners(region) == []
    with pytest.raises(NotFound):
        cloud.recovery.write_memo(next(each for each in bearers if each.kind == "disk"), "late")


def test_a_group_s_instance_is_open_to_just_those_last_admitted(harness, cloud, offer):
    first, second = (
        launch_running(cloud, offer, new_tags(machine=name), group="job-7") for name in "ab"
    )
    both = [first.private_address, second.private_address]
    assert all(both) and harness.admitted(first) == set()

    cloud.peers.allow_peers(first, [*both, "10.9.8.7"])
    assert (harness.admitted(first), harness.admitted(second)) == ({*both, "10.9.8.7"}, set())
    for instance in (first, second, second):
        patiently(lambda i=instance: harness.open().peers.allow_peers(i, both))
    assert harness.admitted(first) == harness.admitted(second) == set(both)
    patiently(lambda: cloud.peers.allow_peers(first, []))
    assert (harness.admitted(first), harness.admitted(second)) == (set(), set(both))

    assert stop_fully(cloud, second).private_address is None
    for machine in ("a", "b"):
        delete_all(cloud, offer.region, machine=machine)
    assert harness.leftovers() == []


def test_a_stranger_is_listed_adopted_stopped_and_given_back(harness, cloud, offer):
    region = offer.region
    theirs = launch_running(cloud, offer, new_tags(owner="bo"))
    stranger_id = harness.create_stranger("old-box")
    strangers = {each.id: each for each in cloud.adoption.unmanaged_vms(region, OWNER)}
    assert {key: each.owner for key, each in strangers.items()} == {
        stranger_id: None,
        theirs.id: "bo",
    }
    assert (strangers[theirs.id].market, strangers[theirs.id].zone) == ("spot", offer.zone)
    stranger = strangers[stranger_id]
    assert (stranger.name, stranger.region, stranger.market) == ("old-box", region, "on-demand")
    assert stranger.has_gpu and stranger.state in ("starting", "running")
    assert (
        cloud.recovery.owners(region) == ["bo"]
        and cloud.adoption.unmanaged_vms(harness.other_region, OWNER) == []
    )

    tags = new_tags(machine="adopted")
    adopted = [cloud.adoption.adopt(stranger, tags) for _ in range(2)][-1]

    listed = wait_for(harness.open(), adopted, "running")
    for each in (adopted, listed):
        assert (each.id, each.tags, each.zone) == (stranger_id, tags, stranger.zone)
        assert (each.instance_type, each.market) == (stranger.instance_type, "on-demand")
        assert each.can_stop and each.disk_outlives == listed.disk_outlives
    resources = cloud.resources(region, OWNER)
    assert ids(resources) == sorted([stranger_id, listed.disk_id])
    assert ids(cloud.adoption.unmanaged_vms(region, OWNER)) == [theirs.id]
    assert sorted(cloud.recovery.owners(region)) == [OWNER, "bo"]
    for resource in resources:
        patiently(lambda r=resource: cloud.recovery.write_memo(r, FULL_MEMO))
    stopped = stop_fully(cloud, listed)
    assert (stopped.memo, stopped.disk_id) == (FULL_MEMO, listed.disk_id)

    for _ in range(2):
        patiently(lambda: cloud.adoption.release(stopped))

    assert cloud.instances(region, OWNER) == cloud.resources(region, OWNER) == []
    delete_all(cloud, region, owner="bo")
    assert cloud.adoption.unmanaged_vms(region, OWNER) == [replace(stranger, state="stopped")]
    assert cloud.adoption.adopt(stranger, tags).memo == ""
    assert set(memos(cloud, region).values()) == {""}
    with pytest.raises(NotFound):
        cloud.adoption.adopt(replace(stranger, id=stranger_id[:-4] + "0000"), tags)


def test_a_new_key_is_let_in_beside_the_old(harness, cloud, offer):
    harness.need_ssh()
    running = launch_running(cloud, offer)
    key = asyncssh.generate_private_key("ssh-ed25519")
    over_ssh(cloud, running, 'echo same >"$GPUD_ROOT/run/boot"', check=True)
    assert not opens(key, running)

    harness.open().keys.authorize_key(running, key.export_public_key().decode().strip())

    for each in ({"key": key}, {}):
        assert over_ssh(cloud, running, 'cat "$GPUD_ROOT/run/boot"', **each).stdout == "same\n"


def test_a_key_is_let_in_to_an_adopted_vm(harness, cloud):
    harness.need_ssh()
    harness.create_stranger("old-box")
    [stranger] = cloud.adoption.unmanaged_vms(harness.region, OWNER)
    running = wait_for(cloud, cloud.adoption.adopt(stranger, new_tags()), "running")
    key = asyncssh.generate_private_key("ssh-ed25519")

    patiently(lambda: cloud.keys.authorize_key(running, key.export_public_key().decode().strip()))

    eventually(lambda: opens(key, running))


def opens(key, instance):
    """With no check of the host key, which a cloud may not know for an adopted VM."""

    async def log_in():
        try:
            async with asyncssh.connect(
                instance.address,
                instance.port,
                username=instance.user,
                client_keys=[key],
                known_hosts=None,
                config=None,
                agent_path=None,
            ):
                return True
        except (asyncssh.PermissionDenied, ConnectionError):
            return False

    return asyncio.run(log_in())
