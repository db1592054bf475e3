"""One job on one machine, under a fake clock."""

import re

import pytest

from gpud.errors import GpudError
from tests.jobs.steps import billing, cancel, log_of, until_running
from tests.simulation.lab import DAY, HOUR, MINUTE


@pytest.mark.slow
def test_a_job_that_is_preempted_twice_finishes_and_leaves_nothing(lab):
    lab.submit(HOUR, output="out")
    for attempt in (1, 2):
        until_running(lab, attempt)
        lab.wait(10 * MINUTE)
        lab.cloud.preempt(lab.cloud.vm)
    job = lab.settled()
    assert (job["state"], job["exit_code"], job["attempts"]) == ("succeeded", 0, 3)
    assert log_of(lab) == "attempt 1\nattempt 2\nattempt 3\ndone\n"
    assert lab.runner.pulled and lab.cloud.kinds() == [] and lab.views() == []
    billed_h = sum(vm.billed_s(lab.cloud.clock()) for vm in lab.cloud.vms) / HOUR
    assert job["cost"] == pytest.approx(0.9 * billed_h, rel=0.1)


def test_an_output_that_cannot_be_copied_keeps_the_machine_even_with_rm(lab):
    lab.runner.failing["pull"] = "no space left on this computer"
    lab.submit(MINUTE, output="out", rm=True)
    job = lab.settled()
    assert (job["state"], job["is_output_missing"]) == ("succeeded", True)
    assert "no space left" in job["left"] and lab.state("job-1") == "stopped"


def test_with_the_laptop_closed_it_finishes_and_stops_and_is_collected_later(lab):
    lab.submit(HOUR, output="out")
    until_running(lab)
    lab.kill_daemon()
    lab.wait(DAY)
    assert (lab.runner.finished, billing(lab)) == ([1], [])
    lab.start_daemon()
    job = lab.settled()
    assert (job["state"], job["attempts"], lab.cloud.kinds()) == ("succeeded", 1, [])
    assert job["cost"] < 2


@pytest.mark.parametrize("after_s", range(0, 300, 33))
def test_a_daemon_that_is_killed_at_any_time_runs_the_job_once(lab, after_s):
    lab.submit(MINUTE, output="out")
    lab.wait(after_s)
    lab.restart_daemon(after_s=20)
    assert lab.settled()["state"] == "succeeded"
    assert (lab.runner.finished, len(lab.cloud.vms), lab.cloud.kinds()) == ([1], 1, [])
    assert lab.runner.pulled


@pytest.mark.parametrize("how", ["command", "console"])
def test_a_stop_by_a_person_ends_the_job_and_stands(lab, how):
    lab.submit(DAY, output="out")
    until_running(lab)
    if how == "command":
        lab.ask("stop", "job-1")
    else:
        lab.cloud.stop_in_console(lab.cloud.vm)
    job = lab.settled()
    assert job["state"] == "failed" and "stopped" in job["reason"]
    assert re.search(r"`gpud sync (--\S+ )*job-1:gpud-jobs/\w+/work/out ", job["left"])
    lab.wait(HOUR)
    assert (lab.cloud.vm.boots, lab.state("job-1")) == (1, "stopped")


def test_after_an_unwatched_stop_in_the_console_the_result_waits_for_a_person(lab):
    lab.submit(MINUTE, output="out")
    until_running(lab)
    lab.kill_daemon()
    lab.wait(2 * MINUTE)
    lab.cloud.stop_in_console(lab.cloud.vm)
    lab.wait(HOUR)
    lab.start_daemon()
    lab.wait(HOUR)
    assert "is not known" in lab.job()["reason"] and lab.cloud.vm.boots == 1
    lab.ask_up("job-1")
    job = lab.settled()
    assert (job["state"], job["attempts"], lab.cloud.kinds()) == ("succeeded", 1, [])
    assert job["ended_at"] - job["started_at"] == pytest.approx(MINUTE, abs=10)


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_wait_for_room_can_be_ended_and_its_spare_copies_go(lab, has_ended):
    lab.cloud.copy_s, lab.runner.sync_s = 60, 30
    lab.submit(MINUTE, output="out")
    until_running(lab)
    lab.wait_until(lambda: bool(lab.runner.finished) == has_ended)
    lab.cloud.full = set(lab.cloud.prices)
    lab.cloud.preempt(lab.cloud.vm)
    lab.wait(20 * MINUTE)
    cancel(lab) if has_ended else lab.ask("stop", "job-1")
    lab.cloud.full = set()
    assert lab.settled(within_s=5 * MINUTE)["is_output_missing"]
    lab.wait(10 * MINUTE)
    assert (len(lab.cloud.vms), lab.cloud.kinds().count("image")) == (1, 1)


