import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from msgspec import structs

from gpud.clouds.errors import Invalid, Throttled
from gpud.clouds.sandbox import controls, power
from gpud.policy.model import Policy
from gpud.remote.bundle import guard_bundle
from tests.clouds.sandbox.rig import is_running
from tests.support.needs import program
from tests.support.waiting import eventually

DETACH = "import os, time; os.setsid(); time.sleep(300)"
JOBS = f"""
nohup sleep 300 >/dev/null 2>&1 & echo $!
python3 -c '{DETACH}' >/dev/null 2>&1 & echo $!
"""


async def start_jobs(rig, vm, script=JOBS):
    """The pids of the VM's process, of the jobs and of all else that runs in it."""
    jobs = [int(pid) for pid in (await rig.run(vm, script)).split()]
    assert jobs and all(map(is_running, jobs))
    process = psutil.Process(rig.view(vm).pid)
    return [process.pid, *jobs, *(child.pid for child in process.children(recursive=True))]


def ask_from_inside(rig, vm):
    subprocess.run([rig.root(vm) / "usr/sbin/poweroff"], check=True)


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (lambda rig, vm: rig.cloud.stop(vm), "api"),
        (ask_from_inside, "guest"),
        (lambda rig, vm: controls.preempt(rig.folder, "lab", notice_s=0), "preempted"),
        (lambda rig, vm: os.kill(rig.view(vm).pid, signal.SIGKILL), "other"),
    ],
    ids=["stop", "poweroff", "preemption", "killed"],
)
async def test_however_it_stops_its_programs_end_and_its_disk_comes_back(rig, end, cause):
    vm = rig.up()
    keys = rig.host_keys(vm)
    temporary = Path((await rig.run(vm, "echo work >notes; echo $TMPDIR")).strip())
    vm_pid, *programs = await start_jobs(rig, vm)
    end(rig, vm)
    stopped = rig.wait(vm, "stopped")
    assert (stopped.cause, stopped.address, stopped.can_start) == (cause, None, True)
    assert not any(map(is_running, programs))
    assert not temporary.exists()
    eventually(lambda: not is_running(vm_pid))
    again = rig.start(stopped)
    assert (again.cause, rig.host_keys(again)) == (None, keys)
    assert again.port != vm.port
    assert await rig.run(again, "cat notes") == "work\n"


async def test_a_stop_ends_tmux_and_what_ignores_signals_but_nothing_outside(rig):
    program("tmux")
    vm, neighbour = rig.up(), rig.up(name="other")
    similar = {"GPUD_ROOT": f"{rig.root(vm)}2"}
    with subprocess.Popen([program("sleep"), "300"], env=similar, cwd=rig.root(vm)) as outsider:
        try:
            spared = [outsider.pid, *await start_jobs(rig, neighbour)]
            doomed = await start_jobs(
                rig,
                vm,
                "trap '' TERM HUP; sleep 300 >/dev/null 2>&1 & echo $!\n"
                "tmux -f /dev/null new -d -P -F '#{pid} #{pane_pid}' 'sleep 300'",
            )
            rig.stop(vm)
            eventually(lambda: not any(map(is_running, doomed)))
            assert all(map(is_running, spared[:4]))
        finally:
            outsider.kill()


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux lets a process adopt orphans")
async def test_a_stop_ends_an_orphan_that_cleared_its_environment(rig):
    vm = rig.up()
    _, orphan, *_ = await start_jobs(rig, vm, "env -i setsid sleep 300 >/dev/null 2>&1 & echo $!")
    rig.stop(vm)
    assert not is_running(orphan)


async def test_a_program_gets_to_save_its_work(rig):
    vm = rig.up()
    await rig.run(
        vm,
        """python3 -c '
import os, signal, time
signal.signal(signal.SIGHUP, signal.SIG_IGN)
signal.signal(signal.SIGTERM, lambda *_: os.mkdir("saved") or os._exit(0))
os.close(1); os.close(2); time.sleep(300)' &""",
    )
    rig.stop(vm)
    assert (rig.root(vm) / "home/ubuntu/saved").is_dir()


async def test_deleting_the_folder_ends_the_vm_and_nothing_comes_back(rig):
    pids = await start_jobs(rig, rig.up())
    shutil.rmtree(rig.home)
    eventually(lambda: not any(map(is_running, pids)))
    assert not rig.home.exists()


