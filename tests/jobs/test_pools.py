import pytest

from gpud.errors import GpudError
from tests.jobs.steps import billing, until_running
from tests.simulation.lab import DAY, HOUR, MINUTE


def watch_size(lab):
    sizes = [0]
    lab.cloud.on_call = lambda _: sizes.append(sum(vm.state != "gone" for vm in lab.cloud.vms))
    return sizes


@pytest.mark.slow
def test_twenty_jobs_share_three_machines_through_a_preemption_and_a_crash(lab):
    lab.create_pool(max=3)
    sizes = watch_size(lab)
    ids = [lab.submit(5 * MINUTE, pool="sweep", output="out") for _ in range(20)]
    lab.wait(12 * MINUTE)
    lab.cloud.preempt(lab.cloud.live[0])
    lab.wait(5 * MINUTE)
    lab.restart_daemon(after_s=MINUTE)
    assert [lab.settled(id)["state"] for id in ids] == ["succeeded"] * 20
    assert (sorted(lab.runner.finished), max(sizes)) == (ids, 3)
    lab.wait(15 * MINUTE)
    assert (lab.cloud.kinds(), lab.views()) == ([], [])


@pytest.mark.slow
def test_a_warm_machine_is_reused_and_one_with_results_is_kept_and_woken(lab):
    lab.create_pool(max=2, idle="10m")
    lab.runner.other_bytes = lambda: 2 * 10**9
    assert "sweep-1 is kept in its pool" in lab.settled(lab.submit(MINUTE, pool="sweep"))["left"]
    lab.wait(5 * MINUTE)
    lab.settled(lab.submit(MINUTE, pool="sweep", output="out"))
    assert lab.cloud.vm.boots == 1
    lab.wait(15 * MINUTE)
    assert lab.state("sweep-1") == "stopped"
    lab.settled(lab.submit(MINUTE, pool="sweep", output="out"))
    assert lab.cloud.vm.boots == 2
    assert lab.run(lab.daemon.pools.remove_pool("sweep")) == ["sweep-1"]
    lab.wait(DAY + 2 * HOUR)
    assert lab.state("sweep-1") == "parked"
    assert all(map(lab.runner.files.exists, lab.runner.files.written))


@pytest.mark.parametrize(("other_bytes", "kept"), [(1000, []), (2 * 10**9, ["sweep-1"])])
def test_its_removal_names_a_running_machine_that_turns_out_to_be_kept(lab, other_bytes, kept):
    lab.create_pool(min=1, max=1)
    lab.settled(lab.submit(MINUTE, pool="sweep"))
    lab.runner.files.write(lab.cloud.vm, other_bytes)
    assert lab.run(lab.daemon.pools.remove_pool("sweep")) == kept
    lab.wait(5 * MINUTE)
    assert [each["name"] for each in lab.views()] == kept


@pytest.mark.parametrize("limit", ["quota", "budget"])
@pytest.mark.slow
def test_it_grows_only_within_quota_and_budget(lab, limit):
    if limit == "quota":
        lab.cloud.limits = {"east": (8, 0), "west": (0, 0), "north": (0, 0)}
    else:
        lab.configure("[budget]\nmachines = 2\n")
    lab.create_pool(max=5)
    sizes = watch_size(lab)
    ids = [lab.submit(5 * MINUTE, pool="sweep", rm=True)]
    until_running(lab)
    ids += [lab.submit(5 * MINUTE, pool="sweep", rm=True)]
    until_running(lab, id=2)
    ids += [lab.submit(5 * MINUTE, pool="sweep", rm=True) for _ in range(4)]
    assert [lab.settled(id)["state"] for id in ids] == ["succeeded"] * 6
    assert max(sizes) == 2


@pytest.mark.slow
def test_the_queue_waits_while_its_only_machine_recovers(lab):
    lab.cloud.limits = {"east": (4, 0), "west": (0, 0), "north": (0, 0)}
    lab.cloud.copy_s = 60
    lab.create_pool(max=3)
    ids = [lab.submit(5 * MINUTE, pool="sweep", rm=True)]
    until_running(lab)
    ids += [lab.submit(MINUTE, pool="sweep", rm=True) for _ in range(2)]
    lab.wait(MINUTE)
    lab.cloud.full = set(lab.cloud.prices)
    lab.cloud.preempt(lab.cloud.vm)
    lab.wait(10 * MINUTE)
    lab.cloud.full = set()
    assert [lab.settled(id)["state"] for id in ids] == ["succeeded"] * 3


def test_a_kept_machine_in_a_full_region_does_not_hold_the_pool_up(lab):
    lab.create_pool(max=2, idle="0")
    lab.runner.other_bytes = lambda: 2 * 10**9
    lab.settled(lab.submit(MINUTE, pool="sweep"))
    lab.wait_for("stopped", "sweep-1")
    lab.wait(2 * MINUTE)
    lab.cloud.full, lab.cloud.copy_s = {"east-a", "east-b"}, 60
    job = lab.settled(lab.submit(MINUTE, pool="sweep"))
    assert (job["state"], job["machines"]) == ("succeeded", ["sweep-2"])


def test_a_job_never_raises_the_pools_price_limit(lab):
    lab.create_pool()
    lab.cloud.prices = {zone: 3 * price for zone, price in lab.cloud.prices.items()}
    with pytest.raises(GpudError, match="above the pool's limit"):
        lab.submit(pool="sweep")


