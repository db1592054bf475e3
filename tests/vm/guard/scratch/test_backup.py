"""Scratch files go to the lasting disk and come back, whatever happens on the way."""

import mmap
import os
import shutil
import tempfile
import time

import pytest
from msgspec.structs import replace

from gpud.vm.common.host import read_launch
from gpud.vm.common.scratch_files import scratch_in_use
from gpud.vm.failsafe.service import begin_boot
from gpud.vm.guard.scratch import tree_copy
from gpud.vm.guard.scratch.backup import bytes_short, restore, save
from gpud.vm.guard.stop.shutdown import let_work_end
from tests.support.waiting import eventually
from tests.vm.guard.clocked import WORKING, Guard
from tests.vm.guard.contained import DEFAULT, SCRATCH, short

LARGE = "x" * 100_000
SAVES_ON_TERM = """
import pathlib, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(not pathlib.Path({!r}).write_text("step 9")))
open("ready", "w").close()
time.sleep(600)
"""


class PowerCut(BaseException):
    pass


def put(vm, name, text):
    return vm.write(f"{SCRATCH[1:]}/{name}", text)


def scratch(vm):
    return vm.root / SCRATCH[1:]


def contents(folder):
    return {str(x.relative_to(folder)): x.read_text() for x in folder.rglob("*") if x.is_file()}


def start_again(vm, erased=True, **spec):
    if erased:
        shutil.rmtree(scratch(vm), ignore_errors=True)
    scratch(vm).mkdir(parents=True, exist_ok=True)
    launch = vm.boot(start=False, **spec)
    begin_boot(vm.host, launch, 0)
    return launch


def run(step, vm, launch):
    step(vm.host, launch, lambda text: None)


def saved_texts(vm):
    return sorted(
        x.read_text() for x in vm.root.glob("var/lib/gpud/scratch*/*/%*/**/*") if x.is_file()
    )


def saved_and_put_back(vm, **files):
    launch = start_again(vm)
    for name, text in files.items():
        put(vm, name, text)
    run(save, vm, launch)
    launch = start_again(vm)
    run(restore, vm, launch)
    return launch


def cut_power_at_the_second_file(vm, launch, step, monkeypatch):
    copied = []

    def copy_bytes(source, draft, *more, real=tree_copy.copy_bytes):
        real(source, draft, *more)
        copied.append(source)
        if len(copied) == 2:
            os.truncate(draft, 1)
            patch.setattr(shutil, "rmtree", lambda *_, **__: None)
            raise PowerCut

    with monkeypatch.context() as patch, pytest.raises(PowerCut):
        patch.setattr(tree_copy, "BATCH_S", -1)
        patch.setattr(tree_copy, "copy_bytes", copy_bytes)
        run(step, vm, launch)


def test_owners_modes_links_holes_and_times_come_back_on_another_instance(vm):
    launch, top = start_again(vm), scratch(vm)
    model = put(vm, "run one/modèle\n.pt", "weights")
    os.link(model, top / "same")
    (top / "latest").symlink_to("run one")
    (top / "dangling").symlink_to("/nowhere")
    (top / "empty").mkdir(0o750)
    os.mkfifo(top / "pipe")
    with open(top / "sparse", "wb") as sparse:
        sparse.write(b"start")
        sparse.seek(1 << 24)
        sparse.write(b"middle")
        sparse.truncate(1 << 25)
    if os.geteuid() == 0:
        os.chown(model, 1234, 4321)
    model.chmod(0o4750)
    os.utime(model, ns=(1, 1_600_000_000_123_456_789))

    def details():
        fields = ("st_mode", "st_uid", "st_gid", "st_mtime_ns", "st_nlink")
        return {x: [getattr(x.lstat(), field) for field in fields] for x in top.rglob("[!.]*")}

    before, texts, blocks = details(), contents(top), (top / "sparse").stat().st_blocks
    run(save, vm, launch)
    run(restore, vm, start_again(vm, token="another"))
    assert details() == before and contents(top) == texts
    assert model.samefile(top / "same") and os.readlink(top / "dangling") == "/nowhere"
    assert (top / "sparse").stat().st_blocks <= 2 * blocks
    (saved,) = vm.root.glob("var/lib/gpud/scratch/*/*/sparse")
    assert saved.stat().st_blocks <= 2 * blocks