def test_a_vm_whose_disk_was_deleted_stops_and_does_not_start_blank(rig):
    vm = rig.up()
    rig.host_keys(vm)  # the last thing that a boot writes
    shutil.rmtree(rig.root(vm))
    rig.wait(vm, "stopped")
    with pytest.raises(Invalid, match="has been deleted"):
        rig.cloud.start(vm)


def test_a_frozen_vm_is_stopping_until_it_is_forced_off(rig, monkeypatch):
    vm = rig.up()
    pid = rig.view(vm).pid
    os.kill(pid, signal.SIGSTOP)
    monkeypatch.setattr(power, "FORCED_AFTER_S", 1000)
    rig.cloud.stop(vm)
    rig.wait(vm, "stopping")
    with pytest.raises(Throttled):
        rig.cloud.start(vm)
    monkeypatch.setattr(power, "FORCED_AFTER_S", 0)
    assert rig.wait(vm, "stopped").cause == "api"
    assert not is_running(pid)


def test_a_stop_during_the_boot_holds(rig):
    assert rig.stop(rig.cloud.launch(rig.spec())).cause == "api"


async def test_a_stop_erases_scratch_and_a_boot_resets_gpu_use_and_run(rig):
    vm = rig.up(rig.offer("a10g.scratch"))
    assert '"scratch_paths": ["/scratch"]' in (rig.root(vm) / "run/gpud/launch.json").read_text()
    controls.set_gpu_use(rig.folder, "lab", 90)
    await rig.run(vm, 'cd "$GPUD_ROOT"; touch scratch/data run/left')
    rig.stop(vm)
    assert not (rig.root(vm) / "scratch/data").exists()
    rig.start(vm)
    assert list((rig.root(vm) / "scratch").iterdir()) == []
    assert not (rig.root(vm) / "run/left").exists()
    assert rig.view(vm).gpu_percent == 0


async def test_a_users_own_packages_are_not_imported_by_the_vm(rig, monkeypatch):
    (rig.base / "pricing").mkdir()
    (rig.base / "pricing/__init__.py").write_text("raise SystemExit")
    monkeypatch.chdir(rig.base)
    monkeypatch.setenv("PYTHONPATH", f".:{os.environ['PYTHONPATH']}:")
    assert await rig.run(rig.up(), "echo up") == "up\n"


async def test_the_real_guard_reads_the_gpus_and_powers_an_idle_vm_off(rig):
    brief = Policy(finished_s=1, attended_s=1, holding_s=1, unknown_s=None)
    vm = rig.wait(rig.cloud.launch(structs.replace(rig.spec(), policy=brief)), "running")
    controls.set_gpu_use(rig.folder, "lab", 73)
    bundle = guard_bundle()
    async with rig.connect(vm) as connection:
        await connection.run("gpud-guard install", input=bundle.data, encoding=None, check=True)
        guard = await connection.create_process(f"gpud-guard attach {bundle.version}")
        await guard.stdout.readuntil('"busy"')
    controls.set_gpu_use(rig.folder, "lab", 0)
    assert rig.wait(vm, "stopped").cause == "guest"


def test_a_preempted_vm_has_until_its_notice_is_handled(rig):
    vm, began = rig.up(), time.time()
    notice = rig.root(vm) / "run/preemption-notice"
    with ThreadPoolExecutor() as pool:
        preemption = pool.submit(controls.preempt, rig.folder, "lab", notice_s=100)
        try:
            eventually(notice.exists)
            assert int(notice.read_text()) >= began + 99
            assert rig.view(vm).state == "running"
        finally:
            notice.with_name("preemption-handled").touch()
        preemption.result(timeout=60)
    stopped = rig.wait(vm, "stopped")
    assert stopped.cause == "preempted"
    assert began <= stopped.stopped_at <= time.time()
    assert rig.start(vm).stopped_at is None
    assert not notice.exists()


async def test_the_real_guard_handles_a_notice(rig):
    vm, bundle = rig.up(), guard_bundle()
    async with rig.connect(vm) as connection:
        await connection.run("gpud-guard install", input=bundle.data, encoding=None, check=True)
    controls.preempt(rig.folder, "lab", notice_s=30)
    assert (rig.root(vm) / "run/preemption-handled").exists()
    assert rig.wait(vm, "stopped").cause == "preempted"
