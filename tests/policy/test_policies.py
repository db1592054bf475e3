import pytest

from gpud.errors import UsageError
from gpud.settings.policies import BLANK, apply_layer
from tests.simulation.lab import DAY, HOUR, MINUTE


def change(lab, policy=None, **changes):
    return lab.run(lab.daemon.policies.set_policy({}, "lab", changes, policy))["in_force"]


def wait_for_the_hour(lab, hour):
    lab.wait((hour * HOUR - lab.cloud.clock()) % DAY)


def test_set_takes_effect_live_and_survives_restarts(lab):
    lab.up()
    change(lab, idle="45m", cpu_percent="0")
    lab.wait(10)
    assert (lab.cloud.vm.policy.attended_s, lab.cloud.vm.policy.cpu_percent) == (2700, 0)
    lab.restart_daemon()
    assert change(lab)["attended"] == "45m"


def test_off_zero_and_unset_are_different_things(lab):
    lab.configure('[policies.night]\nidle = "1h"\nbudget = 50\nlongest_run = "8h"')
    lab.up(policy="night")
    assert (change(lab)["budget"], change(lab)["holding"]) == ("50", "2h")
    assert change(lab, budget="off")["budget"] == "off"
    assert change(lab, budget=None)["budget"] == "50"
    assert change(lab, gpu_percent="0", budget="0")["budget"] == "0"
    assert change(lab, idle="off")["unknown"] == "off"
    with pytest.raises(UsageError, match="--unset idle"):
        change(lab, finished=None)
    assert change(lab, idle=None)["finished"] == "1h"
    assert change(lab, policy="")["longest_run"] == "off"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"idle": "0"}, '"off"'),
        ({"idel": "1h"}, 'Did you mean "idle"'),
        ({"ignore": "gpu,keyboard"}, "not one of gpu, cpu"),
        ({"stop_at": "7pm"}, '"19:00"'),
        ({"hook_timeout": "2h"}, "at most 3600s"),
        ({"policy": "nihgt"}, 'Did you mean "night"'),
    ],
)
def test_a_bad_change_is_named_and_changes_nothing(lab, changes, message):
    lab.configure("[policies.night]")
    lab.up()
    before = change(lab)
    with pytest.raises(UsageError, match=message):
        change(lab, cpu_percent="50", **changes)
    assert change(lab) == before


def test_an_edit_of_a_named_policy_reaches_its_running_machines(lab):
    lab.configure('[defaults]\npolicy = "mine"\n[policies.mine]\nidle = "1h"')
    lab.up()
    lab.configure('[defaults]\npolicy = "mine"\n[policies.mine]\nidle = "3h"')
    lab.wait(10)
    assert lab.cloud.vm.policy.holding_s == 3 * HOUR


@pytest.mark.slow
def test_a_start_time_starts_it_once_and_not_long_after_a_sleep(lab):
    lab.up()
    change(lab, start_at="12:00")
    wait_for_the_hour(lab, 11.9)
    assert lab.state() == "stopped"
    lab.wait(8 * MINUTE)
    assert lab.state() == "running"
    lab.ask("stop")
    lab.restart_daemon()
    lab.wait(HOUR)
    lab.loop.suspend(DAY)
    lab.wait(HOUR)
    assert lab.cloud.vm.boots == 2


def test_a_budget_below_a_cent_is_not_shown_as_zero():
    assert "once it has cost $0.0030 in" in apply_layer(BLANK, {"budget": "0.003"}).describe()
