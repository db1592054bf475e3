"""A VM that is a folder and some processes, with recording stand-ins for its system programs."""

import json
import os
import pty
import queue
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import msgspec
import psutil

from gpud.clouds.boot import CloudEndpoints, boot_script, stop_record_from_console
from gpud.clouds.interface import LaunchSpec
from gpud.clouds.tags import Tags
from gpud.policy.model import Policy
from gpud.remote.bundle import guard_bundle
from gpud.remote.job_messages import JobReport
from gpud.remote.messages import (
    LONGEST_LINE_BYTES,
    Answer,
    History,
    PrepareStop,
    Progress,
    Report,
    SetPolicy,
)
from gpud.vm.common.host import Host, read_launch
from pricing.offers import Offer
from tests.support.waiting import eventually

TOKEN = "00000000-0000-4000-8000-000000000001"
HOST_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHostKeyOfTheTests"
NO_CLOUD = CloudEndpoints(name="")
SCRATCH = "/opt/dlami/nvme"
QUIET_GPU = "0, GPU-a, NVIDIA L4, 0, 0, 23034\n"
BUSY_GPU = "0, GPU-a, NVIDIA L4, 97, 9000, 23034\n"
DEFAULT = Policy(finished_s=600, attended_s=1800, holding_s=7200, unknown_s=21600)
OFF = Policy(finished_s=None, attended_s=None, holding_s=None, unknown_s=None)

# Unless `run/units-stay-off` exists, systemctl starts the unit. poweroff only records the call.
_STAND_INS = {
    "usr/bin/systemctl": """
echo "$*" >>"$root/run/systemctl.log"
[ "$1" = start ] && [ ! -e "$root/run/units-stay-off" ] || exit 0
eval "exec $(sed -n 's/^ExecStart=//p' "$root/etc/systemd/system/gpud.service")" \\
    </dev/null >>"$root/unit.log" 2>&1 &
""",
    "usr/sbin/poweroff": 'echo off >>"$root/run/poweroff.log"\n',
    "usr/bin/nvidia-smi": """
case $1 in
--query-gpu=*) exec cat "$root/gpus.csv" ;;
--query-compute-apps=*) exec cat "$root/clients.csv" ;;
--id=*) exec cat "$root/gpu-${1#--id=}.csv" ;;
esac
""",
}
_decoder = msgspec.json.Decoder(Report | Answer | Progress | History | JobReport)


def short(wait_s, **others):
    """The default policy, with a short wait when nothing is running."""
    return msgspec.structs.replace(DEFAULT, finished_s=wait_s, attended_s=wait_s, **others)


def launch_spec(policy=DEFAULT, token=TOKEN, gpu_count=1, public_key="ssh-ed25519 AAAA gpud"):
    offer = Offer("test", "r", "z", "type", "spot", 1, 0, "test", "L4", gpu_count, 24, 4, 16)
    tags = Tags(owner="ada", machine_id="m1", machine_name="lab", generation=1, token=token)
    return LaunchSpec(
        offer=offer, tags=tags, free_disk_gb=1, public_key=public_key, policy=policy, asked_at=0
    )


