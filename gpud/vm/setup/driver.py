"""Gives a plain Ubuntu NVIDIA's server driver, and says what is wrong with any other."""

from __future__ import annotations

import os
import re
import time

from gpud.vm.common.text import spell
from gpud.vm.setup import apt, log
from gpud.vm.setup.files import THIS_BOOT, system
from gpud.vm.setup.setup_steps import SetupSteps
from gpud.vm.setup.steps import Failure, Outcome

# This is the last branch to run every GPU from Maxwell on, so a disk can change GPU.
PREFERRED_BRANCH = 580
REBOOT_S = 300
_SMI = "/usr/bin/nvidia-smi"
_NEEDS_REBOOT = THIS_BOOT / "needs-reboot"
_DRIVER_PACKAGE = re.compile(
    r"nvidia-(driver|headless|dkms|open|utils|kernel-source).*|linux-modules-nvidia-\d.*"
    r"|cuda-drivers.*"
)
_NVIDIA = 0x10DE
_DISPLAY_CLASS, _BRIDGE_CLASS = 0x03, 0x06
# The open modules run nothing older than Turing, and only they run Blackwell.
_FIRST_TURING_DEVICE = 0x1E00


def ensure_driver(steps: SetupSteps) -> None:
    progress = steps.progress
    if _must_install(steps):
        steps.announce("installing the NVIDIA driver")
        _install(steps)
        _NEEDS_REBOOT.touch()
        os.sync()
        progress.save(driver="installed")
    if _NEEDS_REBOOT.exists():
        steps.announce("rebooting to load the NVIDIA driver")
        steps.as_root("/usr/sbin/reboot").checked()
        steps.pause(REBOOT_S)
        raise Failure(f"the machine had not rebooted after {spell(REBOOT_S)}")
    is_new = progress.driver == "installed"
    progress.save(driver="")
    steps.announce("checking the GPU")
    answer = _wait_for_gpus(steps)
    if answer.status:
        raise Failure(_diagnosis(answer, is_new))
    log.append(*answer.lines)


def _must_install(steps: SetupSteps) -> bool:
    # An interrupted install is repeated, unless the driver works by now.
    if steps.progress.driver == "installing":
        return bool(_ask_for_gpus(steps).status)
    if steps.progress.driver or system(_SMI).exists() or system("/proc/driver/nvidia").exists():
        return False
    if not _devices(_DISPLAY_CLASS):
        raise Failure("this machine has no NVIDIA GPU on its PCI bus")
    if not system("/usr/bin/apt-get").exists():
        raise Failure("this image has no driver, and gpud installs one only on Ubuntu")
    return not any(map(_DRIVER_PACKAGE.fullmatch, apt.installed(steps)))


def _ask_for_gpus(steps: SetupSteps) -> Outcome:
    answer = steps.as_root(_SMI, "-L", logged=False, silence_s=120)
    has_gpu = any(line.startswith("GPU ") for line in answer.lines)
    return answer if has_gpu else answer._replace(status=1)


def _wait_for_gpus(steps: SetupSteps) -> Outcome:
    deadline = time.monotonic() + steps.limits.gpu_s
    while (answer := _ask_for_gpus(steps)).status and time.monotonic() <= deadline:
        steps.pause(steps.limits.retry_s)
    return answer


def _diagnosis(answer: Outcome, is_new: bool) -> str:
    kernel = os.uname().release
    modules = system("/lib/modules")
    built_for = {path.relative_to(modules).parts[0] for path in modules.glob("*/**/nvidia.ko*")}
    if not _devices(_DISPLAY_CLASS):
        cause = "The machine has no NVIDIA GPU on its PCI bus."
    elif "mismatch" in answer.tail:
        cause = "Its libraries were upgraded while it was loaded: stop the machine and start it."
    elif built_for and kernel not in built_for:
        cause = f"It was built for kernel {', '.join(sorted(built_for))}, but {kernel} is running."
    else:
        cause = "It may not suit this GPU, or Secure Boot may refuse it: see `sudo dmesg`."
    which = "the new driver" if is_new else "the image's driver, which gpud has left as it is,"
    return f"{which} does not work. {cause} nvidia-smi: {answer.tail}"


def _install(steps: SetupSteps) -> None:
    apt.install(steps, "ubuntu-drivers-common")
    is_open = all(device >= _FIRST_TURING_DEVICE for device in _devices(_DISPLAY_CLASS))
    kind = "server-open" if is_open else "server"
    listing = steps.as_root("/usr/bin/ubuntu-drivers", "list", "--gpgpu").checked()
    offered = re.findall(rf"(?m)^nvidia-driver-(\d+)-{kind}(?![-\w])", "\n".join(listing.lines))
    if not offered:
        raise Failure(f"Ubuntu has no {kind} driver for this GPU. Use an image that has a driver.")
    branch = max(map(int, offered), key=lambda number: (number == PREFERRED_BRANCH, number))
    common = [
        "--allow-change-held-packages",
        "--no-install-recommends",
        f"nvidia-headless-no-dkms-{branch}-{kind}",
        f"nvidia-utils-{branch}-server",
    ]
    has_nvswitch = bool(_devices(_BRIDGE_CLASS))
    if has_nvswitch:
        common += [f"nvidia-fabricmanager-{branch}", f"libnvidia-nscq-{branch}"]
    # Modules for one exact kernel need no change to the kernel packages, which the guard holds.
    # Ubuntu's signed ones stop being installable once it has a newer kernel and driver.
    kernel = _next_kernel(steps)
    modules = [f"linux-modules-nvidia-{branch}-{kind}-{kernel}"]
    if not apt.can_install(steps, *common, *modules):
        modules = [f"linux-headers-{kernel}", f"nvidia-dkms-{branch}-{kind}"]
    steps.progress.save(driver="installing")
    apt.install(steps, *common, *modules)
    apt.hold(steps, *filter(re.compile(rf"nvidia.*-{branch}\b").search, apt.installed(steps)))
    if has_nvswitch:
        steps.as_root("/usr/bin/systemctl", "enable", "nvidia-fabricmanager").checked()


def _next_kernel(steps: SetupSteps) -> str:
    """The newest installed kernel, which an unattended upgrade may have added since the boot."""
    found = re.findall(r"(?m)^linux-image-(\d\S+)$", "\n".join(apt.installed(steps)))
    kernels: list[str] = found or [os.uname().release]
    return max(kernels, key=lambda name: list(map(int, re.findall(r"\d+", name))))


def _devices(pci_class: int) -> list[int]:
    """The ids of NVIDIA's devices of that class."""
    found = []
    for folder in system("/sys/bus/pci/devices").glob("*"):
        vendor, kind, device = (
            int((folder / name).read_text(), 16) for name in ("vendor", "class", "device")
        )
        if vendor == _NVIDIA and kind >> 16 == pci_class:
            found.append(device)
    return found
