"""What differs by cloud: how a VM ends its own billing, and how it hears of a preemption."""

import time

import pytest
from msgspec.structs import replace

from gpud.clouds import boot
from gpud.clouds.boot import CloudEndpoints, stop_record_from_console
from gpud.vm.common.host import STOP_ATTRIBUTE, read_launch
from gpud.vm.common.metadata import metadata_url
from gpud.vm.guard.providers.notices import Notices
from gpud.vm.guard.stop.shutdown import let_work_end
from tests.support.waiting import eventually
from tests.vm.guard.clocked import Guard
from tests.vm.guard.contained import BUSY_GPU, DEFAULT, QUIET_GPU, TOKEN, short
from tests.vm.guard.outside import DEALLOCATE

TRAINING = """
import os, signal, time
def checkpoint(*_):
    with open("signalled", "a") as file:
        file.write("trainer " if is_trainer else "worker ")
    os._exit(0)
signal.signal(signal.SIGUSR1, checkpoint)
is_trainer = os.fork()
open(f"ready-{bool(is_trainer)}", "w").close()
time.sleep(600)
"""


def test_a_contained_vm_never_asks_the_larger_machines_metadata_service(vm):
    launch = vm.boot(start=False, provider=CloudEndpoints(name="aws"))
    assert metadata_url(vm.host, launch) == ""
    assert metadata_url(vm.host._replace(contained=False), launch) == ""
    assert metadata_url(vm.host._replace(root=""), launch) == "http://169.254.169.254"


def test_azure_deallocates_with_no_daemon(vm, outside):
    vm.write("gpus.csv", BUSY_GPU)
    outside.grant["actions"] = [DEALLOCATE]
    daemon = vm.guarded(short(1), provider=outside.provider("azure"))
    daemon.report(lambda report: report.can_stop)
    daemon.detach()
    vm.write("gpus.csv", QUIET_GPU)
    assert eventually(lambda: outside.deallocations) == [202]
    assert "work has ended" in vm.stop_line().reason.text and not vm.is_off


def test_so_does_the_fail_safe_once_its_role_works(vm, outside, monkeypatch):
    monkeypatch.setattr(boot, "FAILSAFE_WAIT_S", 1)
    vm.boot(provider=outside.provider("azure"))
    eventually(lambda: 403 in outside.deallocations)
    outside.grant["actions"] = [DEALLOCATE]
    eventually(lambda: 202 in outside.deallocations)
    assert "fail-safe" in vm.stop_line().reason.text and not vm.is_off


@pytest.mark.parametrize(
    ("actions", "not_actions", "can_stop"),
    [
        (["*/read"], [], False),
        (["microsoft.compute/virtualmachines/*"], [], True),
        (["*"], ["Microsoft.Compute/*/action"], False),
    ],
)
def test_azure_can_stop_only_with_the_permission(vm, outside, actions, not_actions, can_stop):
    outside.grant = {"actions": actions, "notActions": not_actions}
    assert Guard(vm, provider=outside.provider("azure")).run(10).can_stop is can_stop


def test_a_refused_deallocation_is_reported_and_tried_again(vm, outside, told):
    guard = Guard(vm, short(20), provider=outside.provider("azure"))
    report = guard.run(40)
    assert (report.can_stop, report.stops_in_s) == (False, 0) and "403" in report.alert
    assert vm.stop_line() is None
    outside.grant["actions"] = [DEALLOCATE]
    assert guard.run(20).can_stop and outside.deallocations == [403, 202]
    assert sum("stopping now" in text for text in told) == 1


def test_with_no_identity_azure_says_so_and_leaves_the_stop_to_the_daemon(vm, outside):
    report = Guard(vm, short(20), provider=outside.provider("azure", client_id="")).run(200)
    assert (report.can_stop, report.stops_in_s) == (
        False,
        0,
    ) and "no Azure identity" in report.alert
    assert not vm.is_off and vm.stop_line() is None


def test_gcp_leaves_its_farewell_in_a_guest_attribute(vm, outside):
    reason = Guard(vm, short(20), provider=outside.provider("gcp")).assert_stops_after(20)
    assert stop_record_from_console(outside.attributes[STOP_ATTRIBUTE], TOKEN).reason.text == reason


def test_aws_gets_a_new_token_when_its_own_has_expired(vm, outside):
    notices = Notices(vm.host, vm.boot(start=False, provider=outside.provider("aws")))
    assert notices.ends_at() is None
    outside.aws_token, outside.ends_at = "second", 1_900_000_000
    assert (notices.ends_at() or notices.ends_at()) == 1_900_000_000


def test_only_azures_preemption_of_this_vm_is_a_notice(vm, outside):
    notices = Notices(vm.host, vm.boot(start=False, provider=outside.provider("azure")))
    ours, outside.ends_at = outside.azure_event, 1_900_000_000
    assert notices.ends_at() == 1_900_000_000
    for other in ({"EventType": "Freeze"}, {"Resources": ["lab-2"]}):
        outside.azure_event = ours | other
        assert notices.ends_at() is None
    outside.azure_event = ours | {"NotBefore": ""}
    assert notices.ends_at()


@pytest.mark.parametrize("cloud", ["aws", "azure", "gcp", "sandbox"])
def test_a_notice_has_work_checkpoint_runs_the_hook_and_is_recorded(vm, outside, cloud):
    vm.write("gpus.csv", BUSY_GPU)
    daemon = vm.guarded(provider=outside.provider(cloud))
    terminal = vm.log_in()
    hook = 'echo "$GPUD_STOP_KIND" >hooked'
    policy = replace(DEFAULT, preempt_signal="USR1", before_stop=hook)
    daemon.set_policy(policy, webhook=outside.webhook)
    vm.start_script("train.py", TRAINING)
    bystander = vm.start(["sleep", "600"])
    eventually(lambda: len(list(vm.root.glob("ready-*"))) == 2)

    outside.ends_at = time.time() + 120
    if cloud == "sandbox":
        vm.write("run/preemption-notice", f"{outside.ends_at}\n")
    report = daemon.report(lambda report: report.is_preempted)
    assert (report.activity, report.stops_in_s) == ("busy", None)
    if cloud == "gcp":  # what systemd runs as the shutdown that comes with the notice begins
        let_work_end(vm.host, read_launch(vm.host), time.monotonic() + 60)
    else:
        eventually((vm.root / "run/preemption-handled").exists)
    assert (vm.root / "signalled").read_text() == "trainer "
    assert (vm.root / "hooked").read_text() == "preempted\n"
    assert bystander.poll() is None and terminal.shell.poll() is None
    assert outside.kinds_posted() == ["preempted"]
    assert vm.stop_line().reason.text == vm.stop_record()["reason"] == "the cloud preempted it"
    eventually(lambda: "the cloud is preempting this machine" in terminal.screen())
