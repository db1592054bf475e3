"""Lost state, a new key, sweep, adopt and release, through the real commands."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import asyncssh
import pytest

from gpud.clouds.sandbox import controls
from gpud.clouds.sandbox.disk import HOME, INIT_PIPE
from gpud.local.own_login import fingerprint
from tests.support.clouds import gpud_on
from tests.support.homes import SANDBOX, throwaway_gpud
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(300)

EMULATED = ["aws", "azure", "gcp"]


def add_stranger(cloud, name):
    """As a person does in the console."""
    if cloud.name == "sandbox":
        controls.create_vm(cloud.gpud.sandbox, name, "")
    elif cloud.name == "aws":
        from tests.clouds.aws.shortcuts import REGION, launch_by_hand, ssh_group

        aws = cloud.emulator
        zone = aws.catalog.sold(REGION)["g6.xlarge"][0]
        launch_by_hand(
            aws,
            SimpleNamespace(region=REGION, zone=zone, instance_type="g6.xlarge", arch="x86_64"),
            TagSpecifications=[
                {"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": name}]}
            ],
            NetworkInterfaces=[{"DeviceIndex": 0, "Groups": [ssh_group(aws)]}],
        )
    else:
        cloud.emulator.add_stranger(name)


def edit_database(gpud, statement):
    gpud("daemon", "stop")
    with closing(sqlite3.connect(gpud.home.database)) as db, db:
        db.execute(statement)


@pytest.mark.parametrize("name", ["sandbox", *EMULATED])
def test_scenario_12_lost_state_a_new_key_sweep_adopt_and_release(tmp_path, name):
    more = {"aws": 'regions = ["us-east-1", "us-east-2"]'}
    with gpud_on(tmp_path, name, more=more) as (cloud,):
        gpud, client = cloud.gpud, cloud.gpud.client
        gpud("up", "lab", "--gpu", cloud.gpu, "--idle", "3h", "--yes")
        before = client.set_policy("lab", {"before_stop": "true"})
        gpud("ssh", "lab", "--", "echo kept > notes.txt")
        gpud("image", "save", "lab", "base", "--yes")
        add_stranger(cloud, "lab-old")

        gpud("daemon", "stop")
        gpud.home.database.write_bytes(b"spoilt " * 1000)
        gpud.home.login_key.write_text("")
        assert "state.db.damaged-" in gpud("status").stderr
        assert gpud("ssh", "lab", "--", "cat", "notes.txt").stdout == "kept\n"
        shutil.rmtree(gpud.home.login_key.parent)
        gpud("ssh", "lab", "--", "true")
        eventually(lambda: client.set_policy("lab", {}) == before)
        assert [(each["name"], each["state"]) for each in client.images()] == [("base", "ready")]

        edit_database(gpud, "DELETE FROM images")
        listed = gpud.json("sweep", "--yes")
        assert (listed["leftovers"], [each["name"] for each in client.images()]) == ([], ["base"])
        assert [each["name"] for each in listed["strangers"]] == ["lab-old"]

        gpud("adopt", "lab-old", status=2)
        assert gpud.json("adopt", "lab-old", "--name", "old", "--yes")["activity"]
        assert "never deletes" in gpud("rm", "old", "--yes", status=1).stderr
        root = Path(gpud("ssh", "old", "--", "echo $GPUD_ROOT").stdout.strip())
        client.set_policy("old", {"idle": "2s"})
        assert gpud.wait_for("stopped", "old")["reason"].startswith("idle")
        gpud("up", "old", "--idle", "1h", "--yes")
        gpud("release", "old", "--yes")
        assert [each["name"] for each in client.status()] == ["lab"]
        assert [each["name"] for each in client.leftovers()["strangers"]] == ["lab-old"]
        assert [
            each for each in ("var/lib/gpud", "usr/local/bin/gpud") if (root / each).exists()
        ] == []
        assert not any(" gpud" in each.read_text() for each in root.rglob("authorized_keys"))

        forgetting = "json_set(record, '$.instance', null, '$.disk', null)"
        edit_database(gpud, f"UPDATE machines SET record = {forgetting}")
        listed = gpud.json("sweep", "--yes")
        assert {"instance", "disk"} <= {each["kind"] for each in listed["leftovers"]}
        assert sum(each["cost_per_month"] for each in listed["leftovers"]) > 0
        assert listed["deleted"] == []  # it is running
        ids = [each["id"] for each in listed["leftovers"]]
        assert len(gpud.json("sweep", *ids, "--yes")["deleted"]) == len(ids)


def test_a_box_needs_a_vouched_key_and_stops_only_by_its_command(gpud, tmp_path):
    key = asyncssh.generate_private_key("ssh-ed25519")
    key.write_private_key(key_file := tmp_path / "key")
    key_file.chmod(0o600)
    vm = controls.create_vm(gpud.sandbox, "box", key.export_public_key().decode())
    root = Path(vm.root)
    gpud.environment["HOME"] = str(tmp_path)
    host_key = (root / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
    adopt = "adopt", f"ssh://ada@127.0.0.1:{vm.port}", "--name", "box", "--key", key_file, "--yes"
    assert fingerprint(host_key) in gpud(*adopt, status=2).stderr
    assert "not the one given" in gpud(*adopt, "--fingerprint", "SHA256:abc", status=1).stderr
    assert (gpud.client.status(), list(root.rglob("authorized_keys"))) == ([], [])

    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{vm.port} {host_key}")
    gpud(*adopt, "--stop-command", "touch asked-to-stop")
    assert [each["name"] for each in gpud.machine("box")["gpus"]] == ["NVIDIA L4"]
    guard_files = {each: each.read_bytes() for each in root.rglob("launch.json")}
    keys = next(root.rglob("authorized_keys")).read_text()
    assert "already your machine box" in gpud(*adopt, status=2).stderr
    with throwaway_gpud(tmp_path / "bob", SANDBOX.replace("tester", "bob")) as colleague:
        colleague.environment["HOME"] = str(tmp_path)
        assert "another owner's gpud has adopted it" in colleague(*adopt, status=1).stderr
    assert {each: each.read_bytes() for each in root.rglob("launch.json")} == guard_files
    assert next(root.rglob("authorized_keys")).read_text() == keys
    gpud.client.set_policy("box", {"idle": "2s"})
    gpud.kill_daemon()
    controls.stop_vm(gpud.sandbox, "box")
    controls.start_vm(gpud.sandbox, "box")
    asked = root / HOME / "asked-to-stop"
    asked.unlink(missing_ok=True)
    assert "enable gpud.service" in (root / "var/log/systemctl.log").read_text()
    (root / INIT_PIPE).write_text("start gpud.service\n")  # as systemd does with an enabled unit
    eventually(asked.exists)
    assert [each.state for each in controls.list_vms(gpud.sandbox)] == ["running"]


def test_damage_that_shows_only_on_reading_is_mended_by_the_running_daemon(gpud):
    offers = len(gpud.client.offers({})["offers"])
    edit_database(gpud, "UPDATE prices SET prices = x'c1'")
    gpud("offers", status=1)
    eventually(lambda: list(gpud.home.folder.glob("state.db.damaged-*")))
    assert len(gpud.json("offers")) == offers
    assert "damaged" in gpud.client.notices()[0]


def test_one_vm_is_adopted_once_under_any_spelling_and_its_clone_is_another(gpud, tmp_path):
    key = asyncssh.generate_private_key("ssh-ed25519")
    key.write_private_key(key_file := tmp_path / "key")
    key_file.chmod(0o600)
    gpud.environment["HOME"] = str(tmp_path)
    public_key = key.export_public_key().decode()
    gpud("up", "own", "--yes")
    box, clone = (controls.create_vm(gpud.sandbox, name, public_key) for name in ("box", "clone"))
    own = next(vm for vm in controls.list_vms(gpud.sandbox) if vm.machine == "own")

    def adopt(vm, name, host, status=0):
        host_key = Path(vm.root, "etc/ssh/ssh_host_ed25519_key.pub").read_text()
        target = f"ssh://ada@{host}:{vm.port}" if host else vm.id
        its_key = gpud.home.login_key if vm is own else key_file
        options = "--name", name, "--key", its_key, "--fingerprint", fingerprint(host_key), "--yes"
        return gpud("adopt", target, *options, status=status).stderr

    def files(vm):
        found = [*Path(vm.root).rglob("launch.json"), *Path(vm.root).rglob("authorized_keys")]
        return {each: each.read_bytes() for each in found}

    adopt(box, "box", "127.0.0.1")
    before = files(box) | files(own)
    for vm, host in ((box, "localhost"), (box, None), (own, "localhost")):
        name = "own" if vm is own else "box"
        assert f"already your machine {name}" in adopt(vm, "again", host, status=2)
    assert before.items() <= (files(box) | files(own)).items()

    for folder in ("var/lib/gpud", "usr/local/bin"):
        paths = Path(own.root, folder), Path(clone.root, folder)
        shutil.copytree(*paths, symlinks=True, dirs_exist_ok=True)
    adopt(clone, "clone", "127.0.0.1")
    assert {each["name"]: each["activity"] != "unknown" for each in gpud.client.status()} == (
        dict.fromkeys(("box", "clone", "own"), True)
    )
