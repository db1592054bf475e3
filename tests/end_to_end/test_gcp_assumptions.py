"""The main job on GCP, with each assumption in docs/gcp.md turned the other way."""

import math

import pytest

from tests.support.clouds import gpud_on
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def gcp(tmp_path):
    with gpud_on(tmp_path, "gcp", more={"gcp": 'regions = ["us-central1"]'}) as (only,):
        yield only


def up_with_notes(gcp, gpu):
    lab = gcp.gpud.json("up", "lab", "--gpu", gpu, "--yes")
    gcp.gpud("ssh", "lab", "--", "echo kept > notes.txt")
    return lab


def notes_on(gcp, name="lab"):
    return gcp.gpud("ssh", name, "--", "cat", "notes.txt").stdout


def remove_all(gcp):
    for machine in gcp.gpud.client.status():
        gcp.gpud.client.remove(machine["name"])
    eventually(lambda: not gcp.gpud.client.status(), 60)
    assert gcp.leftovers() == []


def test_the_whole_job_takes_its_second_routes(gcp):
    gpud, emulator, conditions = gcp.gpud, gcp.emulator, gcp.emulator.conditions
    conditions.knows_api_versions = False
    conditions.takes_notice_duration = False
    conditions.has_attributes_while_stopped = False
    conditions.mounts_local_ssd = False
    conditions.refuses_os_login_off = False
    conditions.relabels_stopped_vms = False
    conditions.default_image_gb = 200
    conditions.constraints |= {"compute.requireOsLogin", "compute.requireShieldedVm"}
    conditions.denied.add("orgpolicy.policy.get")
    conditions.unreachable.add("asia-east1-a")
    emulator.delays.old_host_keys = math.inf
    emulator.storage.throttled_snapshots = 1

    assert up_with_notes(gcp, "A100-80GB")["disk_gb"] > 200
    gpud("set", "lab", "--idle", "3s")
    gpud.kill_daemon()
    eventually(lambda: gcp.running() == [False], 60)
    gpud("daemon", "start")
    assert "powered off from inside" in gpud.wait_for("stopped")["reason"]
    gpud("up", "lab", "--idle", "10m", "--yes")
    assert notes_on(gcp) == "kept\n"

    gpud("stop", "lab", "--yes")
    gpud("image", "save", "lab", "notes", "--yes")
    gpud("up", "copy", "--image", "notes", "--gpu", "L4", "--yes")
    assert notes_on(gcp, "copy") == "kept\n"
    gpud("image", "rm", "notes", "--yes")
    remove_all(gcp)


def test_a_v100_with_no_console_and_a_preemption_that_comes_without_its_notice(gcp):
    gpud, emulator = gcp.gpud, gcp.emulator
    emulator.conditions.has_console = emulator.conditions.gives_notice_duration = False
    emulator.delays.notice = math.inf
    lab = up_with_notes(gcp, "V100")
    emulator.interrupt(emulator.instances()[0].id)
    assert gpud.wait_for("stopped")["reason"] == "the cloud preempted it"

    gcp.fill(lab["zone"])
    assert gpud.json("up", "lab", "--yes")["zone"] != lab["zone"]
    assert notes_on(gcp) == "kept\n"
    remove_all(gcp)


def test_each_refusal_is_named_and_costs_neither_work_nor_money(gcp):
    gpud, conditions = gcp.gpud, gcp.emulator.conditions
    up = ("up", "lab", "--gpu", "L4", "--yes")
    conditions.further_permissions = {"instances.insert": "compute.unheardOf.create"}
    assert "compute.unheardOf.create" in gpud(*up, status=1).stderr
    assert gcp.running() == []

    conditions.further_permissions = {"instances.start": "compute.unheardOf.start"}
    conditions.constraints.add("compute.managed.disableGuestAttributesAccess")
    gcp.emulator.delays.old_host_keys = 1  # so only the console can give the new ones
    up_with_notes(gcp, "L4")
    gpud("stop", "lab", "--yes")
    assert "compute.unheardOf.start" in gpud(*up, status=1).stderr
    assert gcp.running() == [False]

    conditions.further_permissions = {"disks.delete": "compute.unheardOf.delete"}
    gpud(*up)
    assert notes_on(gcp) == "kept\n"
    gpud.client.remove("lab")
    eventually(lambda: "compute.unheardOf.delete" in (gpud.machine()["alert"] or ""))
    assert gcp.running() == []
    conditions.further_permissions = {}
    remove_all(gcp)

    conditions.accelerator_series_need_no_cpus = False
    conditions.quotas["", "CPUS_ALL_REGIONS"] = 0
    assert "CPUS_ALL_REGIONS" in gpud(*up, status=1).stderr
    remove_all(gcp)


def test_an_adopted_vm_that_a_stop_deletes_leaves_its_disk(gcp):
    gpud, emulator = gcp.gpud, gcp.emulator
    emulator.conditions.stop_spares_vms_set_to_delete = False
    spot = {"provisioningModel": "SPOT", "automaticRestart": False}
    action = {"instanceTerminationAction": "DELETE", "onHostMaintenance": "TERMINATE"}
    box = emulator.add_stranger("box", scheduling=spot | action)
    gpud("adopt", "box", "--yes")
    gpud.client.stop("box")
    eventually(lambda: gcp.running() == [], 60)
    assert box in gcp.leftovers()
