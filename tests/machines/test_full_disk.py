"""Billing can be ended, and is counted, while this computer's disk takes no write."""

import resource
from contextlib import contextmanager

import pytest
from pytest import approx

from gpud.store.damage import is_sound
from gpud.store.reserve import PIECES
from tests.money.test_money import cost, work
from tests.simulation.lab import HOUR, MINUTE


@contextmanager
def no_room():
    """Every write to a file fails in the kernel, inside the real SQLite."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
def test_stops_removals_and_budgets_work_and_are_stored_once_there_is_room(lab):
    for name in ("stopped", "removed", "spent"):
        work(lab, name)
    lab.up("idle")
    lab.kill_daemon()
    with no_room():
        lab.start_daemon()
        lab.wait(MINUTE)
        assert lab.ask("access", "idle")["address"]
        lab.ask("stop", "stopped")
        lab.ask("remove", "removed")
        lab.run(lab.daemon.policies.set_policy({}, "spent", {"budget": "0.5"}))
        lab.wait(45 * MINUTE)
        assert [vm.state for vm in lab.cloud.live] == ["stopped"] * 3
        assert "disk is full" in lab.daemon.recovery.notices()[0]
        before = lab.views(), lab.messages(), cost(lab)["total"]["compute"]
    lab.wait_until(lambda: not lab.daemon.recovery.notices())
    lab.restart_daemon()
    assert [(each["name"], each["reason"]) for each in lab.views()] == [
        (each["name"], each["reason"]) for each in before[0]
    ]
    assert (lab.messages(), cost(lab)["total"]["compute"]) == (before[1], approx(before[2]))
    assert lab.cloud.count("stop") == 3
    lab.kill_daemon()
    assert is_sound(lab.home.database)


def test_a_stopped_machine_wakes_but_nothing_is_launched_that_cannot_be_recorded(lab):
    lab.up()
    lab.ask("stop")
    lab.wait(5 * MINUTE)
    with no_room():
        assert lab.up()["state"] == "running"
        lab.ask_up("new")
        lab.wait(MINUTE)
        assert lab.cloud.count("launch") == 1
        assert lab.view("new")["alert"].startswith("This computer's disk is full")
    lab.wait_for("running", "new")


def test_running_time_is_counted_once_if_the_daemon_dies_with_records_in_memory(lab):
    work(lab)
    with no_room():
        lab.wait(HOUR / 2)
        lab.kill_daemon()
    lab.start_daemon()
    lab.wait(MINUTE)
    assert cost(lab)["total"]["hours"] == approx(0.52, abs=0.02)


def test_the_reserve_is_given_up_so_that_a_removal_reaches_the_disk(lab):
    lab.up()
    reserve, db = lab.daemon.reserve, lab.daemon.services.store.db
    reserve.fill()
    with no_room() as free_space:
        db.make_room = lambda: reserve.release() and not free_space()
        lab.ask("remove")
        assert not db.has_backlog
    assert len(list(lab.home.reserve.iterdir())) == PIECES - 1
