"""What only AWS can do to a machine, through the real commands."""

import json

from tests.support.waiting import eventually


def test_scenario_8_a_daemon_killed_inside_the_launch_call_finds_its_one_vm(on_aws):
    gpud, aws = on_aws.gpud, on_aws.emulator
    aws.delays.listing = 60
    with (
        aws.holding_reply("RunInstances") as accepted,
        gpud.spawn("up", "lab", "--gpu", "L4", "--yes") as up,
    ):
        assert accepted.wait(60)
        gpud.kill_daemon()
        assert "gpud status" in up.communicate()[1]
    eventually(lambda: gpud.json("status")[0]["instance_id"])
    aws.delays.listing = 0
    assert [gpud.wait_for("running")["instance_id"]] == [each.id for each in aws.instances()]


def test_a_machine_stays_in_its_account_when_the_shell_changes_to_another(on_aws):
    gpud, aws = on_aws.gpud, on_aws.emulator
    gpud("up", "lab", "--gpu", "L4", "--yes")
    other = {**gpud.environment, **aws.identity.issue("999999999999").variables}
    gpud("daemon", "stop")

    def alert():
        return json.loads(gpud("status", "--json", env=other).stdout)[0]["alert"]

    assert aws.account in eventually(alert)
    assert gpud.machine()["state"] == "running"
    gpud("stop", "lab", "--yes")
    assert on_aws.running() == [False]


def test_no_login_is_one_message_with_the_command_to_run(on_aws):
    gpud, aws = on_aws.gpud, on_aws.emulator
    logged_out = {k: v for k, v in gpud.environment.items() if k not in aws.keys.variables}
    for command in (["up", "lab", "--yes"], ["offers"]):
        assert gpud(*command, status=1, env=logged_out).stderr.count("aws configure") == 1
    assert gpud.json("status") == []
    assert gpud.json("offers", "--gpu", "L4")[0]["price_per_hour"] == 0.2568


def test_up_calls_off_a_stop_whose_daemon_died_before_it_ends_any_program(on_aws):
    gpud = on_aws.gpud
    hook = "touch hooked; until [ -e enough ]; do sleep 0.1; done"
    gpud("up", "lab", "--gpu", "L4", "--yes")
    gpud("set", "lab", "--before-stop", hook)
    gpud("ssh", "lab", "--", "nohup sleep 600 >/dev/null 2>&1 & echo $! >pid")
    with gpud.spawn("stop", "lab", "--yes") as stopping:
        eventually(lambda: "before_stop" in gpud("status").stdout)
        stopping.kill()
    gpud.kill_daemon()
    gpud("up", "lab", "--yes")
    gpud("ssh", "lab", "--", "touch enough; sleep 3; kill -0 $(cat pid)")
    assert on_aws.running() == [True]
