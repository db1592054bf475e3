"""Whether anyone but gpud's own jobs and syncs is using the machine."""

from gpud.remote.job_messages import AskJob, JobOrder, JobReport
from gpud.remote.messages import Hold
from gpud.sync.channels import _LOADER
from gpud.vm.processes.process import JOB_MARK
from tests.support.waiting import eventually
from tests.vm.guard.activity.test_classify import SESSION, FakeVm
from tests.vm.guard.contained import short
from tests.vm.jobs.machine import PROFILE, WAITS

CONTAINER = "/system.slice/docker-c0ffee.scope"


def test_on_a_real_vm_a_job_its_container_and_a_sync_are_no_use(tmp_path):
    vm = FakeVm(tmp_path)
    scope = "/system.slice/gpud-job-9.scope"
    runner = vm.add("/usr/bin/python3 -I -S /var/lib/gpud/gpud-guard.pyz job run k", scope)
    vm.add("python train.py", scope, runner, uid=1000)
    inside = vm.add("python eval.py", CONTAINER, uid=1000)
    vm.write(f"proc/{inside}/environ", f"{JOB_MARK}=boot-k\0")
    agent = vm.add(["python3", "-ISXutf8", "-c", _LOADER, "9"], SESSION, vm.connect(), uid=1000)
    vm.add("cat", SESSION, agent, uid=1000)
    snapshot = vm.classifier.take()
    assert {"python train.py", "python eval.py", "cat"} < {each.label for each in snapshot.programs}
    assert not snapshot.is_in_use
    vm.add("sh", CONTAINER)
    assert vm.classifier.take().is_in_use


def test_a_job_outlives_its_guard_and_is_no_use_as_a_hold_or_a_program_is(vm):
    def ask(action):
        daemon.send(AskJob(1, "k", action, 0, JobOrder(number=7, attempt=1, command=(WAITS,))))
        return daemon.next(JobReport)

    vm.write(".profile", PROFILE + "PATH=$PATH:/bin\n")
    daemon = vm.guarded(short(15))
    daemon.report()
    eventually(lambda: ask("run").log == b"ready\n")
    vm.install()
    daemon = vm.attach()
    report = daemon.report()
    assert (report.reason, report.is_in_use, report.jobs) == ("job 7 is running", False, ("k",))

    for seconds in (60, 0):
        daemon.send(Hold(2, seconds))
        daemon.report(lambda report, held=bool(seconds): report.is_in_use == held)
    program = vm.start(["sleep", "500"])
    daemon.report(lambda report: report.is_in_use)
    program.kill()
    daemon.report(lambda report: not report.is_in_use)
    ask("cancel")
    assert not daemon.report(lambda report: report.reason != "job 7 is running").is_in_use
    assert ask("watch").state == "cancelled"
