"""Every action, by its keys, against a real daemon on the sandbox."""

import os
import re
import signal
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from gpud.clouds.sandbox import controls
from tests.support.homes import SANDBOX, throwaway_gpud
from tests.support.needs import program
from tests.support.waiting import eventually
from tests.tui.viewer import opened


def states(gpud):
    return {vm.machine: (vm.state, vm.gpu, vm.region) for vm in controls.list_vms(gpud.sandbox)}


def requests(gpud):
    return [each["status"] for each in gpud.client.quotas({})["requests"]]


async def reaches(viewer, name, state):
    await viewer.until(lambda: viewer.row(name).startswith(state))


async def test_a_machine_from_its_offer_to_its_deletion(gpud):
    controls.set_capacity(gpud.sandbox, "sim-west-a", False)
    async with opened(gpud.client, clock=time.time, showing="No machines yet") as viewer:
        await viewer.press("2")
        await viewer.sees("108 of 108")
        await viewer.press("slash")
        await viewer.type("WEST l4.small !demand")
        await viewer.sees("2 of 108", "256 of 256 GPUs free", "takes two days of prices")
        await viewer.press("enter", "enter")
        await viewer.sees("lab will be created: l4.small", "sim-west-a", "$0.2874/h with disk")
        assert states(gpud) == {}
        await viewer.agrees()
        await reaches(viewer, "lab", "running")
        await viewer.sees("in sandbox sim-west-a at $0.2714/h", "in sandbox sim-west-b at")
        assert states(gpud) == {"lab": ("running", "L4", "sim-west")}

        await viewer.press("h")
        await viewer.sees("held for 1h", "H Release")
        assert gpud.machine()["hold_s"] > 3000
        await viewer.press("H")
        await viewer.until(lambda: not gpud.machine()["hold_s"])

        await viewer.press("m")
        await viewer.type("T4")
        await viewer.sees("lab will be moved: t4.small")
        await viewer.agrees()
        await reaches(viewer, "lab", "running T4")

        controls.set_gpu_use(gpud.sandbox, "lab", 80)
        await viewer.sees("80% – busy")
        await viewer.press("s")
        await viewer.sees("lab is working")
        await viewer.press("tab", "enter")
        await reaches(viewer, "lab", "stopped")
        assert states(gpud) == {"lab": ("stopped", "T4", "sim-west")}

        await viewer.press("5")
        await viewer.sees("MACHINE HOURS", "Everything, in the last 30 days")
        await viewer.press("j")
        await viewer.sees("lab, in the last 30 days", "a bar to a day")
        await viewer.press("v", "v")
        await viewer.sees("CLOUD HOURS", "sandbox 0.0")
        await viewer.press("6")
        await viewer.sees("lab refused", "lab stopped")

        await viewer.press("1", "d")
        await viewer.type("lab")
        await viewer.agrees()
        await viewer.sees("No machines yet")
        assert states(gpud) == {}


async def test_offers_are_sorted_by_each_column_in_turn_and_reversed(gpud):
    def vram(viewer):
        rows = (re.match(r"[> ].\S+ +([\d.]+) .* sim-", line) for line in viewer.lines())
        return [float(row[1]) for row in rows if row]

    offers = gpud.json("offers", "--market", "any", "--all")
    sizes = sorted(offer["vram_gb"] for offer in offers if "sim-west-a" in offer["zone"])
    async with opened(gpud.client, clock=time.time) as viewer:
        await viewer.press("2")
        await viewer.sees("108 of 108")
        await viewer.press("slash")
        await viewer.type("sim-west-a")
        await viewer.sees(f"{len(sizes)} of 108")
        await viewer.press("enter")
        await viewer.until(lambda: sorted(vram(viewer)) == sizes)
        assert vram(viewer) != sizes

        await viewer.press("o")
        await viewer.sees("GPU▲")
        await viewer.press("o")
        await viewer.sees("VRAM▲")
        await viewer.until(lambda: vram(viewer) == sizes)
        await viewer.press("O")
        await viewer.sees("VRAM▼")
        await viewer.until(lambda: vram(viewer) == sizes[::-1])


