"""The real commands, daemon, SSH and guard, on each cloud."""

import pytest

from tests.support.clouds import gpud_on
from tests.support.needs import reference_file
from tests.support.waiting import eventually


@pytest.mark.parametrize("name", ["sandbox", "aws"])
def test_up_takes_the_cheapest_real_row_and_the_next_when_that_region_is_full(tmp_path, name):
    catalog = reference_file("prices/aws_skypilot_catalog_excerpt.csv")
    more = {"sandbox": f'catalog = "{catalog}"', "aws": 'regions = ["us", "eu"]'}
    with gpud_on(tmp_path, name, more=more) as (cloud,):
        gpud = cloud.gpud
        if name == "aws":
            cloud.emulator.catalog.regions.append("eu-south-2")  # an opt-in region
        offers = gpud.json("offers", "--gpu", "L4")
        assert min(each["price_per_hour"] for each in offers) == 0.2568
        first = gpud.json("up", "first", "--gpu", "L4", "--yes")
        assert (first["region"], first["instance_type"]) == ("us-east-2", "g6.xlarge")
        assert (first["price_per_hour"], first["guarded"]) == (0.2568, True)

        cloud.fill("us-east-2")
        lab = gpud.json("up", "lab", "--gpu", "L4", "--yes")
        assert (lab["region"], lab["price_per_hour"]) == ("eu-south-2", 0.2867)


def test_scenario_4_it_stops_when_idle_with_or_without_the_daemon_and_keeps_its_disk(cloud):
    gpud = cloud.gpud
    gpud("up", "lab", "--gpu", cloud.gpu, "--yes")
    eventually(lambda: gpud.machine()["guarded"])
    gpud("ssh", "lab", "--", "echo kept > notes.txt")
    gpud("set", "lab", "--idle", "2s")
    assert gpud.wait_for("stopped")["reason"].startswith("idle")
    assert cloud.running() == [False]

    gpud("up", "lab", "--idle", "10m", "--yes")
    assert gpud("ssh", "lab", "--", "cat", "notes.txt").stdout == "kept\n"
    gpud("set", "lab", "--idle", "4s")
    gpud.kill_daemon()
    eventually(lambda: cloud.running() == [False])
    gpud("daemon", "start")
    assert gpud.wait_for("stopped")["reason"].startswith("idle for 4")
    assert cloud.running() == [False]
    assert gpud.json("cost")[0]["compute"] > 0

    gpud("rm", "lab", "--yes")
    assert cloud.leftovers() == []


def test_scenario_22_a_preemption_runs_the_hook_and_up_brings_the_machine_back(cloud):
    gpud = cloud.gpud
    gpud("up", "lab", "--gpu", cloud.gpu, "--idle", "60s", "--yes")
    gpud("set", "lab", "--before-stop", "echo saved > notes.txt")
    eventually(lambda: gpud.machine()["activity"] == "idle")
    cloud.preempt()
    assert gpud.wait_for("stopped")["reason"] == "the cloud preempted it"

    gpud("up", "lab", "--yes")
    assert gpud("ssh", "lab", "--", "cat", "notes.txt").stdout == "saved\n"
    eventually(lambda: not gpud.machine()["old_disks"])
    assert cloud.running() == [True]


def test_one_up_fails_over_from_one_cloud_to_another(tmp_path):
    with gpud_on(tmp_path, "aws", "azure", "gcp") as clouds:
        gpud = clouds[0].gpud
        offers = gpud.json("offers", "--gpu", "T4")
        *full, last = dict.fromkeys(each["cloud"] for each in offers if not each["skipped"])
        assert len(full) == 2
        for cloud in clouds:
            for region in cloud.regions * (cloud.name in full):
                cloud.fill(region)
        assert gpud.json("up", "lab", "--gpu", "T4", "--max-price", "1", "--yes")["cloud"] == last
        eventually(lambda: not any(each.leftovers() for each in clouds if each.name in full), 60)


def test_doctor_checks_an_account_without_spending_and_proves_it_on_request(cloud, tmp_path):
    gpud, report = cloud.gpud, tmp_path / "report.json"
    findings = gpud.json("doctor", "--gpu", cloud.gpu)
    assert {"login", "permissions", "quota", "network", "image"} <= {f["topic"] for f in findings}
    assert cloud.leftovers() == []
    steps = gpud.json(
        "doctor", "--launch", cloud.name, "--gpu", cloud.gpu, "--report", str(report), "-y"
    )
    assert [step["is_fine"] for step in steps] == [True] * 6
    assert cloud.leftovers() == []
    secrets = [findings[1]["detail"].removeprefix("account "), *cloud.login.values()]
    assert [each for each in secrets if each in report.read_text() and each != "sandbox"] == []


def test_scenario_35_one_clouds_expired_login_leaves_the_others_alone_and_recovers(tmp_path):
    with gpud_on(tmp_path, "azure", "sandbox") as (azure, _):
        gpud = azure.gpud
        gpud("up", "lab", "--cloud", "azure", "--gpu", "T4", "--yes")
        azure.emulator.user.is_expired = True
        gpud.client.stop("lab")
        eventually(lambda: gpud.machine()["alert"])
        assert gpud.json("up", "other", "--gpu", "T4", "--yes")["cloud"] == "sandbox"
        (notice,) = [each["message"] for each in gpud.client.events() if each["kind"] == "alert"]
        assert notice.endswith("Still billing: lab.")
        azure.emulator.user.is_expired = False
        assert gpud.wait_for("stopped")["alert"] is None


def test_scenario_11_an_azure_vm_that_is_only_powered_off_is_deallocated(tmp_path):
    with gpud_on(tmp_path, "azure") as (azure,):
        azure.gpud("up", "lab", "--gpu", "T4", "--yes")
        (vm,) = azure.emulator.instances()
        with azure.emulator.holding_reply("virtualMachines/deallocate/action") as asked:
            azure.emulator.power_off(vm.id)
            assert asked.wait(60)
            assert "still billing" in azure.gpud.machine()["reason"]
        azure.gpud.wait_for("stopped")
        assert vm.power == "deallocated"
