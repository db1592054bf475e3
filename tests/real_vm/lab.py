"""A machine named lab on a real guest, as its user and its cloud each see it."""

import shlex
from contextlib import contextmanager
from functools import partial

from tests.real_vm.platforms import GUESTS
from tests.support.clouds import gpud_on
from tests.support.waiting import eventually

NOTICE_S = 30
PATIENCE_S = 400  # Under software emulation a boot takes most of a minute, and longer under load.

# The checkpoint says how often TERM came, and whether the worker lived to serve it.
TRAINER = """\
import multiprocessing, signal, sys, time
from pathlib import Path

worker = multiprocessing.Process(target=time.sleep, args=[3600], daemon=True)
worker.start()
terms = []
signal.signal(signal.SIGTERM, lambda *_: terms.append(1))
Path(f"{sys.argv[1]}.ready").touch()
while not terms:
    time.sleep(0.2)
time.sleep(8)
print("saving", flush=True)
checkpoint = Path(*sys.argv[2:] or [f"{sys.argv[1]}.checkpoint"])
checkpoint.write_text(f"terms={len(terms)} worker={worker.is_alive()}")
"""
SCRIPT = """\
trap 'mv "draft-$1" "$1.checkpoint"' EXIT
python3 train.py "$1" "draft-$1" | tee "$1.log" | gzip >"$1.log.gz"
rm "draft-$1"
"""
WHOLE_CHECKPOINT = "terms=1 worker=True"


class Lab:
    def __init__(self, cloud):
        self.cloud, self.emulator, self.gpud = cloud, cloud.emulator, cloud.gpud
        self.gpud.timeout_s = PATIENCE_S

    @property
    def instance(self):
        (only,) = [each for each in self.emulator.instances() if each.state == "running"]
        return only

    @property
    def guest(self):
        return self.instance.guest

    def up(self, *options, name="lab"):
        self.gpud("up", name, *options, "--yes")
        self.until(lambda: self.gpud.machine(name)["guarded"])

    def ssh(self, script, name="lab"):
        return self.gpud("ssh", name, "--", script).stdout

    def write(self, path, text):
        self.ssh(f"printf %s {shlex.quote(text)} >{path}")

    def has(self, path):
        """Looks in the login's home, with no login."""
        return self.guest.run(f"cd /home/ubuntu && test -e {path}").returncode == 0

    def train_in_tmux(self, label):
        """One trainer is typed at a prompt, and the other is a step of its window's script."""
        self.write("train.py", TRAINER)
        self.write("run.sh", SCRIPT)
        self.ssh(
            f"tmux new -d bash run.sh {label}-script && tmux new -d -s typed && "
            f"tmux send-keys -t typed 'python3 train.py {label}-typed' Enter"
        )
        self.until(lambda: self.has(f"{label}-script.ready -a -e {label}-typed.ready"))

    def checkpoints(self, label):
        return self.ssh(f"for x in {label}-*.checkpoint; do cat $x; echo; done").splitlines()

    def preempt(self):
        """With the least notice that any cloud gives. GCP's comes together with its shutdown."""
        if self.cloud.name == "aws":
            self.emulator.delays.notice = NOTICE_S
        notice = {"notice_s": NOTICE_S} if self.cloud.name == "azure" else {}
        self.emulator.interrupt(self.instance.id, **notice)

    def events(self):
        return [each["message"] for each in self.gpud.client.events()]

    def wait_until_stopped(self, name="lab"):
        return self.gpud.wait_for("stopped", name, PATIENCE_S)

    def until(self, check):
        return eventually(check, PATIENCE_S, every_s=1)


@contextmanager
def lab_on(cloud_name, folder, settings=""):
    logs = folder / "boots"
    logs.mkdir()
    print(f"Each boot's console and journal are in {logs}")
    kind = partial(GUESTS[cloud_name], logs)
    with gpud_on(folder, cloud_name, settings=settings, guest_kind=kind) as (cloud,):
        yield Lab(cloud)