class Vm:
    def __init__(self, root, python=sys.executable):
        self.root = root
        self.host = Host(str(root), contained=True)
        self.environment = {
            "GPUD_ROOT": str(root),
            "HOME": str(root),
            "PATH": f"{root}/usr/local/bin:{root}/usr/bin:/usr/bin:/bin",
            "TERM": "xterm",
        }
        self._started = []
        self._terminals = []
        for place, script in _STAND_INS.items():
            self.stand_in(place, script)
        self.use_python(python)
        self.write("etc/ssh/ssh_host_ed25519_key.pub", f"{HOST_KEY} root@lab\n")
        self.write("dev/console", "")
        self.write("gpus.csv", QUIET_GPU)
        self.write("clients.csv", "")

    def use_python(self, python):
        (self.root / "usr/bin/python3").unlink(missing_ok=True)
        (self.root / "usr/bin/python3").symlink_to(os.path.realpath(python))

    def write(self, place, text, mode=0o644):
        path, draft = self.root / place, self.root / "draft"
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text)
        draft.chmod(mode)
        draft.replace(path)
        return path

    def stand_in(self, place, script):
        self.write(place, f"#!/bin/sh\nroot={shlex.quote(str(self.root))}\n{script}", 0o755)

    def boot(self, policy=DEFAULT, *, start=True, provider=NO_CLOUD, **spec):
        """Ends the previous boot, if any, and runs the boot script. Gives the launch settings."""
        self.halt()
        if not start:
            self.write("run/units-stay-off", "")
        script = boot_script(launch_spec(policy, **spec), [SCRATCH], provider)
        self.run(["sh", "-c", script], check=True)
        return read_launch(self.host)

    def halt(self):
        def all_ended():
            members = self.processes()
            for process in members:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            return not members

        eventually(all_ended)
        for process in self._started:
            process.kill()
            process.wait()
        for terminal in self._terminals:
            os.close(terminal)
        self._started, self._terminals = [], []
        shutil.rmtree(self.root / "run", ignore_errors=True)
        (self.root / "run").mkdir()

    def processes(self, naming=""):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_member = process.environ().get("GPUD_ROOT") == str(self.root)
                if is_member and naming in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def guard_process(self):
        """Not one of its children, which look the same until they run their own program."""
        guards = self.processes("gpud-guard.pyz")
        return next((each for each in guards if each.parent() not in guards), None)

    @property
    def is_off(self):
        return (self.root / "run/poweroff.log").exists()

    def run(self, command, **options):
        options = {"capture_output": True, "start_new_session": True, **options}
        return subprocess.run(command, env=self.environment, cwd=self.root, **options)

    def start(self, command, **options):
        """Runs a program as the VM's user."""
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
        process = subprocess.Popen(command, env=self.environment, cwd=self.root, **options)
        self._started.append(process)

        def has_loaded():
            with suppress(psutil.Error, OSError):
                return process.poll() is not None or psutil.Process(process.pid).environ()

        eventually(has_loaded, every_s=0.005)
        return process

    def start_script(self, name, source, **options):
        self.write(name, source)
        return self.start(["python3", "-I", "-S", name], **options)

    def log_in(self):
        """A shell on a terminal."""
        ours, theirs = pty.openpty()
        become_login = "import os; os.login_tty(0); os.execv('/bin/sh', ['-sh'])"
        command = [sys.executable, "-I", "-S", "-c", become_login]
        shell = self.start(command, stdin=theirs, start_new_session=False)
        self._terminals += [ours, theirs]
        terminal = Terminal(ours, os.ttyname(theirs), shell)
        eventually(terminal.screen)
        return terminal

    def install(self, data=None):
        return self.run(["gpud-guard", "install"], input=data or guard_bundle().data, check=True)

    def attach(self, version=None):
        command = ["gpud-guard", "attach", version or guard_bundle().version]
        return Daemon(self.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    def guarded(self, policy=DEFAULT, **spec):
        """Boots, installs the guard and attaches to it."""
        self.boot(policy, **spec)
        self.install()
        return self.attach()

    def stop_line(self):
        return stop_record_from_console((self.root / "dev/console").read_text(), TOKEN)

    def banner(self):
        return self.run([self.root / "etc/update-motd.d/99-gpud"], text=True).stdout

    def stop_record(self):
        return json.loads((self.root / f"var/lib/gpud/stop-{TOKEN}.json").read_text())


class Terminal:
    def __init__(self, descriptor, path, shell):
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._shown = b""
        self.path = path
        self.shell = shell

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def screen(self):
        with suppress(BlockingIOError):
            self._shown += os.read(self._descriptor, 65536)
        return self._shown.decode()

    def leave_untouched_for(self, seconds):
        stamp = os.stat(self.path).st_atime - seconds
        os.utime(self.path, (stamp, stamp))

    def hang_up(self):
        self.shell.send_signal(signal.SIGKILL)
        self.shell.wait()


class Daemon:
    """Speaks to a guard as the daemon does, and reads its lines with the daemon's own bounds."""

    def __init__(self, process):
        self.process = process
        self._lines = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def send(self, message):
        line = message if isinstance(message, bytes) else msgspec.json.encode(message)
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def next(self, kind, check=lambda message: True):
        seen = []

        def matching():
            while not self._lines.empty():
                line = self._lines.get()
                assert line, "the guard hung up"
                assert len(line) <= LONGEST_LINE_BYTES
                seen.append(_decoder.decode(line))
                if isinstance(seen[-1], kind) and check(seen[-1]):
                    return seen[-1]
            return None

        try:
            return eventually(matching, every_s=0.01)
        except AssertionError as error:
            raise AssertionError(f"{error}; the last lines were {seen[-3:]}") from None

    def report(self, check=lambda report: True):
        return self.next(Report, check)

    def set_policy(self, policy, **others):
        self.send(SetPolicy(policy, **others))
        return self.report(lambda report: report.policy_revision >= policy.revision)

    def prepare_stop(self, idle=True, reason="idle", force=False):
        self.send(PrepareStop(7, idle, reason, force))
        return self.next(Answer)

    def detach(self):
        self.process.stdin.close()
        return self.process.wait()
