"""Warnings, holds, hooks and scratch files, with real processes and terminals."""

import fcntl
import os
import pwd
import shutil
import subprocess

import pytest

from gpud.remote.messages import (
    Answer,
    AskHistory,
    History,
    Hold,
    PrepareStop,
    Progress,
    SetAllowance,
)
from gpud.util.durations import parse_duration
from gpud.vm.guard.command import parse_hold
from gpud.vm.guard.config import Config
from gpud.vm.guard.tasks import ChildTask
from tests.support.waiting import eventually
from tests.vm.guard.clocked import Guard
from tests.vm.guard.contained import BUSY_GPU, DEFAULT, OFF, QUIET_GPU, SCRATCH, short

UNTIL_TOLD = "touch begun; until [ -e enough ]; do sleep 0.05; done"


def gpud(vm, *words):
    return vm.run(["gpud", *words], text=True)


def test_a_warning_a_hold_that_expires_and_a_stop_with_its_reason(vm, outside):
    vm.boot(OFF)
    terminal = vm.log_in()
    vm.install()
    daemon = vm.attach()
    policy = short(3, revision=2, ignore=("typing",), on_warning='echo "$GPUD_REASON" >warned')
    daemon.set_policy(policy, machine="<lab>", webhook=outside.webhook)
    daemon.report(lambda report: report.is_warning)
    eventually(lambda: "this machine stops in" in terminal.screen())
    eventually(lambda: (vm.root / "warned").exists() and outside.posts)
    warning = outside.posts[0]
    assert (warning["machine"], warning["kind"]) == ("<lab>", "warning")
    assert warning["content"].startswith("gpud: <lab>: this machine stops in")
    assert warning["text"].startswith("gpud: &lt;lab&gt;: this machine stops in")

    terminal.type('"$GPUD_ROOT/usr/local/bin/gpud" hold 2h\n')
    eventually(lambda: "It is held for 2 hours." in terminal.screen())
    assert daemon.report(lambda report: report.hold_s).stops_in_s is None
    assert gpud(vm, "status").stdout.startswith("Busy: it is held for another")

    daemon.send(Hold(3, 0.5))
    assert daemon.next(Answer).go
    daemon.set_policy(short(1, revision=3, ignore=("typing",)), webhook=outside.webhook)
    daemon.detach()
    eventually(lambda: vm.is_off)
    assert vm.stop_line().reason.text == "idle for 1 second: someone is logged in but quiet"
    assert outside.kinds_posted().count("stop") == 1


def test_a_hold_around_a_command(vm):
    vm.boot(OFF)
    assert "not been installed" in gpud(vm, "status").stderr
    vm.install()
    daemon = vm.attach()
    daemon.set_policy(short(4000, revision=2, unknown_s=10))
    result = gpud(vm, "hold", "--", "sh", "-c", "pwd; yes | head -1; exit 42")
    assert (result.returncode, result.stdout, result.stderr) == (42, f"{vm.root}\ny\n", "")
    assert gpud(vm, "hold", "--", "no-such-program").returncode == 127

    held = vm.start(["gpud", "hold", "--", "sleep", "600"])
    daemon.report(lambda report: report.reason == "it is held while sleep runs")
    assert gpud(vm, "hold", "off").returncode == 0
    vm.install()
    daemon = vm.attach()
    assert daemon.report().reason == "it is held while sleep runs"
    held.kill()
    daemon.report(lambda report: report.activity == "idle")


@pytest.mark.parametrize("words", [[], ["up"], ["hold"], ["hold", "--"], ["hold", "2"]], ids=str)
def test_a_command_that_makes_no_sense_says_how_to_write_it(vm, words):
    Guard(vm)
    result = gpud(vm, *words)
    assert result.returncode == 2 and ("usage" in result.stderr or "1h30m" in result.stderr)


@pytest.mark.parametrize("text", ["90s", " 2H ", "1h 30m", "1.5d"])
def test_durations_mean_the_same_as_on_the_laptop(text):
    assert parse_hold(text) == parse_duration(text)


def test_scratch_files_are_back_after_a_stop_and_the_banner_says_what_it_ended(vm):
    model = vm.write(f"{SCRATCH[1:]}/run/model.pt", "weights")
    daemon = vm.guarded(OFF)
    vm.start(["sleep", "600"])
    hook = f'echo last >"$GPUD_ROOT{SCRATCH}/from-hook"'
    daemon.set_policy(short(1, revision=2, holding_s=1, before_stop=hook))
    daemon.detach()
    eventually(lambda: vm.is_off)

    vm.halt()
    shutil.rmtree(vm.root / SCRATCH[1:])
    vm.boot(OFF)
    daemon = vm.attach()
    first = daemon.report()
    assert first.activity == "busy" and f"put back the files in {SCRATCH}" in first.reason
    (vm.root / SCRATCH[1:]).mkdir()
    daemon.report(lambda report: report.activity == "idle")
    assert model.read_text() == "weights"
    assert (vm.root / SCRATCH[1:] / "from-hook").read_text() == "last\n"
    assert f"{SCRATCH} is scratch. A stop saves its files, but a preemption" in vm.banner()
    assert "It ended sleep." in vm.banner()
    daemon.send(AskHistory(4, after=0))
    assert daemon.next(History).minutes[0].wait == "holding"


