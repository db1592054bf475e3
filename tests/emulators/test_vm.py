import asyncio
import json
import os
import socket

import asyncssh
import psutil
import pytest

from gpud.clouds.aws.cloud import AwsCloud
from gpud.clouds.aws.settings import AwsSettings
from gpud.remote.bundle import guard_bundle
from tests.clouds.aws.shortcuts import REGION, cheapest
from tests.clouds.driving import launch_running, over_ssh, wait_for
from tests.clouds.specs import LOGIN_KEY, new_spec
from tests.emulators.aws.fixtures import aws  # noqa: F401
from tests.emulators.vm import Disks, Hardware, Vm, require_vms
from tests.support.waiting import eventually

SCRATCH = "/mnt/scratch"


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def vm(port):
    require_vms(port)
    config = {
        "ssh_authorized_keys": [LOGIN_KEY.export_public_key().decode().strip()],
        "bootcmd": [["sh", "-c", 'echo booted >>"$GPUD_ROOT/home/ubuntu/boots"']],
    }
    disks = Disks()
    hardware = Hardware("NVIDIA L4", 2, 22_888, SCRATCH)
    vm = Vm(disks.folder("disk"), hardware, f"#cloud-config\n{json.dumps(config)}", port=port)
    yield vm
    vm.halt()
    disks.close()


@pytest.fixture
def run(vm, port):
    async def connect_and_run(address, command, key, options):
        trusted = [asyncssh.import_public_key(vm.host_key)], [], []
        async with asyncssh.connect(
            address,
            port,
            username="ubuntu",
            client_keys=[key],
            known_hosts=trusted,
            agent_path=None,
            config=None,
        ) as connection:
            return (await connection.run(command, check=True, **options)).stdout

    return lambda address, command, key=LOGIN_KEY, **options: asyncio.run(
        connect_and_run(address, command, key, options)
    )


def test_a_login_has_no_privilege_and_finds_only_the_stand_ins(vm, run):
    address = vm.boot()
    names = "poweroff shutdown systemctl sudo nvidia-smi"
    found = run(address, f"bash -lc 'command -v {names}'; touch made").split()
    assert [path.startswith(f"{vm.root}/usr/") for path in found] == [True] * 5
    assert (vm.home / "made").stat().st_uid == (os.geteuid() or 65534)
    assert set(run(address, "ls -A /run").split()) <= {"mount"}  # no way to systemd or D-Bus
    assert "pytest" not in run(address, "cat /proc/[0-9]*/cmdline")
    assert run(address, "tty", term_type="xterm").strip() == "/dev/pts/0"
    with pytest.raises(asyncssh.PermissionDenied):
        run(address, "true", key=asyncssh.generate_private_key("ssh-ed25519"))


def test_a_halt_ends_every_process_and_erases_only_the_scratch_disk(vm, run):
    first = vm.boot()
    run(first, f'touch "$GPUD_ROOT{SCRATCH}/lost"; setsid env -i sleep 999 >/dev/null 2>&1 &')
    started = psutil.Process(vm._init.pid).children(recursive=True)
    vm.halt()
    assert started and not [each for each in started if each.is_running()]
    second = vm.boot()
    assert second != first
    assert run(second, f'ls "$GPUD_ROOT{SCRATCH}"; cat boots') == "booted\nbooted\n"


def test_gpu_use_can_be_set(vm, run):
    address = vm.boot()
    vm.set_gpu(70)
    query = "nvidia-smi --query-gpu=name,utilization.gpu --format=csv,noheader"
    assert run(address, query) == "NVIDIA L4, 70 %\n" * 2


def test_a_closed_firewall_lets_no_one_in(vm, run):
    address = vm.boot(lets_ssh_in=False)
    with pytest.raises(ConnectionRefusedError):
        run(address, "true")


def test_the_real_guard_stops_an_idle_ec2_instance(aws, tmp_path):  # noqa: F811
    aws.run_vms()
    cloud = AwsCloud(AwsSettings(), tmp_path, aws.login)
    offer = cheapest(cloud.pricing.offers(REGION), "g6.xlarge")
    policy = new_spec(offer).policy
    running = launch_running(cloud, offer, policy=policy.with_idle(1, policy))
    eventually(lambda: cloud.host_keys(running))
    over_ssh(cloud, running, "gpud-guard install", input=guard_bundle().data, encoding=None)
    assert wait_for(cloud, running, "stopped").cause == "guest"
