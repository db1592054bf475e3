"""Scripts that install and remove the guard's service on a VM that gpud did not launch.

Each is for `sh -s`, as root, with `$owner` set. As in `boot`, every system path begins with
`$GPUD_ROOT`.
"""

from gpud.clouds.boot import install_script
from gpud.clouds.guard_repair import READ_LAUNCH, RESET
from gpud.vm.common.host import Launch
from gpud.vm.guard.scratch.backup_dir import BACKUPS
from gpud.vm.guard.system_setup import LINGERING, SHUTDOWN_UNIT

AS_ROOT = """\
sh -c '[ -n "$GPUD_ROOT" ] || [ "$(id -u)" = 0 ] || exec sudo -n sh -s; exec sh -s'"""

_PLACES = """\
lasting="$GPUD_ROOT/var/lib/gpud" bin="$GPUD_ROOT/usr/local/bin"
systemctl="$GPUD_ROOT/usr/bin/systemctl"
refuse() { echo "$1" >&2; exit 1; }
"""

OTHER_HARDWARE = "gpud: other hardware"

# Prints the settings of any guard on the VM, and whether its disk has moved to other hardware.
IDENTIFY = f"""{_PLACES}{READ_LAUNCH}\
if [ -e "$lasting/adopted" ]; then
  was=$(cat "$lasting/adopted") is=$(sh "$lasting/start")
else
  was=$(cat "$lasting/hardware") is=$(cat "$GPUD_ROOT/sys/class/dmi/id/product_uuid")
fi 2>/dev/null
[ -z "$was" ] || [ -z "$is" ] || [ "$was" = "$is" ] || echo "{OTHER_HARDWARE}"
"""

# Checks that the VM can be adopted, and prints its number of GPUs. It changes nothing. A clone's
# disk holds another machine's guard, so `is_clone` skips the checks for an existing one.
EXAMINE = f"""{_PLACES}\
"$GPUD_ROOT/usr/bin/python3" -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null ||
  refuse "it needs Python 3.8 or later as /usr/bin/python3"
[ -x "$systemctl" ] || refuse "it needs systemd"
if [ -n "$is_clone" ]; then
  :
elif [ -e "$lasting/adopted" ]; then
  [ "$(cat "$lasting/adopted-by")" = "$owner" ] || refuse "another owner's gpud has adopted it"
else
  [ ! -e "$lasting/launch.json" ] || refuse "gpud launched it, and its guard is already there"
  [ ! -e "$bin/gpud" ] || grep -qs 'GPUD_ROOT/var/lib/gpud/gpud' "$bin/gpud" ||
    refuse "the guard's command would replace its /usr/local/bin/gpud"
fi
"$GPUD_ROOT/usr/bin/nvidia-smi" -L 2>/dev/null </dev/null | grep -c '^GPU'
exit 0
"""

# An adopted VM has no boot script, so the service starts through this wrapper, which copies the
# guard's settings into /run at each boot. A copy of the disk on other hardware gets no settings,
# and so is never stopped. On EC2 the asset tag is the instance's id.
_START = """\
cat >"$lasting/start" <<'END'
lasting="$GPUD_ROOT/var/lib/gpud" run="$GPUD_ROOT/run/gpud" dmi="$GPUD_ROOT/sys/class/dmi/id"
hardware=$(grep -s '^i-' "$dmi/board_asset_tag" || cat "$dmi/product_uuid" 2>/dev/null)
[ $# = 0 ] && exec echo "$hardware"
if [ "$hardware" = "$(cat "$lasting/adopted")" ]; then
  mkdir -p "$run" && echo $PPID >"$run/init" && cp "$lasting/launch.json" "$run/launch.json"
fi
exec "$@"
END
sh "$lasting/start" >"$lasting/adopted"
"""


def adoption_script(launch: Launch) -> str:
    """Returns the script that installs the guard on an adopted VM.

    It backdates `first-boot` to the VM's own, as the guard counts services that are newer than that
    file as the user's work.
    """
    return (
        f'{_PLACES}umask 022; mkdir -p "$lasting"\n'
        f'if [ -e "$bin/gpud-guard" ] || [ -e "$lasting/launch.json" ]; then\n{RESET}fi\n'
        'echo "$owner" >"$lasting/adopted-by"\n'
        f"{_START}"
        'touch -r "$GPUD_ROOT/etc/machine-id" "$lasting/first-boot" 2>/dev/null\n'
        + install_script(launch, starter='/bin/sh "${GPUD_ROOT}/var/lib/gpud/start" ')
    )


# Removes the guard. Scratch files that a stop saved and no boot has restored are the user's, so
# their backup folder stays.
RELEASE = f"""{_PLACES}\
[ "$(cat "$lasting/adopted-by" 2>/dev/null)" = "$owner" ] || exit 0
"$systemctl" stop gpud.service
"$systemctl" disable gpud.service
"$systemctl" stop {SHUTDOWN_UNIT} 2>/dev/null
rm -f "$GPUD_ROOT"/run/systemd/system/*.d/gpud.conf
[ ! -e "$lasting/{LINGERING}" ] || loginctl disable-linger "$(cat "$lasting/{LINGERING}")"
rm -f "$GPUD_ROOT/etc/systemd/system/gpud.service" "$GPUD_ROOT/etc/update-motd.d/99-gpud" \\
  "$bin/gpud" "$bin/gpud-guard" || refuse "its files could not be removed"
"$systemctl" daemon-reload
for each in "$lasting"/* "$GPUD_ROOT/run/gpud"; do
  [ "$each" = "$lasting/{BACKUPS}" ] || rm -rf "$each"
done
rmdir "$lasting/{BACKUPS}" 2>/dev/null
rmdir "$lasting" 2>/dev/null
exit 0
"""
