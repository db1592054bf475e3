import pytest

from tests.jobs.steps import billing, until_running
from tests.simulation.lab import HOUR

TERMS = {"deadline": "10h", "takes": "3h", "output": "out"}


def most_cost(lab):
    options = {
        "command": ["x"],
        "folder": str(lab.project),
        **TERMS,
        "output": str(lab.home.folder / "out"),
    }
    return lab.run(lab.daemon.jobs.plan_job({}, options))["most_cost"]


def is_on_time_and_within(lab, cost):
    job = lab.settled(within_s=12 * HOUR)
    assert job["state"] == "succeeded" and job["ended_at"] <= job["deadline"]
    assert job["cost"] <= cost and lab.cloud.kinds() == []


def spot_is_full(lab):
    launch = lab.cloud.launch

    def only_on_demand(spec):
        lab.cloud.full = set(lab.cloud.prices) if spec.offer.market == "spot" else set()
        return launch(spec)

    lab.cloud.launch = only_on_demand
    return lambda: (setattr(lab.cloud, "launch", launch), lab.cloud.full.clear())


@pytest.mark.slow
def test_it_waits_for_spot_while_there_is_slack(lab):
    promised, give_room = most_cost(lab), spot_is_full(lab)
    lab.submit(3 * HOUR, **TERMS)
    lab.wait(HOUR)
    assert (lab.job()["state"], billing(lab)) == ("queued", [])
    give_room()
    is_on_time_and_within(lab, promised)
    assert [vm.spec.offer.market for vm in lab.cloud.vms] == ["spot"]


@pytest.mark.slow
def test_it_turns_to_on_demand_in_time_after_a_preemption(lab):
    promised = most_cost(lab)
    lab.submit(3 * HOUR, **TERMS)
    until_running(lab)
    lab.wait(HOUR)
    spot_is_full(lab)
    lab.cloud.preempt(lab.cloud.vm)
    is_on_time_and_within(lab, promised)
    assert lab.cloud.vms[-1].spec.offer.market == "on-demand"


@pytest.mark.slow
def test_it_moves_when_that_pays(lab):
    lab.cloud.prices = {"east-a": 0.9, "east-b": 1.0}
    lab.submit(12 * HOUR, deadline="48h", takes="12h", output="out")
    until_running(lab)
    lab.cloud.prices["east-a"] = 2.6
    lab.wait(HOUR)
    lab.run(lab.daemon.chores.refresh_prices())
    until_running(lab, 2)
    assert lab.cloud.vm.spec.offer.zone == "east-b"


def test_a_job_that_ended_unwatched_is_collected_on_spot_even_past_its_deadline(lab):
    lab.submit(3 * HOUR, **TERMS)
    until_running(lab)
    lab.restart_daemon(after_s=20 * HOUR)
    job = lab.settled()
    assert job["state"] == "succeeded" and job["ended_at"] < job["deadline"]
    assert [vm.spec.offer.market for vm in lab.cloud.vms] == ["spot"]


def test_a_kept_machine_does_not_go_on_turning_to_on_demand(lab):
    lab.submit(60, deadline="10h", takes="3h", keep=True)
    lab.settled()
    machine = lab.daemon.reconciler.get("job-1").machine
    assert (machine.spec.requirements.market, machine.ceiling) == ("spot", 0.9 * 1.25)
