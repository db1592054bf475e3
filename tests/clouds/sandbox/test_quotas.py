from concurrent.futures import ThreadPoolExecutor

import pytest

from gpud.clouds.errors import QuotaExceeded
from gpud.clouds.sandbox import controls
from tests.clouds.sandbox.rig import OWNER, REGION
from tests.support.waiting import eventually


def spot_quota(rig, region=REGION):
    [need] = rig.cloud.quotas.needs(rig.offer(region=region), rig.cloud.quotas.read_quotas(region))
    return need.quota


def test_running_gpus_hold_the_quota_of_their_region_and_market(rig):
    controls.set_quota(rig.folder, REGION, 4)
    vm = rig.up(rig.offer("l4.quad"))
    quota = spot_quota(rig)
    assert (quota.limit, quota.used, quota.holders) == (4, 4, ("lab: 4 GPUs",))
    assert [each.used for each in rig.cloud.quotas.read_quotas(REGION)] == [4, 0]
    assert spot_quota(rig, "sim-west").free == 256
    with pytest.raises(QuotaExceeded, match=r"needs 1 GPU, .* is 4, with 4 in use"):
        rig.cloud.launch(rig.spec(name="second"))
    assert len(rig.cloud.resources(REGION, OWNER)) == 2
    rig.stop(vm)
    assert spot_quota(rig).used == 0
    controls.set_quota(rig.folder, REGION, 3)
    with pytest.raises(QuotaExceeded):
        rig.cloud.start(vm)


def test_of_launches_at_once_only_one_gets_the_last_gpu(rig):
    controls.set_quota(rig.folder, REGION, 1)
    with ThreadPoolExecutor() as pool:
        launches = [pool.submit(rig.cloud.launch, rig.spec(name=f"m{n}")) for n in range(4)]
    assert [type(each.exception()) for each in launches].count(QuotaExceeded) == 3
    assert len(rig.cloud.instances(REGION, OWNER)) == 1


async def test_a_machine_with_no_gpu_needs_no_quota(rig):
    controls.set_quota(rig.folder, REGION, 0)
    offer = rig.offer("cpu.small")
    assert rig.cloud.quotas.needs(offer, rig.cloud.quotas.read_quotas(REGION)) == []
    assert await rig.run(rig.up(offer), "echo here") == "here\n"


def test_a_request_is_granted_for_its_market_alone(rig):
    controls.set_grant_delay(rig.folder, 0.05)
    controls.set_quota(rig.folder, REGION, 0)
    request = rig.cloud.quotas.request_quota(spot_quota(rig), 2)
    eventually(lambda: rig.cloud.quotas.follow_quota_request(request).status == "granted")
    assert [each.limit for each in rig.cloud.quotas.read_quotas(REGION)] == [2, 0]


def test_an_open_request_is_not_filed_twice_and_setting_the_limit_denies_it(rig):
    controls.set_grant_delay(rig.folder, 3600)
    controls.set_quota(rig.folder, REGION, 0)
    request = rig.cloud.quotas.request_quota(spot_quota(rig), 2)
    assert (request.status, spot_quota(rig).limit) == ("pending", 0)
    assert rig.cloud.quotas.request_quota(spot_quota(rig), 2) == request
    controls.set_quota(rig.folder, REGION, 1)
    assert rig.cloud.quotas.follow_quota_request(request).status == "denied"