def test_a_file_whose_name_has_been_taken_comes_back_beside_it(vm):
    launch = start_again(vm)
    for name in ("log", "was-a-folder/file", "data/file"):
        put(vm, name, "saved")
    run(save, vm, launch)
    launch = start_again(vm)
    put(vm, "log", "newer")
    put(vm, "was-a-folder", "newer")
    (vm.root / "elsewhere").mkdir()
    (scratch(vm) / "data").symlink_to(vm.root / "elsewhere")
    run(restore, vm, launch)
    assert contents(scratch(vm)) == {
        "log": "newer",
        "log.gpud-saved": "saved",
        "was-a-folder": "newer",
        "was-a-folder.gpud-saved/file": "saved",
        "data.gpud-saved/file": "saved",
    }


@pytest.mark.parametrize("erased", [True, False], ids=["stop", "reboot"])
def test_a_second_save_in_one_boot_brings_the_copy_up_to_date(vm, erased):
    launch = start_again(vm)
    for name in ("kept", "changed", "gone/file"):
        put(vm, name, "first")
    run(save, vm, launch)
    put(vm, "changed", "second")
    shutil.rmtree(scratch(vm) / "gone")
    run(save, vm, launch)
    run(restore, vm, start_again(vm, erased))
    assert contents(scratch(vm)) == {"kept": "first", "changed": "second"}


@pytest.mark.parametrize("is_in_memory", [False, True], ids=["disk", "tmpfs"])
def test_a_mapped_file_that_is_flushed_on_term_comes_back_as_it_was_then(vm, request, is_in_memory):
    launch = start_again(vm)
    if is_in_memory:
        scratch(vm).rmdir()
        scratch(vm).symlink_to(folder := tempfile.mkdtemp(dir="/dev/shm"))
        request.addfinalizer(lambda: shutil.rmtree(folder))
    (scratch(vm) / "state").write_text("step 0")
    with open(scratch(vm) / "state", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:] = b"step 1"
        run(save, vm, launch)
        memory[:] = b"step 2"
        memory.flush()
    run(save, vm, launch)
    assert saved_texts(vm) == ["step 2"]


def test_a_file_of_the_same_size_and_time_does_not_pass_for_the_saved_one(vm):
    launch = start_again(vm)
    os.utime(put(vm, "log", "saved"), (1, 1))
    run(save, vm, launch)
    launch = start_again(vm)
    os.utime(put(vm, "log", "newer"), (1, 1))
    run(restore, vm, launch)
    assert contents(scratch(vm)) == {"log": "newer", "log.gpud-saved": "saved"}
    run(save, vm, launch)
    assert saved_texts(vm) == ["newer", "saved"]


def test_preemptions_leave_what_the_last_stop_saved(vm):
    saved_and_put_back(vm, model="weights")
    for _ in range(2):
        put(vm, "model", "not saved")
        run(restore, vm, start_again(vm))
        assert contents(scratch(vm)) == {"model": "weights"}
    assert saved_texts(vm) == ["weights"]


def test_a_preemption_during_the_next_save_leaves_a_version_of_each_file(vm, monkeypatch):
    launch = saved_and_put_back(vm, a="old", b="old", c="old", renamed="old")
    for name in "abc":
        put(vm, name, "newer")
    (scratch(vm) / "renamed").unlink()
    cut_power_at_the_second_file(vm, launch, save, monkeypatch)
    run(restore, vm, start_again(vm))
    assert sorted(contents(scratch(vm)).values()) == ["newer", "old", "old", "old"]


def test_a_reboot_puts_back_nothing_that_was_changed_or_deleted(vm):
    saved_and_put_back(vm, changed="old", deleted="old")
    put(vm, "changed", "newer")
    (scratch(vm) / "deleted").unlink()
    launch = start_again(vm, erased=False)
    run(restore, vm, launch)
    assert contents(scratch(vm)) == {"changed": "newer"}
    run(save, vm, launch)
    assert saved_texts(vm) == ["newer"]


def test_the_next_stop_reads_only_what_has_changed(vm, monkeypatch):
    launch = saved_and_put_back(vm, data="large", model="old")
    os.link(put(vm, "model", "newer"), scratch(vm) / "best")
    read, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *a: read.append(pread(*a)) or read[-1])
    run(save, vm, launch)
    assert read == [b"newer"]
    assert saved_texts(vm) == ["large", "newer", "newer"]


def test_old_versions_go_first_where_the_disk_cannot_hold_both(vm, monkeypatch):
    launch = saved_and_put_back(vm, kept="same", model=LARGE)
    put(vm, "model", LARGE.upper())
    vm.write("run/disk-free-bytes", "1000")
    assert bytes_short(vm.host, launch) == 0
    copy_bytes, found = tree_copy.copy_bytes, []
    monkeypatch.setattr(
        tree_copy, "copy_bytes", lambda *a: found.append(saved_texts(vm)) or copy_bytes(*a)
    )
    run(save, vm, launch)
    assert (found, saved_texts(vm)) == ([["same"]], [LARGE.upper(), "same"])


