"""The scripts that put the guard's service back on a running VM. Each is for `sh -s`, as root."""

from gpud.clouds.boot import install_script
from gpud.vm.common.host import Launch

READ_LAUNCH = """\
for folder in run var/lib; do cat "$GPUD_ROOT/$folder/gpud/launch.json" 2>/dev/null; echo; done
"""

# Stops the guard and deletes the files that could keep it down: state on which it may crash at
# start, and a lock that a hung guard may hold. The daemon sends the budget allowance again.
RESET = """\
"$GPUD_ROOT/usr/bin/systemctl" unmask gpud.service
"$GPUD_ROOT/usr/bin/systemctl" stop gpud.service
rm -rf "$GPUD_ROOT/run/gpud/count.json" "$GPUD_ROOT/run/gpud/guard.lock" \\
  "$GPUD_ROOT"/var/lib/gpud/allowance-*.json
"""


def repair_script(launch: Launch) -> str:
    """Reinstalls the guard, and keeps the recorded pid of the VM's init.

    The install script records its parent as that, which is wrong when it runs over SSH.
    """
    init = '"$GPUD_ROOT/run/gpud/init"'
    return f'init=$(cat {init})\n{RESET}{install_script(launch)}echo "$init" >{init}\n'
