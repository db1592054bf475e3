import pytest

from gpud.clouds.errors import Invalid, OutcomeUnknown
from gpud.errors import GpudError
from tests.simulation.lab import DAY, HOUR, MINUTE


def test_scenario_18_only_the_region_with_headroom_is_tried_and_the_rest_say_why(lab):
    lab.cloud.prices = {"zero-a": 0.1, "part-a": 0.2, "barred-a": 0.3, "free-a": 0.4}
    lab.cloud.limits = {"zero": (0, 0), "part": (4, 2), "barred": (16, 0), "free": (16, 0)}
    lab.cloud.unfit = {"barred-a": "restricted for this subscription"}
    found = lab.offers()
    assert {each["region"]: each["skipped"] for each in found["offers"]} == {
        "free": None,
        "zero": "quota spot: limit 0, 0 used, 4 vCPUs short",
        "part": "quota spot: limit 4, 2 used, 2 vCPUs short",
        "barred": "restricted for this subscription",
    }
    assert "$0.3000/h (72%) less" in found["notes"][0]
    assert "quota request --gpu L4 --cloud sandbox --region zero" in found["notes"][0]
    assert (lab.up()["zone"], lab.cloud.count("launch")) == ("free-a", 1)


def test_scenario_19_a_quota_that_cannot_be_read_is_unknown_and_still_tried(lab):
    lab.cloud.limits = {"east": (0, 0)}
    assert lab.offers()["offers"][0]["region"] == "west"
    lab.cloud.failing["quotas"] = Invalid("access denied")
    lab.wait(MINUTE)
    assert "access denied" in lab.run(lab.daemon.quotas.quotas({}, {}))["notes"][0]
    assert lab.up()["zone"] == "east-a"


def test_when_quota_blocks_everything_a_request_is_proposed_filed_and_followed(lab):
    lab.cloud.limits = dict.fromkeys(["east", "west", "north"], (2, 1))
    with pytest.raises(GpudError, match=r"gpud quota request --gpu L4 .* --gpu none"):
        lab.ask_up()
    quotas = lab.daemon.quotas
    (proposed,) = lab.run(quotas.request_quota({}, {"gpu": "L4"}, machines=2))["requests"]
    assert (proposed["quota"]["region"], proposed["new_limit"]) == ("east", 9)
    assert lab.cloud.count("request_quota") == lab.cloud.count("launch") == 0

    lab.run(quotas.request_quota({}, {"gpu": "L4"}, file=True))
    lab.restart_daemon(after_s=MINUTE)
    lab.cloud.limits["east"] = 5, 1
    for _ in range(2):
        lab.run(lab.daemon.quotas.follow_requests())
    assert lab.messages("quota") == [
        'the request to raise "spot" in sandbox east to 5 vCPUs is granted.'
    ]
    assert lab.up()["zone"] == "east-a"


def test_our_own_machines_use_quota_up_and_give_it_back(lab):
    lab.cloud.limits = {"east": (4, 0)}
    assert [lab.up(name)["region"] for name in ("one", "two")] == ["east", "west"]
    lab.ask("remove", "one")
    lab.wait_for("removed", "one")
    assert (lab.up("three")["region"], lab.cloud.count("launch")) == ("east", 3)


def test_settings_allow_and_deny_regions_and_name_one_that_does_not_exist(lab):
    lab.configure('regions = ["east", "west", "wset"]\ndeny_regions = ["east"]')
    found = lab.offers()
    assert {each["region"] for each in found["offers"]} == {"west"}
    assert "wset" in found["notes"][0]


@pytest.mark.parametrize("fault", ["down", "empty", "changed"])
def test_a_feed_that_fails_never_empties_the_table(lab, fault, caplog):
    before = len(lab.offers()["offers"])
    if fault == "empty":
        lab.cloud.offers = lambda region: []
    else:
        lab.cloud.failing["offers"] = OutcomeUnknown("down") if fault == "down" else KeyError("sku")
    lab.wait(2 * HOUR)
    lab.offers()
    lab.wait(5)
    found = lab.offers()
    assert (len(found["offers"]), "could not be read" in found["notes"][0]) == (before, True)
    caplog.clear()


def test_ninety_days_of_prices_are_kept(lab):
    for day in range(100):
        lab.cloud.prices["east-a"] = 0.5 + day / 1000
        lab.offers()
        lab.wait(5)
        lab.loop.suspend(DAY)
    lab.run(lab.daemon.chores.prune())
    best = lab.run(lab.daemon.offers.offers({}, {}, limit=1, history=True))["offers"][0]
    assert [price for _, price in best["history"]] == [0.5 + day / 1000 for day in range(11, 100)]


def test_a_zone_that_keeps_refusing_ranks_lower_for_a_week(lab):
    lab.cloud.full = {"east-a"}
    for _ in range(3):
        lab.up(filters={"max_price": 0.91})
        lab.wait(HOUR)
    assert [each["zone"] for each in lab.offers()["offers"]][:2] == ["east-b", "west-a"]
    lab.loop.suspend(7 * DAY)
    assert lab.offers()["offers"][0]["zone"] == "east-a"


def test_scenario_17_moving_the_data_is_shown_and_counted_in_the_choice(lab):
    data = {"size_gb": 2000, "cloud": "sandbox", "region": "west"}
    near, far, *_ = lab.offers(data=data)["offers"]
    assert (near["region"], near["transfer_per_hour"], far["transfer_per_hour"]) == ("west", 0, 5)
    assert lab.up(filters={"data": data})["region"] == "west"