def test_each_file_is_on_the_disk_before_it_is_named_and_each_name_before_the_end(vm, monkeypatch):
    tree, flushes = vm.root / "copy", []
    tree.mkdir()
    put(vm, "model", "weights")
    named = (tree / "model").exists
    monkeypatch.setattr(tree_copy.subprocess, "call", lambda c: flushes.append((c[1], named())))
    host = vm.host._replace(contained=False)
    tree_copy.Copier(host, str(scratch(vm)), str(tree), int, replaces=True).copy()
    assert flushes == [("-f", False), ("-f", True)] and contents(tree) == {"model": "weights"}


@pytest.mark.parametrize("lacks", ["time", "room"])
def test_a_hurried_save_begins_nothing_that_it_cannot_finish(vm, lacks):
    launch = saved_and_put_back(vm, model="old")
    put(vm, "model", LARGE)
    if lacks == "room":
        vm.write("run/disk-free-bytes", "1000")
    with pytest.raises(OSError, match="time or room"):
        save(vm.host, launch, print, most_bytes=1000 if lacks == "time" else 10**9)
    assert saved_texts(vm) == ["old"]


def test_a_shutdown_that_gpud_did_not_begin_saves_them_too(vm):
    put(vm, "model", "weights")
    Guard(vm)
    let_work_end(vm.host, read_launch(vm.host), time.monotonic() + 60)
    assert saved_texts(vm) == ["weights"]
    put(vm, "model", "written before a reboot")
    run(restore, vm, start_again(vm, erased=False))
    assert contents(scratch(vm)) == {"model": "written before a reboot"}


def test_a_preemption_saves_the_checkpoint_that_its_signal_brings(vm):
    scratch(vm).mkdir(parents=True, exist_ok=True)
    daemon = vm.guarded()
    vm.start_script("train.py", SAVES_ON_TERM.format(str(scratch(vm) / "last.pt")))
    eventually((vm.root / "ready").exists)
    vm.write("run/preemption-notice", f"{time.time() + 120}\n")
    daemon.report(lambda report: report.is_preempted)
    eventually((vm.root / "run/preemption-handled").exists)
    assert saved_texts(vm) == ["step 9"]


def test_its_shutdown_saves_the_checkpoint_of_a_program_that_the_guard_missed(vm):
    scratch(vm).mkdir(parents=True, exist_ok=True)
    Guard(vm)
    vm.write("run/preemption-notice", f"{time.time() + 30}\n")
    vm.write("run/preemption-handled", "")
    vm.start_script("train.py", SAVES_ON_TERM.format(str(scratch(vm) / "last.pt")))
    eventually((vm.root / "ready").exists)
    let_work_end(vm.host, read_launch(vm.host), time.monotonic() + 60)
    assert saved_texts(vm) == ["step 9"]


def test_the_copy_of_files_that_have_become_disposable_goes_once_they_are_back(vm):
    saved_and_put_back(vm, model="weights")
    launch = start_again(vm)
    restore(vm.host, launch, print, keeps_copy=False)
    assert (contents(scratch(vm)), saved_texts(vm)) == ({"model": "weights"}, [])


def test_a_power_cut_while_saving_brings_back_only_whole_files(vm, monkeypatch):
    launch = start_again(vm)
    for name in "abc":
        put(vm, name, "whole")
    cut_power_at_the_second_file(vm, launch, save, monkeypatch)
    run(restore, vm, start_again(vm))
    assert list(contents(scratch(vm)).values()) == ["whole"]


@pytest.mark.parametrize("then", ["stop", "reboot", "saving stop", "saving stop that comes late"])
def test_a_power_cut_while_putting_back_loses_nothing(vm, monkeypatch, then):
    launch = start_again(vm)
    for name in "abc":
        put(vm, name, "whole")
    run(save, vm, launch)
    launch = start_again(vm)
    cut_power_at_the_second_file(vm, launch, restore, monkeypatch)
    if "saving" in then:
        run(save, vm, launch)
    if "late" in then:
        run(restore, vm, launch)
    run(restore, vm, start_again(vm, erased=then != "reboot"))
    assert contents(scratch(vm)) == dict.fromkeys("abc", "whole")