def during_the_hook_of_an_idle_stop(vm, hook=UNTIL_TOLD):
    daemon = vm.guarded(OFF)
    daemon.set_policy(short(1, revision=2, before_stop=hook))
    daemon.report(lambda report: report.stops_in_s == 0)
    daemon.send(PrepareStop(7, True, "idle"))
    assert "before_stop" in daemon.next(Progress).text
    eventually((vm.root / "begun").exists)
    return daemon


def test_a_hooks_own_work_does_not_call_the_stop_off(vm):
    daemon = during_the_hook_of_an_idle_stop(vm, "touch begun; until [ -e enough ]; do :; done")
    vm.write("gpus.csv", BUSY_GPU)
    assert daemon.report(lambda report: report.gpus[0].util_percent).stops_in_s == 0
    vm.write("gpus.csv", QUIET_GPU)
    daemon.report(lambda report: not report.gpus[0].util_percent)
    vm.write("enough", "")
    assert daemon.next(Answer).go


def test_work_that_begins_during_the_hook_calls_the_stop_off(vm):
    daemon = during_the_hook_of_an_idle_stop(vm)
    vm.start(["sleep", "600"])
    vm.write("enough", "")
    answer = daemon.next(Answer)
    assert not answer.go and "sleep" in answer.reason and vm.stop_line() is None


def test_a_hold_calls_it_off_at_once_and_ends_the_hook(vm):
    daemon = during_the_hook_of_an_idle_stop(vm)
    gpud(vm, "hold", "1h")
    assert not daemon.next(Answer).go
    eventually(lambda: not vm.processes("until"))


def test_work_that_begins_while_scratch_files_are_saved_calls_it_off(vm):
    vm.write(f"{SCRATCH[1:]}/model.pt", "weights")
    daemon = vm.guarded(OFF)
    with open(vm.root / "run/gpud/scratch.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # which makes the save take as long as the test likes
        daemon.set_policy(short(1, revision=2))
        daemon.report(lambda report: report.stops_in_s == 0)
        daemon.send(PrepareStop(7, True, "idle"))
        eventually(lambda: vm.processes("errand save"))
        vm.write("gpus.csv", BUSY_GPU)
        assert daemon.next(Answer) == Answer(7, False, "GPU 0 is in use")
        eventually(lambda: not vm.processes("errand save"))


def test_neither_a_hook_nor_a_webhook_that_hangs_holds_up_a_budgets_stop(vm, outside):
    outside.webhook_may_answer.clear()
    vm.write("gpus.csv", BUSY_GPU)
    daemon = vm.guarded()
    policy = short(1, before_stop="sleep 600", hook_timeout_s=0.2)
    daemon.set_policy(policy, webhook=outside.webhook)
    daemon.send(SetAllowance(0, "the budget is spent"))
    assert daemon.report(lambda report: report.stops_in_s == 0).stop_kind == "budget"
    daemon.send(PrepareStop(7, True, "budget"))
    eventually(lambda: sorted(outside.kinds_posted()) == ["alert", "stop", "warning"])
    outside.webhook_may_answer.set()
    assert daemon.next(Answer) == Answer(7, True, "the budget is spent", may_write=True)
    assert any("ended after 0.2 seconds" in post["text"] for post in outside.posts)
    assert not vm.processes("sleep 600")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_on_a_real_vm_a_hook_runs_as_the_login_user_or_not_at_all(vm):
    guard = Guard(vm, DEFAULT)
    users = [x for x in pwd.getpwall() if x.pw_uid and x.pw_shell.endswith(("/sh", "/bash"))]
    for user, error in [("", 'no user ""'), *((x.pw_name, f": {x.pw_uid}") for x in users[:1])]:
        terms = {"command": "id -u; exit 1", "user": user, "timeout_s": 30, "variables": {}}
        hook = ChildTask(Config(vm.host._replace(contained=False), guard.launch), "hook", **terms)
        hook.wait()
        assert hook.error.endswith(error)


def test_another_user_can_hold_but_give_no_orders(vm):
    daemon = vm.guarded()
    daemon.report()
    lines = '{"type": "allowance", "run_s": 0}\\n{"type": "hold", "id": 1, "seconds": 60}\\n'
    script = (
        "import os, socket, time; os.chdir('run/gpud'); s = socket.socket(socket.AF_UNIX); "
        f"s.connect('users.sock'); s.sendall(b'{lines}'); time.sleep(600)"
    )
    vm.start(["python3", "-c", script], stdout=subprocess.DEVNULL)
    assert daemon.report(lambda report: report.hold_s).stops_in_s is None
