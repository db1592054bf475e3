"""A guard in this process whose jobs really run, on a contained VM."""

import msgspec

from gpud.remote.job_messages import AskJob, JobOrder, JobReport
from tests.support.waiting import eventually
from tests.vm.guard.clocked import Guard
from tests.vm.guard.contained import DEFAULT

# This computer's /etc/profile would put its own programs on PATH.
PROFILE = 'PATH="$HOME/bin:$GPUD_ROOT/usr/local/bin:$GPUD_ROOT/usr/bin:$HOME/tools"\n'
WAITS = "echo ready; exec sleep 600"
CHECKPOINTS = """
import os, signal, sys, time
def save(number, _):
    print("saving on", signal.Signals(number).name)
    time.sleep(0.2)
    print("saved")
    sys.exit(0)
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, save)
print("ready")
time.sleep(600)
"""


class Machine:
    def __init__(self, vm):
        self.vm = vm
        self.boot()

    def boot(self, policy=DEFAULT, **spec):
        self.guard = Guard(self.vm, policy, **spec)
        self.guard.run(10)

    def write(self, name, text, key="k", mode=0o644):
        return self.vm.write(f"gpud-jobs/{key}/work/{name}", text, mode)

    def folder(self, key="k"):
        return self.vm.root / "gpud-jobs" / key

    def ask(self, action="watch", key="k", offset=0, order=None):
        message = msgspec.json.decode(msgspec.json.encode(AskJob(1, key, action, offset, order)))
        reply = self.guard.controller.ask_job(message, self.guard.now)
        return msgspec.json.decode(msgspec.json.encode(reply), type=JobReport)

    def start(self, *command, key="k", attempt=1, **others):
        order = JobOrder(number=7, attempt=attempt, command=command, **others)
        return self.ask("run", key, order=order)

    def until(self, check, key="k"):
        return eventually(lambda: check(job := self.ask(key=key)) and job, 60, every_s=0.02)

    def ready(self, times=1, key="k"):
        return self.until(lambda job: job.log.count(b"ready\n") == times, key)

    def ended(self, key="k"):
        return self.until(lambda job: job.state not in ("preparing", "running"), key)

    def run(self, *command, key="k", **others):
        self.start(*command, key=key, **others)
        return self.ended(key)

    def give_notice(self):
        self.guard.controller.preemption.is_noticed = True
        self.guard.controller._jobs.give_notice()

    def files_holding(self, text):
        files = (path for path in self.vm.root.rglob("*") if path.is_file())
        return [x for x in files if not x.is_symlink() and text.encode() in x.read_bytes()]
