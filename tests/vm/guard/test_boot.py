import json
import subprocess

import pytest
from msgspec.structs import replace

from gpud.clouds.boot import (
    CloudEndpoints,
    boot_script,
    cloud_config,
    compressed,
    host_keys_from_console,
    stop_record_from_console,
)
from gpud.clouds.interface import StopRecord
from gpud.policy.stop_reasons import StopReason
from tests.support.needs import program
from tests.support.waiting import eventually
from tests.vm.guard.contained import DEFAULT, HOST_KEY, NO_CLOUD, SCRATCH, launch_spec

BEGIN, END = "-----BEGIN SSH HOST KEY KEYS-----", "-----END SSH HOST KEY KEYS-----"


def test_the_user_data_fits_with_room_to_spare():
    rsa_4096 = "ssh-rsa " + "A" * 716 + " ada@laptop"
    user_data = cloud_config(
        launch_spec(public_key=rsa_4096), [SCRATCH], CloudEndpoints(name="aws")
    )
    assert len(compressed(user_data)) < 15_000  # of 16,384


def test_the_user_data_holds_no_hook():
    policy = replace(DEFAULT, before_stop="upload --key hush", on_warning="mail --key hush")
    assert "hush" not in cloud_config(launch_spec(policy), [], NO_CLOUD)


def test_the_farewell_is_the_last_whole_one_of_that_instance():
    def said(instance, reason, at=5):
        return f"gpud-farewell {json.dumps({'instance': instance, 'at': at, 'reason': reason})}\r\n"

    console = said("a", "first") + "[ 9.1] " + said("a", "second", 7) + said("b", "other")
    console += said("a", "x" * 501) + said("a", "cut short")[:-9]
    assert stop_record_from_console(console, "a") == StopRecord(7, StopReason("other", "second"))
    assert stop_record_from_console(console, "c") is None
    assert stop_record_from_console(console + "\n" + said("a", None), "a") is None


def test_the_user_data_holds_the_key_and_the_script():
    header, body = cloud_config(launch_spec(), [SCRATCH], NO_CLOUD).split("\n", 1)
    assert header == "#cloud-config"
    assert json.loads(body) == {
        "ssh_authorized_keys": ["ssh-ed25519 AAAA gpud"],
        "bootcmd": [["sh", "-c", boot_script(launch_spec(), [SCRATCH], NO_CLOUD)]],
    }


def test_the_script_never_waits_for_its_unit(vm):
    vm.boot(start=False)
    calls = (vm.root / "run/systemctl.log").read_text().splitlines()
    assert calls == ["enable gpud.service", "start --no-block gpud.service"]


def test_settings_stay_text(vm):
    token = "a'b\"$(touch ran)`touch ran`%s\\n"
    assert vm.boot(start=False, token=token).instance == token
    assert not (vm.root / "ran").exists()


def test_a_slice_of_a_gpu_is_one_gpu(vm):
    assert vm.boot(start=False, gpu_count=0.125).gpu_count == 1


def test_a_step_that_fails_leaves_the_last_boots_files_and_still_starts_the_unit(vm):
    vm.boot(start=False)
    failsafe = vm.root / "var/lib/gpud/gpud-failsafe.pyz"
    whole = failsafe.read_bytes()
    vm.stand_in("usr/bin/python3", "echo half; exit 1")
    vm.boot(start=False)
    assert failsafe.read_bytes() == whole
    assert "start" in (vm.root / "run/systemctl.log").read_text()


def test_systemd_accepts_the_unit(vm):
    vm.boot(start=False)
    unit = vm.root / "etc/systemd/system/gpud.service"
    result = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True)
    assert result.returncode == 0 and b"gpud.service" not in result.stderr


def test_every_boot_prints_the_host_keys(vm):
    console = vm.root / "dev/console"
    vm.boot()
    eventually(lambda: host_keys_from_console(console.read_text()) == [HOST_KEY])
    vm.write("etc/ssh/ssh_host_ed25519_key.pub", "ssh-ed25519 AAAAnew root@lab\n")
    vm.boot()
    eventually(lambda: host_keys_from_console(console.read_text()) == ["ssh-ed25519 AAAAnew"])


@pytest.mark.parametrize(
    ("console", "keys"),
    [
        ("ssh-rsa AAAAoutside\n", []),
        (f"{BEGIN}\nssh-rsa AAAAcut\n", []),
        (f"{BEGIN}\nssh-rsa AAAAold\n{END}\n{BEGIN}\nssh-rsa AAAAcut\n", ["ssh-rsa AAAAold"]),
        (f"{BEGIN}\nssh-rsa AAAAcut\n{BEGIN}\nssh-rsa AAAAnew=\n{END}", ["ssh-rsa AAAAnew="]),
        (
            f"[ 21.3] cloud-init[901]: {BEGIN}\r\n"
            "[ 21.3] cloud-init[901]: ecdsa-sha2-nistp256 AAAAone= root@ip-10-0-0-5\r\n"
            "[  OK  ] Started a service.\r\n"
            "ssh-rsa AAAAhalf[ 21.4] nvidia: loaded\r\nrest root@ip-10-0-0-5\r\n"
            f"ssh-ed25519 AAAAtwo\r\n{END}\r\n",
            ["ecdsa-sha2-nistp256 AAAAone=", "ssh-ed25519 AAAAtwo"],
        ),
    ],
)
def test_host_keys_come_from_the_last_whole_block(console, keys):
    assert host_keys_from_console(console) == keys