@pytest.mark.slow
def test_min_stays_warm_until_a_person_stops_it(lab):
    lab.create_pool(min=1, max=2)
    for _ in range(2):
        lab.submit(10 * MINUTE, pool="sweep", rm=True)
    lab.wait(3 * HOUR)
    (warm,) = lab.views()
    assert warm["state"] == "running"
    lab.ask("stop", warm["name"])
    lab.wait(HOUR)
    assert (billing(lab), len(lab.views())) == ([], 1)


def test_with_no_room_queued_jobs_fail_unless_they_wait(lab):
    lab.create_pool(max=2)
    lab.cloud.full = set(lab.cloud.prices)
    lab.submit(pool="sweep")
    lab.submit(pool="sweep", wait="1h", rm=True)
    assert "no room" in lab.settled(1)["reason"]
    lab.wait(20 * MINUTE)
    lab.cloud.full = set()
    assert lab.settled(2)["state"] == "succeeded"


@pytest.mark.slow
def test_a_pool_whose_set_up_fails_does_not_keep_launching(lab):
    lab.configure('[recipes.torch]\npip = ["torch"]\n')
    lab.cloud.setup = "failed"
    lab.create_pool(min=1, recipe="torch")
    lab.wait(4 * HOUR)
    assert len(lab.cloud.vms) <= 7
    assert "set-up failed" in lab.run(lab.daemon.pools.pools())[0]["note"]


def test_a_machine_that_someone_has_worked_on_goes_only_once_that_work_is_home(lab):
    lab.create_pool(idle="5m")
    lab.settled(lab.submit(MINUTE, pool="sweep", rm=True))
    lab.cloud.work(lab.cloud.vm)
    lab.wait(HOUR)
    assert lab.state("sweep-1") == "running"
    notes = lab.runner.files.write(lab.cloud.vm)
    lab.cloud.work(lab.cloud.vm, False)
    lab.wait(HOUR)
    assert (lab.state("sweep-1"), lab.runner.files.at_home) == ("removed", {notes})


def test_one_sample_of_another_program_does_not_keep_a_machine(lab):
    lab.create_pool(idle="5m")
    lab.settled(lab.submit(MINUTE, pool="sweep", rm=True))
    lab.cloud.work(lab.cloud.vm)
    lab.wait(5)
    lab.cloud.work(lab.cloud.vm, False)
    lab.wait_for("removed", "sweep-1")


def test_naming_a_pool_again_reuses_it(lab):
    lab.create_pool(max=2, filters={"gpu": "L4"})
    assert lab.create_pool(max=4, filters={"gpu": "l4"})["max"] == 4
    lab.restart_daemon()
    assert lab.create_pool()["max"] == 4
    with pytest.raises(GpudError, match="exists with other needs"):
        lab.create_pool(filters={"gpu": "A100"})
    lab.submit(pool="sweep")
    with pytest.raises(GpudError, match="gpud cancel 1"):
        lab.run(lab.daemon.pools.remove_pool("sweep"))


def test_an_empty_pool_takes_a_job_after_the_daemon_has_restarted(lab):
    lab.create_pool(max=1)
    lab.restart_daemon()
    assert lab.settled(lab.submit(MINUTE, pool="sweep"))["state"] == "succeeded"


def test_a_job_that_a_backup_lacks_keeps_its_machine_until_it_ends(lab):
    lab.create_pool(max=1, idle="2m")
    lab.settled(lab.submit(10, pool="sweep"))
    lab.kill_daemon()
    backup = lab.home.database.read_bytes()
    lab.start_daemon()
    until_running(lab, id=lab.submit(15 * MINUTE, pool="sweep", output="out"))
    lab.kill_daemon()
    lab.home.database.write_bytes(backup)
    lab.start_daemon()

    lab.wait(10 * MINUTE)
    assert lab.state("sweep-1") == "running"
    lab.wait_for("removed", "sweep-1")
    assert lab.runner.finished == [1, 2]
    assert all(map(lab.runner.files.exists, lab.runner.files.written))


def test_a_job_whose_output_was_not_copied_says_where_its_machines_files_went(lab):
    lab.create_pool(max=1, idle="2m")
    lab.runner.failing["pull"] = "a folder is in its way"
    lab.settled(lab.submit(10, pool="sweep", output="out"))
    lab.runner.failing.clear()
    folder = lab.home.files / f"sweep-1-{lab.view('sweep-1')['id']}"
    folder.mkdir(parents=True)  # The simulated sync writes no files.
    lab.wait_for("removed", "sweep-1")
    assert f"Its machine's files are in {folder}." in lab.job()["left"]


@pytest.mark.parametrize("has_job", [False, True])
def test_a_backup_that_brings_back_a_removed_pool_launches_nothing_unasked(lab, has_job):
    lab.create_pool(min=1, max=1)
    lab.wait_for("running", "sweep-1")
    if has_job:
        until_running(lab, id=lab.submit(5 * MINUTE, pool="sweep", output="out"))
    lab.kill_daemon()
    backup = lab.home.database.read_bytes()
    lab.start_daemon()
    lab.wait(10 * MINUTE)
    assert lab.run(lab.daemon.pools.remove_pool("sweep")) == []
    lab.wait_for("removed", "sweep-1")
    lab.kill_daemon()
    lab.home.database.write_bytes(backup)
    lab.start_daemon()

    lab.wait(HOUR)
    lab.restart_daemon(after_s=MINUTE)
    lab.wait(10 * MINUTE)
    assert (len(lab.cloud.vms), lab.views()) == (1, [])
    assert lab.settled(lab.submit(MINUTE, pool="sweep"))["state"] == "succeeded"
    lab.wait(15 * MINUTE)
    assert lab.cloud.kinds() == []
