"""The boot script that a VM gets at launch, and readers for what it prints on its console.

Every system path in the script begins with `$GPUD_ROOT`, which is empty on a real VM and a folder
in the sandbox.
"""

import ast
import base64
import gzip
import io
import json
import math
import re
import shlex
import threading
import tokenize
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gpud.clouds.interface import LaunchSpec, StopRecord
from gpud.policy.model import Policy
from gpud.policy.stop_reasons import StopReason, StopReasonKind, from_format_1
from gpud.vm.common.host import (
    FAILSAFE_ARCHIVE,
    GUARD_ARCHIVE,
    METADATA_URL,
    STOP_LINE_PREFIX,
    Launch,
)
from gpud.vm.common.waits import Waits
from gpud.vm.packing import pack

FAILSAFE_WAIT_S = 30 * 60


class CloudEndpoints(Struct, frozen=True, kw_only=True):
    name: str  # The guard picks its preemption notices and its way to stop by this name.
    metadata_url: str = METADATA_URL
    vm_url: str = ""  # Azure: where the VM sends its own deallocation
    client_id: str = ""  # Azure: the user-assigned identity; empty means it cannot stop itself


class _StopRecordLine(Struct):
    instance: str
    at: Annotated[float, Meta(ge=0, le=1e11)]
    reason: Annotated[str, Meta(max_length=500)] | None  # None withdraws an earlier stop record.
    kind: StopReasonKind | None = None  # The fail-safe of a VM that 0.2.0 launched prints none.

    def read(self) -> StopRecord | None:
        if self.reason is None:
            return None
        reason = StopReason(self.kind, self.reason) if self.kind else from_format_1(self.reason)
        return StopRecord(self.at, reason)


# cloud-init's network stage, which runs this script and then makes the host keys, was renamed in
# version 24.3. Ordering after a later stage would make a cycle with multi-user.target.
_UNIT = """\
[Unit]
Description=gpud: stops this machine when it is idle
After=cloud-init.service cloud-init-network.service
StartLimitIntervalSec=0

[Service]
ExecStart="%s" -I -S "%s" serve
Restart=always
RestartSec=2
OOMScoreAdjust=-1000
OOMPolicy=continue

[Install]
WantedBy=multi-user.target
"""

_LAUNCHER = f"""\
#!/bin/sh
[ -n "$GPUD_ROOT" ] || [ "$(id -u)" = 0 ] || exec sudo -n /usr/local/bin/gpud-guard "$@"
exec "$GPUD_ROOT/usr/bin/python3" -I -S "$GPUD_ROOT/var/lib/gpud/{FAILSAFE_ARCHIVE}" "$@"
"""

# The `gpud` command on a VM. It runs the guard's archive through a link of another name, as the
# guard would otherwise mistake a command under `gpud hold` for one of its own processes.
_COMMAND = """\
#!/bin/sh
gpud="$GPUD_ROOT/var/lib/gpud/gpud"
[ -e "$gpud" ] && exec "$GPUD_ROOT/usr/bin/python3" -I -S "$gpud" command "$@"
echo "gpud: the guard has not been installed yet." >&2
exit 1
"""

_RUN_GUARD = (
    '[ -n "$GPUD_ROOT" ] || [ "$(id -u)" = 0 ] || set -- sudo -n; '
    f'exec "$@" "$GPUD_ROOT/usr/bin/python3" -I -S "$GPUD_ROOT/var/lib/gpud/{GUARD_ARCHIVE}"'
)
POWER_OFF_COMMAND = shlex.join(["sh", "-c", f"{_RUN_GUARD} off"])
SAVE_SCRATCH_COMMAND = shlex.join(["sh", "-c", f"{_RUN_GUARD} save_scratch"])

_UNPACK = (
    "import base64, sys, zlib; "
    "sys.stdout.buffer.write(zlib.decompress(base64.b85decode(sys.argv[1])))"
)

# No step's failure ends the script, and `put` replaces a file only with a whole one, so a boot with
# a full disk still starts what the last one left. This boot's settings are in /run for the same
# reason. Their lasting copy serves a boot on which cloud-init fails, on the same hardware only.
_SCRIPT = """\
umask 022
python="$GPUD_ROOT/usr/bin/python3" lasting="$GPUD_ROOT/var/lib/gpud" run="$GPUD_ROOT/run/gpud"
units="$GPUD_ROOT/etc/systemd/system" bin="$GPUD_ROOT/usr/local/bin"
put() {{
  to=$1 mode=$2; shift 2
  "$@" >"$to.new" && chmod "$mode" "$to.new" && mv -f "$to.new" "$to"
}}
mkdir -p "$run" "$lasting" "$units" "$bin"
echo $PPID >"$run/init"
put "$run/launch.json" 644 printf %s {launch}
rm -f "$lasting/hardware"
put "$lasting/launch.json" 644 cat "$run/launch.json" &&
cat "$GPUD_ROOT/sys/class/dmi/id/product_uuid" >"$lasting/hardware" 2>/dev/null
[ -e "$lasting/first-boot" ] || echo >"$lasting/first-boot"
{keep_policy}grep -qsxF {token} "$lasting/instances" || echo {token} >>"$lasting/instances"
put "$lasting/{archive_name}" 644 "$python" -I -S -c {unpack} {archive}
put "$bin/gpud-guard" 755 printf %s {launcher}
put "$bin/gpud" 755 printf %s {command}
ln -sf {guard_name} "$lasting/gpud"
for_unit() {{ printf %s "$1" | sed 's/["\\\\]/\\\\&/g'; }}
put "$units/gpud.service" 644 printf {unit} "$(for_unit "$python")" \\
  "$(for_unit "$lasting/{archive_name}")"
"$GPUD_ROOT/usr/bin/systemctl" enable gpud.service
"$GPUD_ROOT/usr/bin/systemctl" start --no-block gpud.service
"""

