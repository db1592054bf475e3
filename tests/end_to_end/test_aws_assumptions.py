"""The main job on an AWS that does not behave as docs/aws.md assumes, through the real commands."""

import json
from datetime import UTC, datetime
from pathlib import Path

from tests.emulators.aws.conditions import KEY_DENIED, VOLUME_LIMIT
from tests.support.waiting import eventually

POLICY = Path(__file__).parents[2] / "docs/permissions/aws.json"


def up_with_notes(gpud, *options):
    gpud("up", "lab", "--gpu", "L4", "--yes", *options)
    gpud("ssh", "lab", "--", "echo kept > notes.txt")


def notes(gpud, name="lab"):
    return gpud("ssh", name, "--", "cat", "notes.txt").stdout


def expire_request(aws):
    (instance,) = aws.instances()
    instance.request.valid_until = datetime.now(UTC)
    eventually(lambda: not instance.request.is_live)


def launches(aws):
    return [call.region for call in aws.calls if call.operation == "RunInstances"]


def test_the_main_job_takes_every_second_route_with_only_the_policy_s_rights(on_aws):
    gpud, aws, conditions = on_aws.gpud, on_aws.emulator, on_aws.emulator.conditions
    statements = json.loads(POLICY.read_text())["Statement"]
    conditions.allowed_actions = {action for each in statements for action in each["Action"]}
    conditions.valid_until_refusal = conditions.latest_console_refusal = "InvalidParameterValue"
    conditions.console_shows_host_keys = conditions.console_outlasts_stop = False
    for region in on_aws.regions:
        aws.region(region).storage.publish_default_images(size_gb=120, BootMode=None)

    up_with_notes(gpud)
    (instance,) = aws.instances()
    assert instance.guest.host_key in gpud.home.known_hosts.read_text()
    gpud("set", "lab", "--idle", "3s")
    gpud.kill_daemon()
    eventually(lambda: on_aws.running() == [False], 60)
    gpud("daemon", "start")
    assert "powered off from inside" in gpud.wait_for("stopped")["reason"]
    gpud("up", "lab", "--idle", "10m", "--yes")
    assert notes(gpud) == "kept\n"

    gpud("image", "save", "lab", "notes", "--yes")
    gpud("up", "copy", "--gpu", "L4", "--image", "notes", "--yes")
    assert notes(gpud, "copy") == "kept\n"
    for name in ("lab", "copy"):
        gpud("rm", name, "--yes")
    gpud("image", "rm", "notes", "--yes")
    eventually(lambda: on_aws.leftovers() == [])
    assert "UnauthorizedOperation" not in {call.error for call in aws.calls}


def test_a_request_that_expires_by_default_costs_the_instance_and_never_the_disk(on_aws):
    gpud, aws = on_aws.gpud, on_aws.emulator
    aws.conditions.valid_until_refusal = "InvalidTime"
    aws.conditions.default_request_life_s = 7 * 86400
    up_with_notes(gpud)
    expire_request(aws)
    gpud("stop", "lab", "--yes")
    eventually(lambda: on_aws.running() == [])
    for ends_instance in (True, False):
        gpud("up", "lab", "--yes")
        gpud("stop", "lab", "--yes")
        aws.conditions.expiry_ends_stopped_instance = ends_instance
        expire_request(aws)
    gpud("up", "lab", "--yes")
    assert (notes(gpud), on_aws.running()) == ("kept\n", [True])
    gpud("rm", "lab", "--yes")
    assert on_aws.leftovers() == []


def test_an_account_that_cannot_launch_is_told_why_and_keeps_nothing(on_aws):
    gpud, aws = on_aws.gpud, on_aws.emulator

    def refused_up():
        aws.calls.clear()
        said = gpud("up", "lab", "--gpu", "L4", "--max-price", "5", "--yes", status=1).stderr
        eventually(lambda: on_aws.leftovers() == [])
        return said.strip().rpartition("No offer could be launched")[2]

    aws.conditions.is_on_free_plan = True
    assert "Upgrade it to the paid plan" in refused_up()
    assert len(launches(aws)) == 1

    aws.conditions.is_on_free_plan, aws.delays.relaunch = False, 1
    for message, cause in [(KEY_DENIED, "KMS key"), (VOLUME_LIMIT, "EBS storage quota")]:
        aws.conditions.boot_failures = dict.fromkeys(on_aws.regions, message)
        said = refused_up()
        assert cause in said and "was full" not in said
        assert sorted(launches(aws)) == sorted(on_aws.regions)
        operations = aws.operations()
        last_launch = len(operations) - operations[::-1].index("RunInstances")
        assert "CancelSpotInstanceRequests" in operations[:last_launch]
