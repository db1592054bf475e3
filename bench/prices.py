"""A first `gpud offers` over three distant clouds, and the memory that all three take."""

import os
import pty
import subprocess
import tempfile
import time
from pathlib import Path

from bench.measuring import GPUD, MIB, at_most, beside_dstack, daemon_process, wall_s
from tests.support.clouds import gpud_on

LATENCY_S = 0.1
EVERYWHERE = {"aws": "", "azure": "", "gcp": ""}


def measure():
    with (
        tempfile.TemporaryDirectory() as folder,
        gpud_on(Path(folder), "aws", "azure", "gcp", more=EVERYWHERE) as clouds,
    ):
        aws, azure, gcp = (cloud.emulator for cloud in clouds)
        gpud = clouds[0].gpud
        azure.catalog.serve_all_regions()
        gcp.catalog.grow_to(regions=40)
        gpud("offers")  # the emulators make their replies on first use, which is not gpud's time
        gpud.client.stop_daemon()
        for cached in (gpud.home.database, *gpud.home.folder.glob("aws/*")):
            cached.unlink()
        for emulator in (aws, azure, gcp):
            emulator.delays.call = LATENCY_S

        first_s, complete_s = _first_and_last_rows_s(gpud)
        offers = gpud.json("offers", "--market", "any")
        places = {(each["cloud"], each["region"]) for each in offers}
        what = (
            f"A cold `gpud offers`, 100 ms a call, {len(offers):,} offers in {len(places)} regions"
        )
        yield at_most(f"{what}: first rows", first_s, 3, " s", 1)
        yield at_most(f"{what}: complete, with quotas", complete_s, 15, " s", 1)

        for emulator in (aws, azure, gcp):
            emulator.delays.call = 0
        aws.catalog.grow_to(26_000)
        time.sleep(10)  # `doctor` reads prices again unless they are this fresh
        gpud("doctor", "--cloud", "aws")
        for cloud in clouds:
            gpud("up", cloud.name, "--cloud", cloud.name, "--gpu", cloud.gpu, "--yes")
            gpud("stop", cloud.name, "--yes")
        count = len(gpud.json("offers", "--market", "any"))
        warm_s = wall_s([GPUD, "offers", "--gpu", "L4"], gpud.environment)
        yield beside_dstack(
            f"`gpud offers --gpu L4` over {count:,} offers of three clouds", warm_s, 10
        )
        memory = daemon_process(gpud).memory_info().rss / MIB
        yield at_most("Daemon memory after a machine on each of the three", memory, 300, " MiB", 0)


def _first_and_last_rows_s(gpud):
    """On a terminal, with the daemon's start included."""
    screen, terminal = pty.openpty()
    began, first_s, observed = time.perf_counter(), None, b""
    with subprocess.Popen([GPUD, "offers"], env=gpud.environment, stdout=terminal, stderr=terminal):
        while b"Prices:" not in observed:
            observed += os.read(screen, 65536)
            if first_s is None and b"CLOUD" in observed:
                first_s = time.perf_counter() - began
    os.close(screen)
    os.close(terminal)
    return first_s, time.perf_counter() - began