def test_an_instance_with_no_scratch_disk_gets_the_files_at_the_same_path(vm):
    launch = start_again(vm)
    put(vm, "model.pt", "weights")
    run(save, vm, launch)
    launch = start_again(vm)._replace(scratch_paths=[])
    scratch(vm).rmdir()
    run(restore, vm, launch)
    assert contents(scratch(vm)) == {"model.pt": "weights"}
    assert saved_texts(vm) == []


def test_a_bare_mount_point_is_as_writable_as_its_disk_was(vm):
    launch = start_again(vm)
    put(vm, "model.pt", "weights")
    scratch(vm).chmod(0o1777)
    run(save, vm, launch)
    launch = start_again(vm)._replace(scratch_paths=[])
    scratch(vm).chmod(0o755)
    run(restore, vm, launch)
    assert scratch(vm).stat().st_mode & 0o7777 == 0o1777


def test_only_what_is_not_yet_saved_needs_room(vm):
    launch = start_again(vm)
    put(vm, "model.pt", LARGE)
    vm.write("run/disk-free-bytes", "1000")
    assert bytes_short(vm.host, launch) >= len(LARGE) - 1000
    run(save, vm, launch)
    assert bytes_short(vm.host, launch) == 0


def test_what_the_cloud_puts_on_a_scratch_disk_is_not_the_users(vm):
    put(vm, "DATALOSS_WARNING_README.txt", "")
    put(vm, "lost+found/#12", "")
    assert scratch_in_use(vm.host, [SCRATCH]) is None
    put(vm, "mine/lost+found", "")
    assert scratch_in_use(vm.host, [SCRATCH]) == SCRATCH


def without_room(vm, policy):
    put(vm, "model.pt", LARGE)
    guard = Guard(vm, policy)
    vm.write("run/disk-free-bytes", "1000")
    return guard


@pytest.mark.slow
def test_files_that_do_not_fit_keep_it_up_with_an_hourly_alert_until_the_disk_grows(vm, told):
    guard = without_room(vm, short(100))
    report = guard.run(70)
    assert (report.stops_in_s, report.scratch_short_gb) == (None, 0.1)
    assert SCRATCH in report.alert and "0.1 GB more" in report.alert
    for alerts in (1, 1, 2):
        guard.run(10)
        assert told.count(report.alert) == alerts
        for _ in range(17):
            guard.now += 100
            guard.controller.observe(guard.controller.preemption.reading, guard.now, guard.now)
        guard.now += 100
    assert not vm.is_off
    (vm.root / "run/disk-free-bytes").unlink()
    report = guard.run(40)
    assert report.stops_in_s and (report.alert, report.scratch_short_gb) == (None, None)
    guard.run(110)
    assert vm.is_off


def test_not_even_a_budget_or_the_user_stops_over_them_without_force(vm):
    guard = without_room(vm, short(60))
    guard.set_policy(short(60, before_stop='touch "$GPUD_ROOT/hooked"'))
    guard.allow(0)
    assert guard.run(60, WORKING).alert and not vm.is_off
    answer = guard.prepare_stop("ada asked")
    assert not answer.go and SCRATCH in answer.reason
    assert not (vm.root / "hooked").exists()
    assert guard.prepare_stop("ada asked", force=True).go and (vm.root / "hooked").exists()


def test_disposable_files_are_neither_saved_nor_waited_for(vm):
    guard = without_room(vm, short(100))
    guard.run(70)
    guard.set_policy(replace(short(100), scratch="disposable"))
    guard.run(120)
    assert vm.is_off and not (vm.root / "var/lib/gpud/scratch").exists()
    assert f"{SCRATCH} is scratch. A stop or a preemption erases it." in vm.banner()


def test_a_save_that_fails_refuses_the_stop(vm):
    put(vm, "model.pt", "weights")
    guard = Guard(vm)
    vm.write("var/lib/gpud/scratch", "in the way")
    answer = guard.prepare_stop("ada asked")
    assert not answer.go and "could not be saved" in answer.reason


def test_it_is_busy_until_the_disk_is_mounted_and_then_says_where_the_files_are(vm):
    put(vm, "model.pt", "weights")
    assert Guard(vm).prepare_stop("ada asked").go
    shutil.rmtree(scratch(vm))
    guard = Guard(vm)
    report = guard.run(10)
    assert report.activity == "busy" and SCRATCH in report.reason and "Please wait" in vm.banner()
    assert "/var/lib/gpud/scratch" in guard.run(300).alert and not scratch(vm).exists()
    scratch(vm).mkdir()
    report = guard.run(20)
    assert contents(scratch(vm)) == {"model.pt": "weights"}
    assert report.alert is None and report.stops_in_s > DEFAULT.finished_s
