"""The scripts run with nothing on their PATH but recording stand-ins, under a temporary root."""

import os
import shutil
import subprocess

import pytest

from gpud.clouds.gcp.startup import MOUNT_SCRIPT, metadata
from tests.clouds.gcp.shortcuts import offer_of
from tests.clouds.specs import new_spec


def programs_run(root, script, answers):
    (root / "bin").mkdir()
    (root / "bin/grep").symlink_to(shutil.which("grep"))
    for name, answer in answers.items():
        (root / "bin" / name).write_text(
            f'#!/bin/sh\necho {name} "$1" >>"$GPUD_ROOT/log"\n{answer}'
        )
        (root / "bin" / name).chmod(0o755)
    (root / "log").touch()
    environment = {"GPUD_ROOT": str(root), "PATH": str(root / "bin")}
    subprocess.run(["/bin/sh", "-c", script], env=environment, check=False)
    return (root / "log").read_text().replace(str(root) + os.sep, "").splitlines()


_SSD = "dev/disk/by-id/google-local-nvme-ssd-"
_OURS = 'echo "$GPUD_ROOT/dev/ours"'
_FOREIGN = '[ "$1" = -p ] && echo xfs'


@pytest.mark.parametrize(
    ("count", "blkid", "expected"),
    [
        (0, "exit 2", []),
        (1, "exit 2", ["mkfs.ext4 -q", f"mount {_SSD}0"]),
        (2, "exit 2", ["mdadm --create", "mkfs.ext4 -q", "mount dev/md/gpud-scratch"]),
        (1, _OURS, ["mount dev/ours"]),
        (2, _OURS, ["mdadm --assemble", "mount dev/ours"]),
        (1, _FOREIGN, []),
    ],
)
def test_only_blank_local_ssds_are_formatted(tmp_path, count, blkid, expected):
    (tmp_path / _SSD).parent.mkdir(parents=True)
    for number in range(count):
        (tmp_path / f"{_SSD}{number}").touch()
    answers = {
        **dict.fromkeys(["mdadm", "mkfs.ext4", "mkdir", "mount", "chmod"], ""),
        "blkid": blkid,
    }
    ran = programs_run(tmp_path, MOUNT_SCRIPT, answers)
    assert [line for line in ran if line.startswith(("mdadm", "mkfs", "mount"))] == expected


@pytest.mark.parametrize(
    ("others", "expected"), [({"cloud-init": ""}, []), ({}, ["timeout 120", "sh -c"])]
)
def test_the_startup_script_acts_only_without_cloud_init(cloud, tmp_path, others, expected):
    script = metadata(new_spec(offer_of(cloud, "a3-highgpu-1g")), "", None)["startup-script"]
    assert programs_run(tmp_path, script, {"sh": "", "timeout": "", **others}) == expected


def test_without_mdadm_the_first_local_ssd_serves_alone(tmp_path):
    (tmp_path / _SSD).parent.mkdir(parents=True)
    for number in range(2):
        (tmp_path / f"{_SSD}{number}").touch()
    answers = {**dict.fromkeys(["mkfs.ext4", "mkdir", "mount", "chmod"], ""), "blkid": "exit 2"}
    assert f"mount {_SSD}0" in programs_run(tmp_path, MOUNT_SCRIPT, answers)
