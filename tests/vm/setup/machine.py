"""A sandbox VM that is set up as the daemon does it."""

import asyncio
import time

import asyncssh

from gpud.remote.setup_command import read_state, setup_command
from gpud.vm.setup.request import Limits

QUICK = Limits(gpu_s=0, retry_s=0.05)


class Machine:
    def __init__(self, rig, instance_type="l4.small", image_id=None):
        self.rig = rig
        self.vm = rig.up(rig.offer(instance_type), image_id=image_id)
        self.root = rig.root(self.vm)
        self.home = self.root / "home/ubuntu"
        self.log = []
        self.offset = 0

    async def run(self, command):
        return await self.rig.run(self.vm, command)

    async def poll(self, recipe, driver=False, run_id="first", limits=QUICK):
        """Over a new connection each time, so the work has to outlive them."""
        output = await self.run(setup_command(recipe, driver, run_id, self.offset, limits))
        assert output.endswith("\n") and output.count("\n") < 100 and len(output.encode()) < 30_000
        state = read_state(output)
        self.log += state.log
        self.offset = state.offset
        return state

    async def set_up(self, recipe, until=lambda state: state.state != "running", **options):
        deadline, state = time.monotonic() + 90, None
        while time.monotonic() < deadline:
            try:
                state = await self.poll(recipe, **options)
            except (asyncssh.Error, OSError, ValueError) as error:  # it may be rebooting
                state = error
            else:
                if until(state):
                    return state
            await asyncio.sleep(0.2)
        raise AssertionError(f"still {state!r} after {self.log[-5:]}")

    def write(self, path, text="", mode=0o644):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)
        (self.root / path).chmod(mode)

    def stand_in(self, path, body):
        self.write(path, f"#!/bin/sh\n{body}\n", 0o755)

    def lines(self, path):
        return (self.root / path).read_text().splitlines() if (self.root / path).exists() else []

    @property
    def boots(self):
        return sum(line.startswith("start") for line in self.lines("var/log/systemctl.log"))

    @property
    def installed(self):
        return self.lines("var/lib/dpkg/installed")
