import os

import pytest

from gpud.settings.recipe import Recipe
from tests.vm.setup.machine import QUICK

KERNEL = "6.8.0-1021-generic"


@pytest.mark.slow
async def test_plain_ubuntu_gets_a_driver_and_one_reboot_before_the_recipe(plain):
    machine = plain()
    kernels = ["linux-image-6.8.0-999-generic", f"linux-image-{KERNEL}"]
    for name in ("installed", "held"):
        machine.write(f"var/lib/dpkg/{name}", "\n".join(kernels) + "\n")
    recipe = Recipe(apt=("ffmpeg",), check="nvidia-smi -L >>gpus")
    assert (await machine.set_up(recipe, driver=True)).state == "done"
    driver = [
        "nvidia-headless-no-dkms-580-server-open",
        "nvidia-utils-580-server",
        f"linux-modules-nvidia-580-server-open-{KERNEL}",
    ]
    assert machine.installed == [*kernels, "ubuntu-drivers-common", *driver, "ffmpeg"]
    assert machine.lines("var/lib/dpkg/held") == kernels + driver
    assert machine.boots == 2
    assert [line for line in machine.log if line.startswith("==")] == [
        "== installing the NVIDIA driver",
        "== rebooting to load the NVIDIA driver",
        "== checking the GPU",
        "== installing apt packages",
        "== running the check",
    ]

    calls = machine.lines("var/log/packages.log")
    assert (await machine.set_up(recipe, driver=True, run_id="second")).state == "done"
    assert (machine.lines("var/log/packages.log"), machine.boots) == (calls, 2)
    assert len(machine.lines("home/ubuntu/gpus")) == 1

    machine.write("etc/nvidia-fault", "Failed to initialize NVML: Driver/library version mismatch")
    state = await machine.set_up(recipe, driver=True, run_id="third")
    assert state.state == "failed"
    assert "upgraded while it was loaded" in state.phase and "NVML" in state.phase
    assert (machine.lines("var/log/packages.log"), machine.boots) == (calls, 2)


async def test_the_packages_suit_the_hardware_and_what_ubuntu_still_has(plain):
    machine = plain("h100.octo")
    machine.stand_in("usr/sbin/reboot", "echo not now; exit 1")
    machine.write("var/lib/dpkg/unavailable", f"linux-modules-nvidia-580-server-{KERNEL}\n")
    machine.write("sys/bus/pci/devices/0000:00:00.0/device", "0x1db1\n")  # a V100 among them
    state = await machine.set_up(None, driver=True)
    assert state.phase == "driver failed: reboot exited with status 1: not now"
    assert machine.installed[2:] == [
        "nvidia-headless-no-dkms-580-server",
        "nvidia-utils-580-server",
        "nvidia-fabricmanager-580",
        "libnvidia-nscq-580",
        f"linux-headers-{KERNEL}",
        "nvidia-dkms-580-server",
    ]
    assert "enable nvidia-fabricmanager" in machine.lines("var/log/systemctl.log")


async def test_a_broken_driver_is_diagnosed_and_left_alone(plain):
    machine = plain()
    machine.write("var/lib/dpkg/installed", "nvidia-dkms-535\n")
    machine.write("lib/modules/5.4.0-1-old/updates/dkms/nvidia.ko.zst")
    state = await machine.set_up(Recipe(script="touch ran"), driver=True)
    assert state.state == "failed"
    assert f"built for kernel 5.4.0-1-old, but {os.uname().release} is running" in state.phase
    assert (machine.lines("var/log/packages.log"), machine.boots) == ([], 1)
    assert not (machine.home / "ran").exists()


async def test_a_held_package_lock_is_waited_for_and_then_named(plain):
    machine = plain()
    machine.write("var/lib/dpkg/locked")
    state = await machine.set_up(None, driver=True, limits=QUICK._replace(lock_s=0.2))
    assert state.state == "failed"
    assert state.phase.startswith("driver failed: another program has held the package lock")
    assert "process 4242 (unattended-upgr)" in state.phase

    recipe = Recipe(apt=("htop",))
    await machine.set_up(recipe, lambda state: state.phase.endswith("waiting for the package lock"))
    machine.write("var/lib/dpkg/interrupted")
    (machine.root / "var/lib/dpkg/locked").unlink()
    assert (await machine.set_up(recipe)).state == "done"
    assert "htop" in machine.installed


async def test_no_driver_is_installed_where_there_is_no_gpu(plain):
    machine = plain("cpu.small")
    state = await machine.set_up(None, driver=True)
    assert state.phase == "driver failed: this machine has no NVIDIA GPU on its PCI bus"
    assert (await machine.set_up(None)).state == "done"
    assert machine.lines("var/log/packages.log") == []
