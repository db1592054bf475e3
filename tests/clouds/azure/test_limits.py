"""Azure's rate limits and its slow agent, on a clock that takes no time."""

import time

import pytest

from gpud.clouds.azure import agent, connection
from gpud.clouds.errors import Throttled
from tests.clouds.azure.shortcuts import Clock
from tests.clouds.driving import find, launch_running, wait_for
from tests.emulators.azure.wire import timestamp

_RUN = "virtualmachines/runcommand/action"


@pytest.fixture
def clock(azure, monkeypatch):
    clock = Clock()
    clock.now = time.monotonic()
    for module in (agent, connection):
        monkeypatch.setattr(module, "time", clock)
    azure.limits.clock = clock.monotonic
    return clock


def test_watching_a_boot_stays_within_the_vm_s_bucket(azure, cloud, offer, clock):
    azure.conditions.log_lacks_console = True
    running = launch_running(cloud, offer)
    for _ in range(20):
        assert cloud.host_keys(find(cloud, running)) == []
        clock.sleep(cloud.traits.poll_s)
    assert azure.limits.refused == []


def test_a_vm_whose_reads_are_used_up_is_still_listed_and_stopped(azure, cloud, offer):
    running = launch_running(cloud, offer)
    for operation in ("instanceView/read", "retrieveBootDiagnosticsData/action"):
        azure.throttle(f"virtualMachines/{operation}")
    cloud.stop(running)
    assert wait_for(cloud, running, "stopped")


def test_a_call_is_not_repeated_before_its_retry_after(azure, cloud, offer, clock):
    running = launch_running(cloud, offer)
    azure.throttle("virtualMachines/start/action", times=1, retry_after_s=40)
    for _ in range(2):
        with pytest.raises(Throttled):
            cloud.start(running)
        clock.sleep(19)
    assert azure.operations().count("virtualmachines/start/action") == 1
    cloud.stop(running)
    clock.sleep(3)
    cloud.start(wait_for(cloud, running, "stopped"))
    assert find(cloud, running).state == "running"


def test_a_command_that_the_agent_takes_up_after_300_s_is_sent_once(azure, cloud, offer, clock):
    azure.conditions.log_lacks_console = True
    running = launch_running(cloud, offer)
    machine = azure.instance(running.id)
    machine.record["properties"]["timeCreated"] = timestamp(time.time() - 180)
    find(cloud, running)
    azure.delays.agent, began_at = 3600, clock.now
    while (called_at := clock.now) < began_at + 300:
        assert cloud.host_keys(running) == []
        assert clock.now - called_at <= 10  # A stop would wait behind this call.
        azure.fail("locations/operations/read", times=int(clock.now < began_at + 60))
        clock.sleep(30)
    assert (azure.operations().count(_RUN), azure.limits.refused) == (1, [])
    assert find(cloud, running).state == "running"


def test_waiting_300_s_for_a_new_key_stays_within_the_operation_s_bucket(
    azure, cloud, offer, clock
):
    running = launch_running(cloud, offer)
    azure.delays.agent, began_at = 3600, clock.now
    while clock.now < began_at + 300 and not azure.limits.refused:
        with pytest.raises(Throttled, match="5 minutes"):
            cloud.keys.authorize_key(running, "ssh-ed25519 AAAA")
    assert (azure.operations().count(_RUN), azure.limits.refused) == (1, [])