async def test_a_disk_that_a_move_kept_is_deleted(gpud):
    gpud("up", "lab", "--gpu", "L4", "--region", "sim-west", "--yes")
    gpud("stop", "lab", "--yes")
    old = Path(controls.list_vms(gpud.sandbox)[0].root)
    (old / "home/ubuntu/notes").write_text("kept")
    (marker,) = old.glob("var/lib/gpud/stop-*.json")
    marker.unlink()
    gpud("move", "lab", "--region", "sim-east", "--yes")
    async with opened(gpud.client, clock=time.time) as viewer:
        await viewer.sees(">!lab", "lacks the marker of the last stop", "D deletes it")
        await viewer.press("D")
        await viewer.sees("Delete the old disk of lab?")
        await viewer.type("lab")
        assert old.exists()
        await viewer.agrees()
        await viewer.until(lambda: not old.exists())
        await viewer.loses("Old disk")
        await viewer.loses(">!lab")
        await reaches(viewer, "lab", "running")
    (new,) = controls.list_vms(gpud.sandbox)
    assert (new.region, Path(new.root, "home/ubuntu/notes").read_text()) == ("sim-east", "kept")


async def test_an_image_is_saved_launched_and_deleted(gpud):
    async with opened(gpud.client, clock=time.time, showing="No machines yet") as viewer:
        await viewer.press("n", "tab")
        await viewer.type("L5")
        await viewer.sees("No GPU is called 'L5'")
        await viewer.press("backspace", "4")
        await viewer.sees("lab will be created: l4.small")
        await viewer.agrees()
        await reaches(viewer, "lab", "running")

        await viewer.press("colon")
        await viewer.type("save")
        await viewer.press("enter")
        await viewer.sees("Save lab as an image")
        await viewer.type("torch")
        await viewer.agrees()
        await reaches(viewer, "torch", "ready")
        await viewer.press("enter")
        await viewer.sees("Image torch", "lab-2 will be created")
        await viewer.agrees()
        await reaches(viewer, "lab-2", "running")
        await viewer.is_on("lab-2")

        await viewer.press("4", "d")
        await viewer.type("torch")
        await viewer.agrees()
        await viewer.sees("No images yet")
        assert gpud.client.images() == []


async def test_a_skipped_offer_leads_to_a_request_for_its_quota(gpud):
    controls.set_quota(gpud.sandbox, "sim-north", 0)
    async with opened(gpud.client, clock=time.time) as viewer:
        await viewer.press("2")
        await viewer.sees("108 of 108")
        await viewer.press("slash")
        await viewer.type("skipped l4.quad spot")
        await viewer.sees(">×4×L4", "4 GPUs short. Press a", "0 of 0 GPUs free")
        await viewer.press("enter", "a")
        await viewer.sees("from 0 to 4 GPUs: proposed")
        await viewer.agrees()
        await viewer.sees("REGION QUOTA")
        await viewer.until(lambda: requests(gpud) == ["granted"])
        await viewer.sees("granted: 4")

        await viewer.press("a")
        await viewer.type("T4")
        await viewer.sees("Its quotas have room already.")


async def test_the_daemon_is_started_again_after_a_crash_and_not_after_a_stop(gpud):
    gpud("up", "lab", "--gpu", "L4", "--yes")
    gpud("stop", "lab", "--yes")
    async with opened(gpud.client, clock=time.time) as viewer:
        os.kill(gpud.client.daemon_status()["pid"], signal.SIGKILL)
        await viewer.sees("● connected", "The daemon went away, and has been started again.")
        await viewer.press("escape")
        await viewer.settles()

        gpud.client.stop_daemon()
        await viewer.sees("The daemon was stopped. It stays so until ctrl+r")
        await viewer.press(*"234561")
        await viewer.settles()
        assert gpud.client.daemon_status() is None

        await viewer.press("ctrl+r")
        await viewer.sees("● connected")
        await viewer.press("u")
        await viewer.sees("lab will be started")
        await viewer.press("tab", "enter")
        await reaches(viewer, "lab", "running")
        assert states(gpud)["lab"][0] == "running"
        assert "started again" not in viewer.text()


