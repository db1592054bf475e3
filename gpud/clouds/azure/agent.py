"""Commands that Azure's agent runs as root in a VM, for when gpud cannot log in."""

import re
import shlex
import time

from gpud.clouds.azure import compute
from gpud.clouds.azure.connection import VERDICT_WAIT_S, Connection, Headers
from gpud.clouds.azure.failures import failure
from gpud.clouds.azure.records import LOGIN_NAME, dig
from gpud.clouds.boot import host_keys_from_console
from gpud.clouds.errors import Invalid, OutcomeUnknown, Throttled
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
# Until cloud-init has finished, a new VM's disk may hold the keys of its image's source.
_AWAIT_OWN_KEYS = """\
run="$GPUD_ROOT/run/cloud-init" waited=0
while [ -e "$run/status.json" ] && [ ! -e "$run/result.json" ]; do
  [ $((waited += 1)) -le 180 ] || exit 0
  sleep 1
done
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
_QUICK_AGENT_S = 5


class Agent:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._under_way: dict[tuple[str, str], Headers] = {}  # by VM and script

    def authorize_key(self, instance: Instance, public_key: str) -> None:
        key = " ".join(public_key.split()[:2])
        script = _ADD_KEY.format(user=shlex.quote(instance.user), key=shlex.quote(key))
        if "gpud-key-added" not in (said := self._run(instance.id, script)):
            complaint = said.rpartition("[stderr]")[2].strip()
            raise Invalid(
                f"{instance.short_id} took no key for {instance.user}: {complaint!r:.200}."
            )

    def host_keys(self, vm_id: str, is_new: bool) -> list[str]:
        """Never waits long for the agent, as callers poll this and a stop would queue behind it."""
        script = _AWAIT_OWN_KEYS * is_new + _PRINT_HOST_KEYS
        wait_s = 0 if (vm_id, script) in self._under_way else _QUICK_AGENT_S
        return host_keys_from_console(self._run(vm_id, script, wait_s))

    def first_user(self, vm_id: str) -> str | None:
        found = re.search(rf"(?m)^gpud-user ({LOGIN_NAME})$", self._run(vm_id, _PRINT_USERS))
        return found[1] if found else None

    def _run(self, vm_id: str, script: str, wait_s: float | None = None) -> str:
        """Runs a script and returns its output.

        If it is slow, the next call resumes waiting for it and does not run it again.
        """
        from azure.mgmt.compute.models import RunCommandInput

        rest, key = self._connection.rest, (vm_id, script)
        deadline = time.monotonic() + (VERDICT_WAIT_S if wait_s is None else wait_s)
        if (headers := self._under_way.pop(key, None)) is None:
            command = RunCommandInput(command_id="RunShellScript", script=script.splitlines())
            headers = compute.begin(self._connection, "run_command", vm_id, command)
        try:
            if (error := rest.outcome(headers, deadline)) is None:
                raise Throttled(
                    "Azure's agent in the VM has not answered yet, which can take 5 minutes."
                )
        except (OutcomeUnknown, Throttled):
            self._under_way[key] = headers
            raise
        if error:
            raise failure(error)
        result = rest.get(link) if (link := headers.get("Location")) else {}
        return "\n".join(dig(each, "message") or "" for each in result.get("value") or ())
