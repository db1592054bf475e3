"""The metadata from which a VM sets itself up at each boot."""

import json
import shlex

from gpud.clouds.boot import CloudEndpoints, boot_script
from gpud.clouds.gcp import oslogin
from gpud.clouds.interface import LaunchSpec

SCRATCH_PATH = "/mnt/scratch"
DEFAULT_USER = "ubuntu"
USER_KEY = "gpud-user"
NOTICE_KEY = "gpud-notice-s"  # tells the guard how long a preemption's notice lasts

# Local SSDs come blank after a stop but keep their data through a reboot, so only disks with no
# signature are formatted. Without mdadm to join them, the first serves alone.
MOUNT_SCRIPT = f"""\
set -e
at="$GPUD_ROOT{SCRATCH_PATH}"
set -- "$GPUD_ROOT"/dev/disk/by-id/google-local-nvme-ssd-*
[ -e "$1" ] || exit 0
command -v mdadm >/dev/null || set -- "$1"
device=$1
if blkid -p "$@" | grep -q .; then
  [ $# = 1 ] || mdadm --assemble --scan || true
  device=$(blkid -c /dev/null -L gpud-scratch)
else
  if [ $# != 1 ]; then
    device="$GPUD_ROOT/dev/md/gpud-scratch"
    mdadm --create "$device" --run --level=0 --raid-devices=$# "$@"
  fi
  mkfs.ext4 -q -m 0 -E nodiscard -L gpud-scratch "$device"
fi
mkdir -p "$at"
mount "$device" "$at"
chmod 1777 "$at"
"""


def metadata(
    spec: LaunchSpec, metadata_url: str, os_login_user: str | None, image_user: str | None = None
) -> dict[str, str]:
    user = os_login_user or image_user or DEFAULT_USER
    scratch = [SCRATCH_PATH] if spec.offer.scratch_gb else []
    # The mount has a deadline, as the fail-safe is armed after it.
    commands = [["timeout", "120", "sh", "-c", MOUNT_SCRIPT]] if scratch else []
    endpoints = CloudEndpoints(name="gcp", metadata_url=metadata_url)
    commands.append(["sh", "-c", boot_script(spec, scratch, endpoints)])
    config: dict[str, object] = {"bootcmd": commands}
    entries = {
        oslogin.SWITCH: "TRUE" if os_login_user else "FALSE",
        USER_KEY: user,
        "block-project-ssh-keys": "TRUE",
    }
    if not os_login_user:
        config["ssh_authorized_keys"] = [spec.public_key.strip()]
        entries["ssh-keys"] = f"{user}:{spec.public_key.strip()}"
    # An image with no cloud-init, as Debian's are, ignores user data but runs this.
    lines = ["#!/bin/sh", "command -v cloud-init >/dev/null && exit", *map(shlex.join, commands)]
    entries["startup-script"] = "\n".join(lines) + "\n"
    entries["user-data"] = f"#cloud-config\n{json.dumps(config)}\n"
    return entries
