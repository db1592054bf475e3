"""A throwaway home, and the real `gpud` command run against it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil

from gpud.client import Client
from gpud.daemon_process import lock_holder
from gpud.demo.home import clean_up_home
from gpud.home import Home
from tests.support.waiting import eventually

SANDBOX = 'owner = "tester"\nnotify.desktop = false\n[clouds.sandbox]\n'


class Gpud:
    timeout_s = 100  # The limit applies to each command.

    def __init__(self, folder, settings, environment):
        self.home = Home(folder)
        self.home.create()
        self.configure(settings)
        self.environment = {**os.environ, **environment, "GPUD_HOME": str(self.home.folder)}
        self.client = Client(self.home)
        self.sandbox = self.home.cloud_folder("sandbox")

    def configure(self, settings):
        self.home.config.write_text(settings)

    def spawn(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "env": self.environment, **options}
        # A suite started in the background ignores SIGINT, and its children would inherit that.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "gpud", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def __call__(self, *arguments, status=0, **options):
        with self.spawn(*arguments, **options) as process:
            try:
                out, err = process.communicate(timeout=self.timeout_s)
            finally:
                process.kill()
        assert process.returncode == status, f"{arguments}: {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(arguments, status, out, err)

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def machine(self, name="lab"):
        return self.client.status(name)[0]

    def wait_for(self, state, name="lab", timeout_s=60):
        def reached():
            machine = self.machine(name)
            return machine["state"] == state and machine

        return eventually(reached, timeout_s, every_s=0.1)

    def kill_daemon(self):
        os.kill(self.client.daemon_status()["pid"], signal.SIGKILL)
        eventually(lambda: lock_holder(self.home) is None)


@contextmanager
def throwaway_gpud(folder, settings=SANDBOX, environment=None):
    gpud = Gpud(folder, settings, environment or {})
    try:
        yield gpud
    finally:
        clean_up_home(gpud.home)


def processes_naming(text):
    """Live processes that have `text` in their arguments or environment."""
    found = []
    for process in psutil.process_iter(["cmdline", "environ", "status"]):
        words = [*(process.info["cmdline"] or ()), *(process.info["environ"] or {}).values()]
        if process.info["status"] != psutil.STATUS_ZOMBIE and any(text in word for word in words):
            found.append(process.info["cmdline"])
    return found
