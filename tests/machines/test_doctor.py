import pytest

from gpud.clouds.errors import LoginFailed, OutcomeUnknown
from gpud.errors import GpudError
from tests.simulation.lab import MINUTE


def examine(lab, **filters):
    lab.cloud.run_checks = lambda region, owner: []
    return {each["topic"]: each for each in lab.run(lab.daemon.doctor.examine({}, filters))}


def bar_everything(lab):
    lab.cloud.unfit = dict.fromkeys(lab.cloud.prices, "this login may not assign roles")
    with pytest.raises(GpudError, match="may not assign roles"):
        lab.ask_up()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_right_that_is_granted_counts_at_the_next_launch(lab, restarts):
    bar_everything(lab)
    lab.cloud.unfit = {}
    if restarts:
        lab.restart_daemon(after_s=MINUTE)
    assert lab.up()["zone"] == "east-a"
    assert not any(each["skipped"] for each in lab.offers()["offers"])


def test_a_right_that_is_still_missing_costs_one_question(lab):
    bar_everything(lab)
    assert lab.cloud.count("reprice") == 1


def test_doctor_clears_what_a_missing_right_had_barred(lab):
    bar_everything(lab)
    lab.cloud.unfit = {}
    examine(lab)
    assert not any(each["skipped"] for each in lab.offers()["offers"])


def test_the_login_is_vouched_for_only_by_a_call_that_has_just_worked(lab):
    assert examine(lab)["login"]["is_fine"] is True
    lab.cloud.failing["instances"] = OutcomeUnknown("no answer")
    assert examine(lab)["login"]["is_fine"] is None
    lab.cloud.failing["instances"] = LoginFailed("It has expired.")
    [only] = examine(lab).values()
    assert (only["topic"], only["is_fine"], only["detail"]) == ("login", False, "It has expired.")


def test_quota_is_judged_in_the_market_that_up_would_use(lab):
    lab.cloud.limits = dict.fromkeys(["east", "west", "north"], (0, 0))
    needs = lab.cloud.needs
    lab.cloud.needs = lambda offer, quotas: needs(offer, quotas) if offer.market == "spot" else []
    found = examine(lab)["quota"]
    assert (found["is_fine"], found["detail"]) == (False, "it blocks every spot GPU")
    assert found["fix"].endswith("--market spot")
    assert examine(lab, market="any")["quota"]["is_fine"] is not False
