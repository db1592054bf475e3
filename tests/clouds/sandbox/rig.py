"""A sandbox in a temporary folder, with the steps that most of its tests take."""

import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import asyncssh
import psutil

from gpud.clouds.interface import LaunchSpec
from gpud.clouds.sandbox import controls
from gpud.clouds.sandbox.cloud import SandboxCloud
from gpud.clouds.sandbox.settings import SandboxSettings
from gpud.clouds.tags import Tags
from gpud.settings import IdleWaits
from tests.support.needs import program
from tests.support.waiting import eventually

REGION = "sim-east"
OWNER = "ada"


def new_tags(name="lab", owner=OWNER):
    return Tags(
        owner=owner, machine_id="m1", machine_name=name, generation=1, token=str(uuid.uuid4())
    )


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Rig:
    def __init__(self, base):
        self.base = base
        self.home = base / "Application Support"  # macOS has a space in it too
        self.folder = self.home / "sandbox"
        self.cloud = SandboxCloud(SandboxSettings(), self.folder)
        self.key = asyncssh.generate_private_key("ssh-ed25519")
        (base / "key").touch(0o600)
        self.key.write_private_key(base / "key")

    def offer(self, instance_type="l4.small", market="spot", region=REGION):
        offers = self.cloud.pricing.offers(region)
        return next(o for o in offers if (o.instance_type, o.market) == (instance_type, market))

    def spec(self, offer=None, name="lab", image_id=None, disk_gb=None):
        return LaunchSpec(
            offer=offer or self.offer(),
            tags=new_tags(name),
            free_disk_gb=50,
            public_key=self.key.export_public_key().decode(),
            policy=IdleWaits().policy(),
            asked_at=0,
            image_id=image_id,
            disk_gb=disk_gb,
        )

    def up(self, *arguments, **options):
        return self.wait(self.cloud.launch(self.spec(*arguments, **options)), "running")

    def wait(self, instance, state):
        def reached():
            listed = self.cloud.instances(instance.region, OWNER)
            return [each for each in listed if each.id == instance.id and each.state == state]

        return eventually(reached)[0]

    def stop(self, instance):
        self.cloud.stop(instance)
        return self.wait(instance, "stopped")

    def start(self, instance):
        self.cloud.start(instance)
        return self.wait(instance, "running")

    def resource(self, kind):
        [found] = [each for each in self.cloud.resources(REGION, OWNER) if each.kind == kind]
        return found

    def view(self, instance):
        return next(vm for vm in controls.list_vms(self.folder) if vm.id == instance.id)

    def root(self, instance):
        return Path(self.view(instance).root)

    def host_keys(self, instance):
        return eventually(lambda: self.cloud.host_keys(instance))

    def connect(self, instance, key=None):
        pinned = [asyncssh.import_public_key(each) for each in self.host_keys(instance)]
        return asyncssh.connect(
            instance.address,
            instance.port,
            username=instance.user,
            client_keys=[key or self.key],
            known_hosts=(pinned, [], []),
            config=None,
            agent_path=None,
        )

    async def run(self, instance, command):
        async with self.connect(instance) as connection:
            return (await connection.run(command, check=True)).stdout

    def openssh(self, instance, name, *arguments, **options):
        """Run ssh, scp or sftp, which know the instance as `vm`."""
        (self.base / "known_hosts").write_text(f"vm {self.host_keys(instance)[0]}\n")
        (self.base / "ssh_config").write_text(
            f"HostName {instance.address}\nPort {instance.port}\nUser {instance.user}\n"
            f"IdentityFile {self.base}/key\nUserKnownHostsFile {self.base}/known_hosts\n"
            "HostKeyAlias vm\nStrictHostKeyChecking yes\nBatchMode yes\nIdentityAgent none\n"
        )
        command = [program(name), "-F", self.base / "ssh_config", *arguments]
        return subprocess.run(command, capture_output=True, **{"input": b"", **options})