# Copies the last instance's policy to this one. It runs before the guard starts, as the guard
# deletes other instances' files.
_KEEP_POLICY = """\
grep -qsxF {token} "$lasting/instances" ||
cp -p "$lasting/policy-$(tail -n 1 "$lasting/instances").json" "$lasting/policy-"{token}.json
"""

# Gives a restored disk a new /etc/machine-id, as it still holds that of an earlier instance.
# journald files its logs under that id, so it is restarted.
_NEW_MACHINE_ID = """\
booted=/var/lib/gpud/instances
if [ -z "$GPUD_ROOT" ] && [ -s $booted ] && ! grep -qxF {token} $booted; then
  tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
  [ ! -e /var/lib/dbus/machine-id ] || ln -sf /etc/machine-id /var/lib/dbus/machine-id
  systemctl restart --no-block systemd-journald.service
fi
"""

_KEY_BLOCK = re.compile(
    r"-----BEGIN SSH HOST KEY KEYS-----((?:(?!-----BEGIN SSH).)*?)-----END SSH HOST KEY KEYS-----",
    re.DOTALL,
)
_KEY = re.compile(r"(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp[0-9]{3}) (AAAA[A-Za-z0-9+/]+=*)(?!\S)")


def boot_script(spec: LaunchSpec, scratch_paths: Sequence[str], endpoints: CloudEndpoints) -> str:
    """Returns the POSIX sh that root runs at every boot. It never waits for the guard's unit."""
    gpu_count = math.ceil(spec.offer.gpu_count)
    launch = launch_settings(spec.tags.token, spec.policy, gpu_count, scratch_paths)
    launch = launch._replace(
        cloud=endpoints.name,
        metadata_url=endpoints.metadata_url,
        vm_url=endpoints.vm_url,
        client_id=endpoints.client_id,
    )
    new_machine_id = _NEW_MACHINE_ID.format(token=shlex.quote(launch.instance))
    return new_machine_id + install_script(launch, spec.keeps_policy)


def launch_settings(
    token: str, policy: Policy, gpu_count: int, scratch_paths: Sequence[str]
) -> Launch:
    return Launch(
        instance=token,
        # Any program on the VM can read user data, and the rest of a policy may hold secrets.
        policy={field: getattr(policy, field) for field in Waits._fields},
        gpu_count=gpu_count,
        scratch_paths=list(scratch_paths),
        failsafe_wait_s=FAILSAFE_WAIT_S,
    )


def install_script(launch: Launch, keeps_policy: bool = False, starter: str = "") -> str:
    """Returns the script that installs the fail-safe. `starter` wraps the service's command."""
    # An image may hold an earlier guard, which takes no setting that it does not know.
    defaults = Launch._field_defaults
    settings = {k: v for k, v in launch._asdict().items() if k not in defaults or v != defaults[k]}
    words = {
        "launch": json.dumps(settings),
        "token": launch.instance,
        "unpack": _UNPACK,
        "archive": _packed_failsafe(),
        "archive_name": FAILSAFE_ARCHIVE,
        "guard_name": GUARD_ARCHIVE,
        "launcher": _LAUNCHER,
        "command": _COMMAND,
        "unit": _UNIT.replace("ExecStart=", f"ExecStart={starter}"),
    }
    quoted = {name: shlex.quote(text) for name, text in words.items()}
    keep_policy = _KEEP_POLICY.format_map(quoted) * keeps_policy
    return _SCRIPT.format(**quoted, keep_policy=keep_policy)


def cloud_config(spec: LaunchSpec, scratch_paths: Sequence[str], endpoints: CloudEndpoints) -> str:
    """User data for cloud-init, which runs `bootcmd` at every boot and not only the first."""
    config = {
        "ssh_authorized_keys": [spec.public_key.strip()],
        "bootcmd": [["sh", "-c", boot_script(spec, scratch_paths, endpoints)]],
    }
    return f"#cloud-config\n{json.dumps(config)}\n"


def compressed(user_data: str) -> bytes:
    """Gzips user data for EC2's limit of 16 KB. A repeated launch gets the same bytes."""
    return gzip.compress(user_data.encode(), mtime=0)  # cloud-init unpacks it.


def host_keys_from_console(text: str) -> list[str]:
    """Returns the host keys in the last whole block that cloud-init printed, as `type base64`."""
    blocks = _KEY_BLOCK.findall(text)
    return [" ".join(key) for key in _KEY.findall(blocks[-1])] if blocks else []


def stop_record_from_console(text: str, token: str) -> StopRecord | None:
    """Returns the last stop record that the instance with this token printed."""
    for line in reversed(re.findall(rf"{STOP_LINE_PREFIX}(\{{.*)", text)):
        with suppress(msgspec.DecodeError, RecursionError):
            said = msgspec.json.decode(line[: line.rfind("}") + 1], type=_StopRecordLine)
            if said.instance == token:
                return said.read()
    return None


_PARSING = threading.Lock()  # in some releases of Python, `ast.parse` fails in two threads at once


@cache
def _packed_failsafe() -> str:
    with _PARSING:
        return base64.b85encode(zlib.compress(pack("gpud.vm.failsafe.entry", _bare), 9)).decode()


def _bare(source: str) -> str:
    """Drops comments, docstrings and most indentation, for which user data has no room.

    Line numbers stay true.
    """
    lines = source.splitlines()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and node.end_lineno:
            blanks = [""] * (node.end_lineno - node.lineno)
            lines[node.lineno - 1 : node.end_lineno] = [" " * node.col_offset + '""', *blanks]
    return re.sub(r"(?m)^(    )+", lambda indent: " " * (len(indent[0]) // 4), "\n".join(lines))
