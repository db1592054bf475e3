"""A job's machine goes only on its own evidence that nothing exists only there."""

import pytest

from tests.jobs.steps import billing, until_running
from tests.simulation.cloud import BOOT_S
from tests.simulation.lab import DAY, HOUR, MINUTE

SMALL, LARGE = 10**9, 10**9 + 1


def kept_disks(lab):
    return lab.run(lab.daemon.recoveries.leftovers({}))["kept"]


@pytest.mark.parametrize(
    ("options", "size", "at_first", "after_a_day", "is_home"),
    [
        ({}, 0, "removed", "removed", False),
        ({"output": "out"}, SMALL, "removed", "removed", True),
        ({"status": 3}, 0, "stopped", "removed", False),
        ({"status": 3}, SMALL, "stopped", "removed", True),
        ({"output": "out"}, LARGE, "moving", "parked", False),
        ({"status": 3, "rm": True}, LARGE, "removed", "removed", False),
        ({"keep": True}, SMALL, "stopped", "stopped", False),
    ],
)
def test_what_else_it_wrote_decides_what_becomes_of_its_machine(
    lab, options, size, at_first, after_a_day, is_home
):
    lab.runner.other_bytes = lambda: size
    lab.submit(MINUTE, **options)
    lab.settled()
    assert (lab.state("job-1"), billing(lab)) == (at_first, [])
    assert bool(lab.runner.files.at_home) == is_home
    lab.loop.suspend(DAY - HOUR)
    lab.wait(5 * MINUTE)
    assert (lab.state("job-1") == "removed") == (at_first == "removed")
    lab.wait(HOUR)
    assert lab.state("job-1") == after_a_day


def test_a_kept_disk_is_named_with_its_files_its_cost_and_the_commands(lab):
    lab.runner.other_bytes = lambda: 2 * 10**9
    left = lab.settled(lab.submit(MINUTE))["left"]
    assert "Only job-1 has 1 file (2 GB): file-0 (2 GB)." in left
    assert "`gpud sync --no-ignore-files job-1:file-0 job-1/file-0`" in left
    assert "costs at most $5.00 a month until `gpud rm job-1`" in left
    lab.wait_for("parked", "job-1", HOUR)
    (kept,) = kept_disks(lab)
    assert (kept["machine"], kept["kept_by"], kept["cost_per_month"]) == ("job-1", "job 1", 5)
    assert "file-0" in kept["files"] and "file-0" in lab.ask("new_files", "job-1")


def test_a_success_that_wrote_no_output_has_its_files_brought_home_even_with_rm(lab):
    lab.runner.other_bytes, lab.runner.output_files = lambda: SMALL, 0
    lab.settled(lab.submit(MINUTE, output="out", rm=True))
    assert (lab.state("job-1"), lab.runner.files.at_home) == ("removed", {"file-0"})


@pytest.mark.parametrize("options", [{}, {"rm": True}])
def test_work_by_hand_that_ended_while_the_daemon_was_off_comes_home(lab, options):
    lab.submit(5 * MINUTE, output="out", **options)
    until_running(lab)
    lab.kill_daemon()
    notes = lab.runner.files.write(lab.cloud.vm)
    lab.wait(HOUR)
    lab.start_daemon()
    lab.settled()
    assert (lab.state("job-1"), lab.runner.files.at_home) == ("removed", {notes})


def test_a_removal_that_a_crash_interrupted_needs_its_evidence_again(lab):
    lab.submit(MINUTE)
    lab.wait_until(lambda: lab.state("job-1") == "running")
    lab.wait_until(lambda: lab.state("job-1") == "removing", every_s=0.02)
    lab.kill_daemon()
    notes = lab.runner.files.write(lab.cloud.vm)
    lab.start_daemon()
    lab.settled()
    assert (lab.state("job-1"), lab.runner.files.at_home) == ("removed", {notes})


@pytest.mark.parametrize("is_daemon_off", [True, False])
def test_a_boot_in_the_day_after_a_failure_keeps_the_disk(lab, is_daemon_off):
    lab.settled(lab.submit(MINUTE, status=3))
    if is_daemon_off:
        lab.kill_daemon()
    lab.cloud.boot(lab.cloud.vm)
    lab.wait(BOOT_S + 1)
    notes = lab.runner.files.write(lab.cloud.vm)
    lab.wait(HOUR)
    if is_daemon_off:
        lab.start_daemon()
    lab.loop.suspend(DAY)
    lab.wait(HOUR)
    assert lab.runner.files.exists(notes)
    assert [each["machine"] for each in kept_disks(lab)] == ["job-1"]


def test_a_disk_that_has_booted_since_its_listing_is_not_said_to_hold_nothing(lab):
    lab.settled(lab.submit(MINUTE, status=3))
    assert [each["is_going"] for each in kept_disks(lab)] == [True]
    lab.kill_daemon()
    lab.cloud.boot(lab.cloud.vm)
    lab.wait(HOUR)
    lab.start_daemon()
    lab.wait(MINUTE)
    assert [each["is_going"] for each in kept_disks(lab)] == [False]
    assert "has run again" in lab.messages("alert")[-1]


def test_a_machine_that_cannot_list_its_files_is_kept_and_later_parked(lab):
    lab.submit(MINUTE, output="out")
    until_running(lab)
    lab.cloud.contents[lab.cloud.vm.disk].remove(("baseline", lab.view("job-1")["id"]))
    assert "no record of when it was set up" in lab.settled()["left"]
    assert lab.state("job-1") == "stopped"
    lab.loop.suspend(DAY)
    lab.wait_for("parked", "job-1", HOUR)


def test_other_files_that_cannot_be_copied_keep_the_machine(lab):
    lab.runner.other_bytes = lambda: 1000
    lab.runner.failing["pull"] = "no space left on this computer"
    assert "no space left" in lab.settled(lab.submit(MINUTE))["left"]
    assert lab.state("job-1") == "stopped" and lab.runner.files.exists("file-0")


def test_a_pools_machine_that_stopped_unwatched_keeps_its_disk(lab):
    lab.create_pool(idle="10m")
    lab.settled(lab.submit(MINUTE, pool="sweep"))
    lab.kill_daemon()
    notes = lab.runner.files.write(lab.cloud.vm)
    lab.wait(HOUR)
    lab.start_daemon()
    lab.wait(HOUR)
    assert [each["kept_by"] for each in kept_disks(lab)] == ["pool sweep"]
    lab.settled(lab.submit(MINUTE, pool="sweep"))
    lab.wait_for("removed", "sweep-1", HOUR)
    assert lab.runner.files.at_home == {notes}


@pytest.mark.parametrize("reason", ["pushing its folder", "running", "pulling its output"])
def test_a_backup_from_during_a_job_that_has_since_ended_launches_nothing(lab, reason):
    lab.submit(MINUTE, output="out")
    lab.wait_until(lambda: lab.job()["reason"] == reason)
    lab.kill_daemon()
    backup = lab.home.database.read_bytes()
    lab.start_daemon()
    lab.settled()
    lab.wait(HOUR)
    lab.kill_daemon()
    lab.home.database.write_bytes(backup)
    lab.start_daemon()

    lab.settled(within_s=2 * HOUR)
    lab.wait(HOUR)
    assert (lab.cloud.count("launch"), lab.cloud.kinds()) == (1, [])
