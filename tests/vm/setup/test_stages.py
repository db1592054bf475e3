import os
import signal

import psutil

from gpud.remote.bundle import guard_bundle
from gpud.settings.recipe import Recipe
from gpud.vm.setup.log import PAGE_LINES
from tests.clouds.sandbox.rig import is_running
from tests.support.waiting import eventually
from tests.vm.setup.machine import QUICK

UNTIL_GO = "until [ -e go ]; do sleep 0.1; done"


async def test_a_failure_stands_for_its_run_and_only_that_stage_is_tried_again(machine):
    recipe = Recipe(script="echo x >>scripts\r\n", check="echo x >>checks\r\ncat go | cat\r\ntrue")
    state = await machine.set_up(recipe)
    assert state.state == "failed"
    assert state.phase.startswith("check failed: it exited with status 1: cat: go")
    (machine.home / "go").touch()
    assert (await machine.poll(recipe)).phase == state.phase

    machine.log, machine.offset = [], 0
    assert (await machine.set_up(recipe, run_id="second")).state == "done"
    assert machine.log == ["== running the check"]
    assert (await machine.set_up(Recipe(script="#!/usr/bin/env python3\npass"))).state == "done"
    assert (await machine.set_up(recipe, run_id="third")).state == "done"
    assert [len(machine.lines(f"home/ubuntu/{name}")) for name in ("scripts", "checks")] == [1, 2]

    machine.write("var/lib/dpkg/unavailable", "htpo\n")
    state = await machine.set_up(Recipe(apt=("htpo",)))
    assert state.phase == (
        "apt failed: apt-get exited with status 100: E: Unable to locate package htpo"
    )


async def test_it_works_once_holds_the_machine_and_carries_on_after_a_reboot(machine):
    recipe = Recipe(script="echo x >>scripts", check=f"echo x >>checks; {UNTIL_GO}")
    await machine.set_up(recipe, lambda state: state.phase == "running the check")
    async with machine.rig.connect(machine.vm) as connection:  # the guard may come later
        data = guard_bundle().data
        await connection.run("gpud-guard install", input=data, encoding=None, check=True)
    holds = "run/gpud/holds.json"
    eventually(lambda: "set-up" in "".join(machine.lines(holds)))
    assert (await machine.poll(recipe, run_id="meanwhile")).state == "running"
    assert machine.lines("home/ubuntu/checks") == ["x"]

    machine.write("run/volatile")
    async with machine.rig.connect(machine.vm) as connection:
        await connection.run("sudo reboot")
    eventually(lambda: machine.boots == 2)
    assert not (machine.root / "run/volatile").exists()
    (machine.home / "go").touch()
    assert (await machine.set_up(recipe)).state == "done"
    assert [len(machine.lines(f"home/ubuntu/{name}")) for name in ("scripts", "checks")] == [1, 2]
    assert machine.rig.stop(machine.vm).cause == "api"


async def test_a_step_that_stalls_or_never_ends_is_stopped(machine):
    machine.stand_in("usr/bin/apt-get", 'echo $$ >"$HOME/pid"; exec sleep 300')
    limits = QUICK._replace(system_silence_s=1)
    state = await machine.set_up(Recipe(apt=("htop",)), limits=limits)
    assert state.phase.startswith(
        "apt failed: apt-get printed nothing for 1 second, and was stopped"
    )
    assert not any(is_running(int(pid)) for pid in machine.lines("home/ubuntu/pid"))

    recipe = Recipe(script="while :; do echo busy; sleep 0.1; done")
    state = await machine.set_up(recipe, limits=QUICK._replace(step_s=1))
    assert state.phase.startswith("script failed: it ran for 1 second, and was stopped")


async def test_a_set_up_that_was_killed_is_reported(machine):
    recipe = Recipe(script=f"echo $PPID >pid; {UNTIL_GO}")
    await machine.poll(recipe)
    pid = int(eventually(lambda: machine.lines("home/ubuntu/pid"))[0])
    assert psutil.Process(pid).environ()["GPUD_ROOT"] == str(machine.root)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_running(pid))
    assert (await machine.poll(recipe)).state == "running"  # a reboot looks the same at first
    os.utime(machine.root / "run/gpud-setup/heartbeat", (0, 0))
    state = await machine.poll(recipe)
    assert state.state == "failed" and "running the script: it was killed" in state.phase


async def test_the_log_comes_whole_and_clean_in_bounded_pages(machine):
    machine.write("home/ubuntu/.bashrc", "printf 'Welcome!'\n")
    script = r"sleep 300 & seq 200; printf '\033[1mbold\033[0m\a\r\377é' >/dev/stderr"
    assert (await machine.set_up(Recipe(script=script))).state == "done"
    assert machine.log[1:] == [*map(str, range(1, 201)), "bold", "\ufffdé"]

    machine.log = []
    flood = "python3 -c \"for n in range(3000): print(n, '\\U0001f600' * (n % 7) * 99)\"; echo end"
    assert (await machine.set_up(Recipe(script=flood))).state == "done"
    assert machine.log[-1] == "end" and len(machine.log) < 20 * PAGE_LINES
    assert any("some lines are left out" in line for line in machine.log)