def test_zones_that_were_just_full_do_not_raise_the_price_that_a_script_accepts(lab):
    lab.cloud.full = set(lab.cloud.prices)
    lab.settled(lab.submit())
    lab.cloud.full = set()
    lab.settled(lab.submit(MINUTE))
    assert [vm.spec.offer.price_per_hour for vm in lab.cloud.vms] == [0.9]


def test_a_jobs_own_fault_does_not_end_those_that_queue_behind_it(lab):
    lab.up()
    lab.runner.failing["push"] = "access denied"
    lab.submit(on="lab", data=["s3://bucket/set"])
    assert lab.settled(lab.submit(MINUTE, on="lab"))["state"] == "succeeded"
    assert lab.job(1)["state"] == "failed"


@pytest.mark.slow
def test_a_spent_budget_ends_the_job_and_keeps_its_disk(lab):
    lab.configure("[budget]\nmonth = 1\n")
    lab.submit(DAY, output="out")
    job = lab.settled()
    assert job["state"] == "failed" and "budget" in job["reason"]
    assert (lab.cloud.vm.boots, lab.state("job-1")) == (1, "stopped")


def test_removing_its_machine_fails_the_job(lab):
    lab.submit(DAY)
    until_running(lab)
    lab.ask("remove", "job-1")
    assert lab.settled()["reason"] == "its machine was removed"
    assert len(lab.cloud.vms) == 1


@pytest.mark.parametrize("after_s", [0, 10, 33])
def test_a_job_that_is_cancelled_before_it_starts_leaves_nothing(lab, after_s):
    lab.submit(DAY, data=["s3://bucket/set"])
    lab.runner.sync_s = HOUR
    lab.wait(after_s)
    cancel(lab)
    job = lab.settled(within_s=20 * MINUTE)
    assert (job["state"], job["attempts"], lab.cloud.kinds()) == ("cancelled", 0, [])


@pytest.mark.parametrize("restarts", [False, True])
def test_a_cancelled_job_has_its_output_pulled_and_its_machine_kept(lab, restarts):
    lab.submit(DAY, output="out")
    until_running(lab)
    cancel(lab)
    if restarts:
        lab.restart_daemon()
    assert lab.settled()["state"] == "cancelled"
    assert lab.runner.pulled and lab.state("job-1") == "stopped"


def test_a_job_that_was_cancelled_out_of_reach_does_not_come_back(lab):
    lab.up()
    lab.submit(DAY, on="lab")
    until_running(lab)
    lab.cloud.vm.is_reachable = False
    lab.wait(MINUTE)
    cancel(lab)
    assert lab.settled()["state"] == "cancelled"
    lab.restart_daemon()
    lab.cloud.vm.is_reachable = True
    lab.wait(MINUTE)
    assert not lab.cloud.vm.is_working


@pytest.mark.slow
def test_with_no_room_it_fails_at_once_or_waits_as_long_as_it_was_told(lab):
    lab.cloud.full = set(lab.cloud.prices)
    lab.submit()
    assert "no room" in lab.settled(within_s=5 * MINUTE)["reason"]
    lab.wait(10 * MINUTE)
    lab.submit(wait="2h")
    lab.wait(HOUR)
    assert lab.job(2)["state"] == "queued" and "waiting for room" in lab.job(2)["reason"]
    assert (lab.state("job-2"), lab.messages("failed")) == ("waiting", [])
    lab.cloud.full = set()
    assert lab.settled(2)["state"] == "succeeded"


