"""Which paths on a machine are the system's, or hold only what can be rebuilt.

Whatever is not named here is the user's. Where people also write, a pattern must match only the
name that the tool makes: a prefix such as `pip-` would also match their `pip-freeze.txt`.
"""

from __future__ import annotations

import glob
import os
import re
from functools import lru_cache

from gpud.vm.common.host import USERS_FOLDER, read_text

_STATE_OF_SYSTEM_SERVICES = (
    "amazon|apt|apport|aspell|boltd|chrony|cloud|command-not-found|containerd|dbus|dhcp|dhcpcd"
    "|dkms|dpkg|fwupd|google.*|gpud-setup|grub|hyperv|initramfs-tools|landscape|logrotate|man-db|misc|ntp"
    "|ntpsec|nvidia.*|PackageKit|pam|plymouth|polkit-1|private|python|shim-signed|snapd|sudo"
    "|systemd|tpm|ubuntu-.*|ucf|udisks2|unattended-upgrades|update-(manager|notifier)|waagent"
)
_SYSTEM = re.compile(
    r"/(bin|boot|lib(32|64|x32)?|proc|run|sbin|snap|sys|swap(file|\.img))"
    r"|/(initrd\.img|vmlinuz)(\.old)?"
    r"|/dev/(?!shm$|shm/).+|/dev/shm/(sem\.(mp|loky)-|gpud-jupyter-|cuda\.shm\.).+"
    r"|/dev/shm/(nccl-(?![a-z]{6})[^\W_]{6}|torch_\d+_\d+_\d+)"
    r"|/usr/(?!local$|local/).+|/usr/local/(cuda(-[\d.]+)?|bin/gpud(-guard)?)"
    r"|/opt/(amazon|aws|containerd|gpud|nvidia)"
    r"|/var/(cache|crash|snap/amazon-ssm-agent)"
    r"|/var/backups/(alternatives\.tar|apt\.extended_states|dpkg\.\w+)\.\d+(\.gz)?"
    rf"|/var/lib/({_STATE_OF_SYSTEM_SERVICES})"
    r"|/var/lib/gpud/(?!scratch/).+"
    r"|/var/lib/docker/(?!volumes$|volumes/).+|/var/lib/docker/volumes/metadata\.db"
    r"|(/var)?/tmp/(systemd-private-[0-9a-f]{32}-[^/]+|snap-private-tmp)"
    r"|/tmp/(pip-(unpack|build-env|ephem-wheel-cache)-\w{8}|uv-(setuptools-)?[0-9a-f]{16}\.lock)"
    r"|/tmp/torchinductor_(root|ubuntu|uid_\d+)"
    r"|/mnt/DATALOSS_WARNING_README\.txt"
)
# The system writes to these folders at every boot, so only a file that a person owns counts.
SHARED_WITH_SYSTEM = re.compile(r"/(etc|var/log|var/spool)/.+")
_IN_A_HOME = re.compile(
    r"\.(cache|nv|triton|npm|vscode-server|cursor-server|sudo_as_admin_successful|wget-hsts)"
    r"|\.ssh/authorized_keys|\.conda/(pkgs|environments\.txt)|\.mamba/pkgs"
    r"|\.local/share/(uv|gpud/jupyter|mamba/pkgs)"
    rf"|{USERS_FOLDER}/(\.(?!container-home$)[^/]+|\.container-home/\.cache"
    r"|[^/]+/(bin/python|project/(bin|lib|lib64|include|share|etc|gpud-ready\.json)))"
)
_ANYWHERE = re.compile(r"__pycache__|(site|dist)-packages|node_modules|.+\.egg-info|lost\+found")
# These paths are left out even when a user's link leads to them.
NEVER_USERS = re.compile(r"/(proc|run|sys|var/lib/gpud)|/dev/(?!shm$|shm/).+|.*/__pycache__")
_BESIDE_CONDA_META = re.compile(
    r"conda-meta|s?bin|condabin|lib(64|exec)?|include|share|etc|ssl|man|pkgs|targets"
    r"|compiler_compat|.+-conda.*-linux-gnu"
)
_MADE_WITH_A_VENV = re.compile(
    r"pyvenv\.cfg|lib64|\.gitignore|\.lock|CACHEDIR\.TAG"
    r"|bin/((de)?[Aa]ctivate(\.\w+|_this\.py)?|python[\d.]*|pydoc\.bat|\U0001d70bthon)"
)


def is_left_out(path: str, home: str, is_beside_conda_meta: bool) -> bool:
    """Whether the path is the system's or can be rebuilt. Paths lack a sandbox's prefix."""
    name = path.rpartition("/")[2]
    homes = re.match(rf"({re.escape(home)}|/root|/home/[^/]+)/", path)
    return bool(
        _ANYWHERE.fullmatch(name)
        or _SYSTEM.fullmatch(path)
        or path == f"/tmp/torchinductor_{home.rpartition('/')[2]}"
        or (homes and _IN_A_HOME.fullmatch(path, homes.end()))
        or (is_beside_conda_meta and _BESIDE_CONDA_META.fullmatch(name))
    )


def is_part_of_venv(path: str, venv: str) -> bool:
    """Whether the venv's tools made this file, as a venv may share a folder with a project."""
    return bool(_MADE_WITH_A_VENV.fullmatch(path, len(venv) + 1)) or path in _installed_in(venv)


@lru_cache(maxsize=1)
def _installed_in(venv: str) -> set[str]:
    """The files that the venv's packages put outside site-packages, by their RECORD files."""
    paths = set()
    for record in glob.glob(f"{glob.escape(venv)}/lib/*/site-packages/*.dist-info/RECORD"):
        site = os.path.dirname(os.path.dirname(record))
        names = re.findall(r"^(\.\./[^,]+),", read_text(record), re.MULTILINE)
        paths |= {os.path.normpath(f"{site}/{name}") for name in names}
    return paths