async def test_a_new_user_gets_the_sandbox_then_syncs_and_logs_in(tmp_path, terminal):
    program("ssh")
    (tmp_path / "my data").mkdir()
    (tmp_path / "my data/a.txt").write_text("hello")
    with throwaway_gpud(tmp_path / "home") as gpud:
        gpud.home.config.unlink()
        async with opened(gpud.client, clock=time.time, showing="No cloud is set up") as viewer:
            await viewer.press("b")
            await viewer.sees("sandbox", "No machines yet")
            assert "[clouds.sandbox]" in gpud.home.config.read_text().splitlines()
            gpud.configure(SANDBOX)
            gpud("up", "lab", "--gpu", "L4", "--yes")
            await reaches(viewer, "lab", "running")
            there = Path(controls.list_vms(gpud.sandbox)[0].root, "home/ubuntu")

            await viewer.press("y")
            await viewer.type("~/my data")
            await viewer.agrees()
            await viewer.until((there / "a.txt").exists)
            await viewer.loses("Sync with")
            assert "Copied 1 file" in terminal()

            with _typing_ahead(b"touch was-here\nexit\n"):
                await viewer.press("x")
            assert "$ gpud ssh lab" in terminal()
            assert (there / "was-here").exists()


async def test_setting_up_looks_for_logins_and_asks_its_questions(gpud, terminal):
    gpud.home.config.unlink()
    async with opened(gpud.client, clock=time.time, showing="w Set up") as viewer:
        # The sandbox, a budget, no webhook, no SSH config, and back to the TUI.
        with _typing_ahead(b"y\n200\n\nn\n\n", at_a_terminal=True):
            await viewer.press("w")
        printed = terminal()
        for phrase in ("$ gpud init\n", "aws: ", "azure: ", "gcp: ", "free sandbox", "Press Enter"):
            assert phrase in printed
        await viewer.sees("sandbox", "No machines yet", "$200")
        assert "[clouds.sandbox]" in gpud.home.config.read_text().splitlines()


async def test_jupyter_is_served_until_a_ctrl_c_that_spares_the_tui(
    gpud, terminal, tmp_path, monkeypatch
):
    gpud("up", "lab", "--gpu", "L4", "--yes")
    root, page = Path(controls.list_vms(gpud.sandbox)[0].root), tmp_path / "page"
    # JupyterLab's own server, so that nothing is downloaded.
    server = Path(sys.executable).with_name("jupyter-server")
    _script(root / "usr/local/bin/jupyter-lab", f'exec "{server}" "$@"')
    _script(tmp_path / "browser", f'ln -s "${{1#file://}}" "{page}"')
    monkeypatch.setenv("BROWSER", str(tmp_path / "browser"))

    def visit_and_interrupt():
        try:
            eventually(page.exists, 60)
            link = re.search('url=(.*)"', page.read_text())[1]
            with urllib.request.urlopen(link.replace("?", "api/status?"), timeout=60) as reply:
                return reply.status
        finally:
            _ctrl_c(["jupyter", "lab"])

    async with opened(gpud.client, clock=time.time, showing="J Jupyter") as viewer:
        with ThreadPoolExecutor() as beside:
            visit = beside.submit(visit_and_interrupt)
            await viewer.press("J")
        printed = terminal()
        for phrase in ("$ gpud jupyter lab\n", "Ctrl-C closes the tunnel", "Press Enter"):
            assert phrase in printed
        assert visit.result() == 200
        await viewer.press("h")
        await viewer.sees("held for 1h")


def _script(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


def _ctrl_c(arguments):
    """A terminal sends it to the TUI as well as to the command that the TUI runs."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.cmdline()[-len(arguments) :] == arguments:
                os.kill(os.getpid(), signal.SIGINT)
                child.send_signal(signal.SIGINT)


@contextmanager
def _typing_ahead(keys, at_a_terminal=False):
    before = os.dup(0)
    reading, writing = os.openpty()[::-1] if at_a_terminal else os.pipe()
    os.write(writing, keys)
    os.dup2(reading, 0)
    try:
        yield
    finally:
        os.dup2(before, 0)
        for each in (before, reading, writing):
            os.close(each)
