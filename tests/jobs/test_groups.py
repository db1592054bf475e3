import pytest

from gpud.clouds.errors import NoCapacity
from gpud.errors import GpudError
from tests.jobs.steps import billing, until_running
from tests.simulation.lab import HOUR, MINUTE


def zones(lab):
    return [vm.spec.offer.zone for vm in billing(lab)]


def with_room_for_one(lab, zone):
    launch = lab.cloud.launch

    def limited(spec):
        if spec.offer.zone == zone and zone in zones(lab):
            raise NoCapacity("no room")
        return launch(spec)

    lab.cloud.launch = limited


def test_nodes_start_all_or_none_in_one_zone_and_admit_each_other(lab):
    with_room_for_one(lab, "east-a")
    lab.submit(10 * MINUTE, nodes=3, output="out")
    until_running(lab)
    assert zones(lab) == ["east-b"] * 3
    addresses = {vm.address for vm in lab.cloud.live}
    assert [vm.admits for vm in lab.cloud.live] == [addresses] * 3
    groups = [run.order.group for run in lab.runner.runs.values()]
    assert sorted(group.rank for group in groups) == [0, 1, 2]
    assert len({(group.addresses, group.port, group.secret) for group in groups}) == 1
    assert (lab.settled()["state"], lab.cloud.kinds()) == ("succeeded", [])


def test_a_group_that_fits_nowhere_leaves_nothing(lab):
    lab.cloud.full = {"east-b", "west-a"}
    with_room_for_one(lab, "east-a")
    lab.submit(nodes=2)
    assert (lab.settled()["state"], lab.cloud.kinds(), lab.runner.runs) == ("failed", [], {})


@pytest.mark.parametrize(("full", "zone"), [(set(), "east-a"), ({"east-a"}, "east-b")])
@pytest.mark.slow
def test_a_group_is_recovered_as_one(lab, full, zone):
    lab.submit(HOUR, nodes=2, output="out")
    until_running(lab)
    lab.cloud.full = full
    lab.cloud.preempt(lab.cloud.live[1])
    until_running(lab, 2)
    assert zones(lab) == [zone] * 2
    assert [run.attempts for run in lab.runner.runs.values()] == [2, 2]
    assert (lab.settled()["state"], lab.cloud.kinds()) == ("succeeded", [])


@pytest.mark.slow
def test_no_node_runs_while_the_group_waits_for_room(lab):
    lab.submit(HOUR, nodes=2, keep=True)
    until_running(lab)
    lab.cloud.full = set(lab.cloud.prices)
    lab.cloud.preempt(lab.cloud.live[0])
    lab.wait(1.5 * HOUR)
    assert billing(lab) == []
    lab.cloud.full = set()
    assert lab.settled()["state"] == "succeeded"
    assert [each["state"] for each in lab.views()] == ["stopped"] * 2
    assert [vm.admits for vm in lab.cloud.live] == [set()] * 2


def test_a_group_beyond_quota_or_budget_is_refused_before_any_launch(lab):
    lab.cloud.limits = dict.fromkeys(("east", "west", "north"), (8, 0))
    with pytest.raises(GpudError, match="quota for 3"):
        lab.submit(nodes=3)
    lab.configure("[budget]\nmachines = 1\n")
    with pytest.raises(GpudError, match=r"budget\.machines"):
        lab.submit(nodes=2)


@pytest.mark.parametrize(("stopped", "pulled"), [(0, 1), (1, 0)])
def test_a_stopped_node_leaves_the_others_output_pulled_and_its_own_named(lab, stopped, pulled):
    lab.submit(HOUR, nodes=2, output="out")
    until_running(lab)
    key = lab.daemon.job_scheduler.jobs[1].job.key
    results = [lab.runner.files.write(vm, job=key, is_output=True) for vm in lab.cloud.live]
    lab.run(lab.daemon.machines.stop(f"job-1-node{stopped}"))
    left = lab.settled()["left"]
    assert lab.runner.files.pulled >= {results[pulled]}
    assert f"job-1-node{stopped} had stopped" in left
    fetch = "gpud sync --no-ignore-files job-1-node{}:gpud-jobs/{}/work/out {}"
    assert fetch.format(0, key, f"{lab.project}/out;") in left
    assert fetch.format(1, key, f"{lab.project}/out/node-1`") in left
