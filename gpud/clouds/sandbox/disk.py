"""What is on a VM's disk: a home, and stand-ins for the system programs that gpud calls."""

import math
import os
import shutil
import stat
import sys
from contextlib import suppress
from pathlib import Path

from gpud.clouds.sandbox.stand_ins import DRIVER, install_stand_ins
from gpud.clouds.sandbox.state import Boot, VmRecord, erase
from gpud.vm.guard.scratch.tree_copy import copy_bytes

SCRATCH_PATH = "/scratch"
HOME = "home/ubuntu"
GPU_USE = "run/gpu-use"
INIT_PIPE = "run/initctl"
CONSOLE = "dev/console"
PREEMPTION_NOTICE = "run/preemption-notice"
PREEMPTION_HANDLED = "run/preemption-handled"
DRIVER_VERSION = "580.65.06"

_SYSTEM_FOLDERS = ("dev", "etc/ssh", "etc/systemd/system", "run", "tmp", "var/log")
_OWN_PATH = ("usr/local/bin", "usr/bin", "usr/sbin")
_PROFILE = """\
# /etc/profile is this computer's, and may have reset PATH.
PATH=${GPUD_SANDBOX_PATH:-$PATH}
PS1="$GPUD_SANDBOX_MACHINE (sandbox)$ "
"""
# PYTHONPATH lets a gpud that is not installed start its VMs.
_INHERITED = ("LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "PYTHONPATH", "TZ", "USER")


def make_disk(root: Path, driver_version: str | None = DRIVER_VERSION) -> None:
    erase(root)
    (root / HOME).mkdir(parents=True)
    (root / HOME / ".profile").write_text(_PROFILE)
    if driver_version:
        (root / DRIVER).parent.mkdir()
        (root / DRIVER).write_text(f"{driver_version}\n")


def copy_disk(source: Path, target: Path, has_scratch: bool = False) -> None:
    """Copy what a real disk would hold: no console, scratch disk, /run, socket or pipe."""
    left_out = {source / CONSOLE, source / "run", *([_scratch(source)] if has_scratch else [])}

    def copy(path: Path, to: Path) -> None:
        kind = stat.S_IFMT(path.lstat().st_mode)
        if kind == stat.S_IFLNK:
            shutil.copy2(path, to, follow_symlinks=False)
        elif kind == stat.S_IFREG:
            copy_bytes(str(path), str(to), path.lstat(), lambda _: None)
            shutil.copystat(path, to)
        elif kind == stat.S_IFDIR:
            to.mkdir(parents=True)
            for child in set(path.iterdir()) - left_out:
                with suppress(FileNotFoundError):  # a running VM deletes files meanwhile
                    copy(child, to / child.name)
            shutil.copystat(path, to)

    erase(target)
    copy(source, target)
    _repoint_programs(source, target)


def _repoint_programs(source: Path, target: Path) -> None:
    """pip writes the path of its Python into each program, and a copied disk has another path."""
    old, new = os.fsencode(f"{source}/"), os.fsencode(f"{target}/")
    for program in target.glob("opt/gpud/*/bin/*"):
        if program.is_symlink() or not program.is_file():
            continue
        with program.open("rb") as file:
            text = b"#!" + file.read() if file.read(2) == b"#!" else b""
        if old in text:
            program.write_bytes(text.replace(old, new))


def prepare_boot(root: Path, vm: VmRecord, boot: Boot) -> None:
    """Creates the folders, files and programs that gpud's code expects to find on a real VM."""
    erase(root / "run")
    for folder in (HOME, *_SYSTEM_FOLDERS, *_OWN_PATH):
        (root / folder).mkdir(parents=True, exist_ok=True)
    if vm.offer.scratch_gb:
        _scratch(root).mkdir(exist_ok=True)
    boot.tmp.mkdir(mode=0o700)
    (boot.tmp / "tmp").symlink_to(root / "tmp")  # A socket's path must be short.
    (root / CONSOLE).touch()
    (root / GPU_USE).write_text("0\n")
    os.mkfifo(root / INIT_PIPE)
    (root / "usr/bin/python3").unlink(missing_ok=True)
    (root / "usr/bin/python3").symlink_to(os.path.realpath(sys.executable))
    install_stand_ins(
        root,
        gpu_name=f"NVIDIA {vm.offer.gpu}",
        gpu_count=math.ceil(vm.offer.gpu_count),
        gpu_mib=round(vm.offer.vram_gb * 1024),
        uuid_end=vm.id.rpartition("-")[2],
    )


def lose_what_a_stop_erases(root: Path, vm: VmRecord, boot: Boot) -> None:
    erase(boot.tmp)
    if vm.offer.scratch_gb:
        erase(_scratch(root))


def inherited_environment() -> dict[str, str]:
    """Returns the few variables that a VM inherits, as the user's others may hold cloud logins."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if "PYTHONPATH" in inherited:
        folders = inherited["PYTHONPATH"].split(os.pathsep)
        inherited["PYTHONPATH"] = os.pathsep.join(filter(os.path.isabs, folders))
    return inherited


def login_environment(root: Path, vm: VmRecord, boot: Boot) -> dict[str, str]:
    # This computer's sbin folders, which hold its poweroff, stay out of reach.
    usual = [each for each in os.get_exec_path() if os.path.isabs(each) and "sbin" not in each]
    path = [*(str(root / folder) for folder in _OWN_PATH), *usual, "/usr/bin", "/bin"]
    joined = os.pathsep.join(dict.fromkeys(path))
    return inherited_environment() | {
        "GPUD_ROOT": str(root),
        "GPUD_SANDBOX_HOME": str(root / HOME),  # It stands for the home in the password file.
        "GPUD_SANDBOX_MACHINE": vm.machine,
        "GPUD_SANDBOX_PATH": joined,
        "HOME": str(root / HOME),
        "PATH": joined,
        "SHELL": shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh",
        "TMPDIR": str(boot.tmp / "tmp"),
        "TMUX_TMPDIR": str(boot.tmp),
    }


def _scratch(root: Path) -> Path:
    return root / SCRATCH_PATH.lstrip("/")
