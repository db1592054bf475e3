"""Reads an instance's console, and gives it a new login key through EC2 Instance Connect."""

import re
import shlex

from gpud.clouds.aws.connection import Connected
from gpud.clouds.aws.failures import ignoring
from gpud.clouds.aws.image_records import image_name
from gpud.clouds.aws.instances import find_record
from gpud.clouds.boot import host_keys_from_console, stop_record_from_console
from gpud.clouds.errors import Invalid, NotFound, Throttled
from gpud.clouds.interface import Instance, StopRecord

_NEARLY_FULL_CONSOLE = 60_000  # EC2 keeps the last 64 KB
# EC2 takes a key for any instance, and only the image's name tells whether sshd will ask for it.
_WITHOUT_INSTANCE_CONNECT = re.compile(
    r"^(debian|rocky|fedora|rhel|suse|centos|almalinux)"
    r"|^(al2023|amzn2)-ami-(minimal|ecs)"
    r"|ubuntu\D*1[468]\.04"
)

# Instance Connect leaves a key in the instance's metadata, where the image's own script reads it.
_READ_SENT_KEYS = """\
import getpass, json, sys
from urllib.request import ProxyHandler, Request, build_opener
with open(sys.argv[1]) as launch:
    base = json.load(launch).get("metadata_url", sys.argv[2]) + "/latest/"
def ask(path, method, header, value):
    request = Request(base + path, headers={"X-aws-ec2-metadata-" + header: value}, method=method)
    return build_opener(ProxyHandler({})).open(request, timeout=4).read().decode()
token = ask("api/token", "PUT", "token-ttl-seconds", "60")
print(ask("meta-data/managed-ssh-keys/active-keys/%s/" % getpass.getuser(), "GET", "token", token))
"""


def read_sent_keys_command(metadata_url: str) -> str:
    script, url = shlex.quote(_READ_SENT_KEYS), shlex.quote(metadata_url)
    return f'"$GPUD_ROOT/usr/bin/python3" -I -c {script} "$GPUD_ROOT/run/gpud/launch.json" {url}'


class Access(Connected):
    def host_keys(self, instance: Instance) -> list[str]:
        latest = self._console(instance, is_latest=True)
        keys = host_keys_from_console(latest or "")
        if not keys and (latest is None or len(latest) > _NEARLY_FULL_CONSOLE):
            keys = host_keys_from_console(self._console(instance, is_latest=False) or "")
        return keys

    def stop_record(self, instance: Instance) -> StopRecord | None:
        for is_latest in (True, False):
            if text := self._console(instance, is_latest):
                return stop_record_from_console(text, instance.tags.token)
        return None

    def authorize_key(self, instance: Instance, public_key: str) -> None:
        public_key = public_key.strip()
        with self._connection.ec2(instance.region) as ec2:
            record = find_record(ec2, instance.id)
            name = image_name(ec2, record)
        if (state := record["State"]["Name"]) != "running":
            error = Throttled if state == "pending" else Invalid
            raise error(
                f"{instance.id} is {state}, and only a running instance can be given a key."
            )
        obstacle = None
        if record.get("MetadataOptions", {}).get("HttpEndpoint") == "disabled":
            obstacle = "its metadata service is turned off"
        elif _WITHOUT_INSTANCE_CONNECT.search(name.lower()):
            obstacle = f"its image, {name!r:.130}, comes without it"
        if obstacle:
            raise Invalid(
                f"EC2 Instance Connect cannot give {instance.id} a key, as {obstacle}. Log in "
                f"another way and add this line to ~{instance.user}/.ssh/authorized_keys: "
                f"{public_key}"
            )
        with self._connection.using("ec2-instance-connect", instance.region) as client:
            reply = client.send_ssh_public_key(
                InstanceId=instance.id, InstanceOSUser=instance.user, SSHPublicKey=public_key
            )
        if not reply.get("Success"):
            raise Throttled(f"EC2 Instance Connect did not take the key for {instance.id}.")

    def _console(self, instance: Instance, is_latest: bool) -> str | None:
        """Reads the live console, or else the copy that EC2 posts after a start or a stop.

        None for the first where the type is older than Nitro, and has only the second.
        """
        refusals = [Invalid] if is_latest else []  # AWS documents no code for this refusal.
        with self._connection.ec2(instance.region) as ec2, ignoring(*refusals):
            with ignoring(NotFound):  # A new instance may not be listed yet.
                reply = ec2.get_console_output(InstanceId=instance.id, Latest=is_latest)
                return reply.get("Output", "")
            return ""
        return None
