"""Commands that Azure's agent runs as root in a VM, for when gpud cannot log in."""

import re
import shlex
import time

from gpud.clouds.azure import compute
from gpud.clouds.azure.connection import VERDICT_WAIT_S, Connection, Headers
from gpud.clouds.azure.failures import failure
from gpud.clouds.azure.records import LOGIN_NAME, dig
from gpud.clouds.boot import host_keys_from_console
from gpud.clouds.errors import Invalid, Throttled
from gpud.clouds.interface import Instance

# Azure reports success whatever the script's exit status, so each ends by printing its result.
_ADD_KEY = """\
set -e
home=$(awk -F: -v user={user} '$1 == user {{ print $6 }}' "$GPUD_ROOT/etc/passwd")
[ -d "$home" ] || {{ echo 'that user has no home' >&2; exit 1; }}
umask 077
keys="$home/.ssh/authorized_keys"
mkdir -p "$home/.ssh"
grep -qsxF {key} "$keys" || printf '\\n%s\\n' {key} >>"$keys"
chown --reference="$home" "$home/.ssh" "$keys"
echo gpud-key-added
"""
_PRINT_HOST_KEYS = """\
echo '-----BEGIN SSH HOST KEY KEYS-----'
cut -d ' ' -f 1,2 "$GPUD_ROOT"/etc/ssh/ssh_host_*_key.pub
echo '-----END SSH HOST KEY KEYS-----'
"""
_PRINT_USERS = """\
awk -F: '$3 >= 1000 && $3 < 60000 && $7 !~ /(nologin|false)$/ { print "gpud-user " $1 }' \\
  "$GPUD_ROOT/etc/passwd"
"""


class Agent:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._under_way: dict[tuple[str, str], Headers] = {}  # by VM and script

    def let_in(self, instance: Instance, public_key: str) -> None:
        key = " ".join(public_key.split()[:2])
        script = _ADD_KEY.format(user=shlex.quote(instance.user), key=shlex.quote(key))
        if "gpud-key-added" not in (said := self._run(instance.id, script)):
            complaint = said.rpartition("[stderr]")[2].strip()
            raise Invalid(
                f"{instance.short_id} took no key for {instance.user}: {complaint!r:.200}."
            )

    def host_keys(self, vm_id: str) -> list[str]:
        return host_keys_from_console(self._run(vm_id, _PRINT_HOST_KEYS))

    def first_user(self, vm_id: str) -> str | None:
        found = re.search(rf"(?m)^gpud-user ({LOGIN_NAME})$", self._run(vm_id, _PRINT_USERS))
        return found[1] if found else None

    def _run(self, vm_id: str, script: str) -> str:
        """Its output. One that is slow is taken up by the next call, and not begun again."""
        from azure.mgmt.compute.models import RunCommandInput

        rest, deadline = self._connection.rest, time.monotonic() + VERDICT_WAIT_S
        if (headers := self._under_way.pop((vm_id, script), None)) is None:
            command = RunCommandInput(command_id="RunShellScript", script=script.splitlines())
            with self._connection.compute() as client:
                headers = compute.begin(client.virtual_machines.begin_run_command, vm_id, command)
        if (error := rest.outcome(headers, deadline)) is None:
            self._under_way[vm_id, script] = headers
            raise Throttled("Azure's agent in the VM has not answered yet.")
        if error:
            raise failure(error)
        result = rest.get(link) if (link := headers.get("Location")) else {}
        return "\n".join(dig(each, "message") or "" for each in result.get("value") or ())
