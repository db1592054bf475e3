"""A contained VM with a sensor on it, and the things that people do there."""

import contextlib
import json
import os
import socket
import sys
import threading
import time
from contextlib import ExitStack, suppress
from subprocess import DEVNULL, PIPE

import psutil

from gpud.vm.guard.activity.sensor import Sensor
from tests.support.needs import program
from tests.support.waiting import eventually

EDITOR = ".vscode-server/cli/servers/Stable-0123/server/out/server-main.js"
# Answers each message, and closes the connection after one that ends in "bye".
SERVER = """
import socket, sys, threading
def serve(peer):
    with peer:
        while (message := peer.recv(65536)) and peer.send(b"ok") and not message.endswith(b"bye"):
            pass
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
"""
# Its loop shows a burst once, as the driver does, and the single query never shows it.
_NVIDIA_SMI = """
cd "$root"
case $* in
*-lms*)
    echo $$ >loop.pid
    while [ -e gpus.csv ] && echo "0, 0, 9000"; do
        [ -e burst ] && cat burst && rm burst
        sleep 0.2
    done ;;
--query-gpu=driver_version*) echo 580.65.06 ;;
--query-gpu=*) exec cat gpus.csv ;;
--query-compute-apps=*) exec cat clients.csv ;;
esac
"""


class Stage(ExitStack):
    def __init__(self, vm, gpu_count=1):
        super().__init__()
        self.vm = vm
        self.job = self.kernel = None
        self.logins = []
        self._gpu_count = gpu_count
        vm.stand_in("usr/bin/nvidia-smi", _NVIDIA_SMI)
        self.callback((vm.root / "gpus.csv").unlink)
        self.gpu()
        self.sensor = Sensor(vm.host, vm.boot(start=False, gpu_count=gpu_count))

    def sample(self):
        return self.sensor.read().sample

    def sees(self, work):
        return eventually(lambda: self.sample().work == work, every_s=0.2)

    def settle(self, check=lambda sample: True):
        """A quiet sample, with the terminals as they are a minute after the last key."""

        def quiet():
            self.leave_terminals()
            self.sample()
            sample = self.sample()
            return not sample.work and not sample.visited and check(sample) and sample

        return eventually(quiet, every_s=0.2)

    def wait_for_lines(self, name):
        """Samples until a log has grown a few times, so that its lines have come before."""
        path, sizes = self.vm.root / name, set()

        def has_grown():
            self.sample()
            sizes.add(path.exists() and path.stat().st_size)
            return len(sizes) > 5

        eventually(has_grown, every_s=0.2)

    def leave_terminals(self):
        for process in self.sensor.read().processes:
            if process.terminal:
                with suppress(OSError):
                    os.utime(process.terminal, (time.time() - 60,) * 2)

    def gpu(self, use=0, holder=None):
        """Sets what the last GPU reads."""
        rows = [f"{n}, GPU-{n}, NVIDIA L4, 0, 0, 23034, 16.5\n" for n in range(self._gpu_count - 1)]
        last = len(rows)
        rows.append(f"{last}, GPU-{last}, NVIDIA L4, {use}, {9000 if holder else 0}, 23034, 30.5\n")
        self.vm.write("clients.csv", f"GPU-{last}, {holder}, python3, 8990\n" if holder else "")
        self.vm.write("gpus.csv", "".join(rows))

    def burst(self):
        self.vm.write("burst", "0, 64, 9000\n")

    def log_in(self):
        self.logins.append(self.vm.log_in())
        return self.logins[-1]

    def tmux(self, *arguments):
        command = [program("tmux"), "-S", "tmux.sock", "-f", os.devnull, *arguments]
        return self.vm.run(command, check=True, text=True).stdout

    def start_job(self, name, source="import time; time.sleep(600)"):
        """In a detached tmux, whose shell stays when the job ends."""
        self.vm.write(name, source)
        self.tmux("new-session", "-d", "/bin/sh", "-i")
        self.tmux("send-keys", f"python3 -I -S {name}", "Enter")
        self.job = eventually(lambda: self.vm.processes(f"python3 -I -S {name}"))[0]
        return self.job.pid

    def end_job(self):
        for process in [*self.job.children(), self.job]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.gpu()

    def start_server(self, name):
        """Gives its address."""
        server = self.vm.start_script(name, SERVER, stdout=PIPE)
        return "127.0.0.1", int(server.stdout.readline())

    def connect(self, address):
        return self.enter_context(socket.create_connection(address))

    def keep_doing(self, action, every_s=0.1):
        """Gives the function that ends it."""

        def repeat():
            with suppress(OSError):
                while not done.wait(every_s):
                    action()

        def end():
            done.set()
            thread.join()

        done, thread = threading.Event(), threading.Thread(target=repeat)
        thread.start()
        self.callback(end)
        return end

    def start_kernel(self):
        """With no server, as an editor starts one."""
        connection_file = self.vm.root / "kernel.json"
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", connection_file]
        self.job = self.vm.start(command, stdout=DEVNULL, stderr=DEVNULL)
        self.join_kernel(connection_file)

    def join_kernel(self, connection_file):
        from jupyter_client import BlockingKernelClient

        self.kernel = BlockingKernelClient()
        self.kernel.load_connection_info(eventually(lambda: read_whole_json(connection_file)))
        self.kernel.start_channels(hb=False)
        self.callback(self.kernel.stop_channels)
        self.kernel.kernel_info(reply=True, timeout=60)


def read_whole_json(path):
    with suppress(OSError, ValueError):
        return json.loads(path.read_text())
    return None


def say(connection, size, ending=b""):
    connection.sendall(b"x" * size + ending)
    assert connection.recv(64)