@pytest.mark.slow
def test_after_a_preemption_it_takes_its_disk_to_a_region_with_room(lab):
    lab.submit(HOUR, output="out")
    until_running(lab)
    lab.cloud.full = {"east-a", "east-b"}
    lab.cloud.preempt(lab.cloud.vm)
    until_running(lab, 2)
    assert lab.cloud.vm.spec.offer.zone == "west-a"
    assert (lab.settled()["state"], lab.cloud.kinds()) == ("succeeded", [])
    copying = lab.run(lab.daemon.costs.cost())["total"]["images"]
    assert copying == pytest.approx(100 * 0.02, abs=0.05) and lab.job()["cost"] > copying + 0.9


@pytest.mark.slow
def test_with_no_room_anywhere_few_copies_are_paid_for_and_the_price_limit_holds(lab):
    lab.cloud.prices |= {f"{region}-a": 1.0 for region in ("far", "wide", "deep", "high")}
    lab.submit(HOUR, output="out")
    until_running(lab)
    lab.cloud.full = set(lab.cloud.prices) - {"north-a"}
    lab.cloud.preempt(lab.cloud.vm)
    lab.wait(2 * HOUR)
    assert (lab.cloud.kinds().count("image"), billing(lab)) == (3, [])
    assert lab.job()["state"] == "running"


def test_files_that_cannot_be_pushed_fail_the_job_and_nothing_is_kept(lab):
    lab.runner.failing["push"] = "access denied"
    lab.submit(data=["s3://bucket/set"])
    job = lab.settled()
    assert job["reason"] == "its files could not be copied: access denied"
    assert (lab.runner.runs, lab.cloud.kinds()) == ({}, [])


def test_a_failed_set_up_fails_the_job_once(lab):
    lab.configure('[recipes.torch]\npip = ["torch"]\n')
    lab.cloud.setup = "failed"
    lab.submit(recipe="torch")
    assert "set-up failed" in lab.settled()["reason"]
    assert (len(lab.cloud.vms), lab.cloud.vms[0].boots, billing(lab)) == (1, 1, [])


def test_a_machine_that_someone_is_using_is_left_to_its_idle_policy(lab):
    lab.runner.sync_s = 30
    lab.submit(MINUTE, output="out")
    lab.wait_until(lambda: lab.runner.finished)
    lab.cloud.work(lab.cloud.vm)
    assert "as it is in use" in lab.settled()["left"]
    lab.cloud.work(lab.cloud.vm, False)
    lab.wait(2 * HOUR)
    assert lab.state("job-1") == "stopped"


def test_jobs_on_a_stopped_machine_start_it_take_turns_and_never_remove_it(lab):
    lab.up()
    lab.ask("stop")
    lab.wait_for("stopped")
    for _ in range(2):
        lab.submit(10 * MINUTE, on="lab", output="out", rm=True)
    until_running(lab)
    assert lab.job(2)["reason"] == "waiting for its turn on lab"
    assert lab.settled(2)["cost"] == pytest.approx(0.916 / 6, rel=0.02)
    assert (lab.runner.finished, lab.state()) == ([1, 2], "running")
    lab.wait(HOUR)
    assert lab.state() == "stopped"


def test_stopping_a_machine_also_ends_the_jobs_that_queue_for_it(lab):
    lab.up()
    for _ in range(2):
        lab.submit(DAY, on="lab")
    until_running(lab)
    lab.ask("stop")
    assert lab.settled(2)["state"] == "failed"
    lab.wait(HOUR)
    assert lab.cloud.vm.boots == 1


def test_a_jobs_machine_takes_no_other_job(lab):
    lab.submit(DAY)
    until_running(lab)
    with pytest.raises(GpudError, match="job-1 belongs to job 1"):
        lab.submit(on="job-1")


def test_variables_reach_the_machine_and_no_record_and_are_wiped_at_the_end(lab):
    lab.submit(MINUTE, env={"TOKEN": "hunter2-secret"})

    def holders():
        files = [each for each in lab.home.folder.rglob("*") if each.is_file()]
        return [each for each in files if b"hunter2-secret" in each.read_bytes()]

    until_running(lab)
    (holder,) = holders()
    assert (holder.name, holder.stat().st_mode & 0o077) == ("secrets.json", 0)
    lab.settled()
    (run,) = lab.runner.runs.values()
    assert (run.order.env, holders()) == ({"TOKEN": "hunter2-secret"}, [])
