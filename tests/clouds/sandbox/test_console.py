"""What a person, or the cloud itself, does to a VM behind gpud's back."""

import asyncio

import asyncssh
import pytest

from gpud.clouds.errors import Invalid
from gpud.clouds.sandbox import cloud, controls
from gpud.errors import GpudError, UsageError
from tests.clouds.sandbox.rig import OWNER, REGION, new_tags
from tests.clouds.sandbox.test_commands import gpud
from tests.support.waiting import eventually


def adopt_new(rig, options=""):
    rig.key.write_public_key(rig.base / "key.pub")
    assert "old-box is running" in gpud(rig, f"create old-box --key {rig.base}/key.pub {options}")
    [stranger] = rig.cloud.adoption.unmanaged_vms(REGION, OWNER)
    return rig.cloud.adoption.adopt(stranger, new_tags())


def test_a_vm_is_made_preempted_resized_restarted_and_deleted(rig):
    vm = adopt_new(rig, "--spot --type t4.small")
    assert (vm.instance_type, vm.market, vm.can_stop) == ("t4.small", "spot", True)
    assert not (rig.root(vm) / "var/lib/gpud").exists()
    with pytest.raises(UsageError, match="already has a VM"):
        controls.create_vm(rig.folder, "lab", "")
    with pytest.raises(GpudError, match="gpud sandbox stop lab"):
        gpud(rig, "resize lab l4.small")
    controls.preempt(rig.folder, "lab", notice_s=0)
    with pytest.raises(UsageError, match=r'Did you mean "l4\.small"'):
        gpud(rig, "resize lab l4.smal")
    gpud(rig, "resize old-box l4.small")
    gpud(rig, f"start {vm.id}")
    [vm] = rig.cloud.instances(REGION, OWNER)
    assert (vm.state, vm.cause, vm.instance_type) == ("running", None, "l4.small")
    assert "L4" in asyncio.run(rig.run(vm, "nvidia-smi -L"))
    gpud(rig, "stop lab")
    assert [(vm.state, vm.cause) for vm in rig.cloud.instances(REGION, OWNER)] == [
        ("stopped", "api")
    ]
    gpud(rig, "delete lab --yes")
    assert [each.kind for each in rig.cloud.resources(REGION, OWNER)] == ["disk"]


def test_an_ephemeral_vm_refuses_a_stop_and_a_power_off_ends_its_disk(rig):
    vm = adopt_new(rig, "--ephemeral")
    assert not vm.can_stop and not vm.disk_outlives
    with pytest.raises(Invalid, match="disk would be lost"):
        rig.cloud.stop(vm)
    with pytest.raises(GpudError, match="disk would be lost"):
        gpud(rig, "stop lab")
    (rig.root(vm) / "run/initctl").write_text("poweroff\n")
    eventually(lambda: not rig.cloud.instances(REGION, OWNER))
    assert rig.cloud.resources(REGION, OWNER) == []


async def test_a_key_that_was_let_in_lasts_only_if_the_login_keeps_it(shared, monkeypatch):
    rig, vm = shared
    key = asyncssh.generate_private_key("ssh-ed25519")
    monkeypatch.setattr(cloud, "KEY_LASTS_S", 0)
    rig.cloud.keys.authorize_key(vm, key.export_public_key().decode())
    with pytest.raises(asyncssh.PermissionDenied):
        await rig.connect(vm, key)
    (rig.root(vm) / "home/ubuntu/.ssh").mkdir(exist_ok=True)
    key.append_public_key(rig.root(vm) / "home/ubuntu/.ssh/authorized_keys")
    async with rig.connect(vm, key) as connection:
        assert (await connection.run("echo in")).stdout == "in\n"


def test_a_file_that_is_no_key_makes_no_vm(rig):
    (rig.base / "notes").write_text("hello\n")
    with pytest.raises(UsageError, match="not an SSH public key"):
        gpud(rig, f"create box --key {rig.base}/notes")
    assert controls.list_vms(rig.folder) == []
