"""The guard on a sandbox VM, reached over SSH."""

import asyncio
import os
import sys

import pytest

from gpud.clouds.sandbox import controls
from gpud.remote.bundle import guard_bundle
from gpud.remote.connection import Target
from gpud.remote.job_messages import JobOrder
from gpud.remote.link import GuardLink
from tests.clouds.sandbox.rig import Rig
from tests.support.waiting import eventually

CHECKPOINTS = """
import os, pathlib, signal, sys, time
saved = pathlib.Path(os.environ["GPUD_CHECKPOINT_DIR"], "step")
if saved.exists():
    sys.exit(print("resumed from", saved.read_text()) or 5)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(saved.write_text("7") and 0))
print("training")
time.sleep(600)
"""


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    controls.destroy_all(rig.folder)


async def test_the_vms_own_gpud_wins_over_the_laptops(rig, tmp_path, monkeypatch):
    laptops = tmp_path / "bin/gpud"
    laptops.parent.mkdir()
    laptops.write_text("#!/bin/sh\necho the laptop\n")
    laptops.chmod(0o755)
    monkeypatch.setenv("PATH", f"{laptops.parent}:{os.environ['PATH']}")
    async with rig.connect(rig.up()) as vm:
        await vm.run("gpud-guard install", input=guard_bundle().data, encoding=None, check=True)
        assert (await vm.run("gpud hold 2h")).stdout == "It is held for 2 hours.\n"
        login = await vm.run(term_type="xterm", input="gpud status; exit\n")
        assert "Busy: it is held" in login.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")
def test_an_ssh_command_that_ends_between_samples_restarts_the_count(gpud):
    def stops_in_s():
        return gpud.json("status")[0]["stops_in_s"] or 0

    gpud("up", "lab", "--yes", "--idle", "60s")
    eventually(lambda: 0 < stops_in_s() < 54)
    before = stops_in_s()
    gpud("ssh", "lab", "--", "true")
    eventually(lambda: stops_in_s() > before + 1)


async def test_a_preempted_job_resumes_from_its_checkpoint_at_the_next_boot(rig):
    async def tick(instance, action, until):
        target = Target(
            instance=instance.tags.token,
            address=instance.address,
            port=instance.port,
            user=instance.user,
            host_keys=tuple(rig.host_keys(instance)),
        )
        link = GuardLink(target, lambda _: None, key=rig.key, handshakes=asyncio.Semaphore())
        order = JobOrder(number=7, attempt=1, command=("python", "-c", CHECKPOINTS))
        try:
            async with asyncio.timeout(60):
                while not ((job := await link.ask_job("k", action, 0, order)) and until(job)):
                    await asyncio.sleep(0.05)
        finally:
            link.close()
        return job

    instance = rig.up()
    await tick(instance, "run", lambda job: job.log == b"training\n")
    controls.preempt(rig.folder, "lab")
    instance = rig.start(rig.wait(instance, "stopped"))
    job = await tick(instance, "watch", lambda job: job.state == "failed")
    assert (job.exit_code, job.attempts) == (5, 2)
    assert job.log == b"training\ngpud: attempt 2 begins\nresumed from 7\n"
