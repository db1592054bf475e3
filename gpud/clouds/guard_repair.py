"""The scripts that put the guard's service back on a running VM. Each is for `sh -s`, as root."""

from gpud.clouds.boot import install_script
from gpud.vm.common.host import Launch

READ_LAUNCH = """\
for folder in run var/lib; do cat "$GPUD_ROOT/$folder/gpud/launch.json" 2>/dev/null; echo; done
"""

# A guard that crashes as it starts may do so on these files, and one that hangs may keep the lock.
# The daemon sends the allowance again.
RESET = """\
"$GPUD_ROOT/usr/bin/systemctl" unmask gpud.service
"$GPUD_ROOT/usr/bin/systemctl" stop gpud.service
rm -rf "$GPUD_ROOT/run/gpud/count.json" "$GPUD_ROOT/run/gpud/guard.lock" \\
  "$GPUD_ROOT"/var/lib/gpud/allowance-*.json
"""


def repair_script(launch: Launch) -> str:
    """The boot script takes its parent for the VM's init, which is wrong over SSH."""
    init = '"$GPUD_ROOT/run/gpud/init"'
    return f'init=$(cat {init})\n{RESET}{install_script(launch)}echo "$init" >{init}\n'
