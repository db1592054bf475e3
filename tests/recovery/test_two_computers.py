"""One computer looks after an owner's machines, and any other only watches."""

import pytest

from gpud.errors import GpudError
from tests.simulation.lab import HOUR, MINUTE, SETTINGS

READS = {"regions", "offers", "quotas", "instances", "resources", "find_image", "stop_record"}
REQUESTS = {
    "plan": {"name": "other", "options": {}},
    "up": {"name": "lab", "options": {}, "price": 1.0},
    "wake": {"name": "lab", "price": 1.0},
    "stop": {"name": "lab"},
    "remove": {"name": "lab"},
    "park": {"name": "lab"},
    "hold": {"name": "lab", "duration": "1h"},
    "set_policy": {"name": "lab", "changes": {"idle": "1s"}},
    "save_image": {"name": "lab", "image": "base"},
    "submit": {"options": {"command": ["true"]}, "price": 1.0},
    "create_pool": {"name": "pool", "options": {}, "price": 1.0},
    "sweep": {"keys": []},
    "access": {"name": "lab"},
}


@pytest.mark.parametrize("memos", [True, False], ids=["memo", "released"])
def test_a_second_computer_changes_nothing_whatever_its_settings(
    lab, cloud, laptop, computer, memos
):
    cloud.writes_memos = memos
    laptop.up(idle="off")
    laptop.shut_down()
    policy, keys = cloud.vm.policy, set(cloud.vm.keys)
    cloud.calls.clear()
    desktop = computer(SETTINGS + '[idle]\nattended = "1m"\n[budget]\nday = 0.01\n')
    assert desktop.view()["reason"] == "another computer looks after it"
    for method, params in REQUESTS.items():
        with pytest.raises(GpudError, match="gpud recover --take-over"):
            desktop(method, **params)
    desktop.lose()
    lab.wait(HOUR)
    cloud.preempt(cloud.vm)
    desktop.wait_for("stopped")
    lab.wait(10 * MINUTE)
    assert set(cloud.calls) <= READS
    assert (cloud.vm.policy, cloud.vm.keys, cloud.vm.allowance) == (policy, keys, None)


def test_a_watcher_follows_what_the_other_does(lab, cloud, laptop, computer):
    cloud.copy_s = 60
    laptop.up("gone")
    laptop.up(idle="off")
    desktop = computer()
    assert desktop.names() == ["gone", "lab"]
    laptop("remove", name="gone")
    laptop("move", name="lab", options={"filters": {"regions": ["west"]}}, price=1.0)
    laptop.up("new")
    laptop.wait_for("running")
    assert [(each["name"], each["region"]) for each in desktop("status")] == [
        ("lab", "west"),
        ("new", "east"),
    ]


def test_after_a_take_over_the_first_only_watches_and_can_take_them_back(
    lab, cloud, laptop, computer, tmp_path
):
    laptop.up(idle="8h", keys={"before_stop": "save-it"})
    desktop = computer()
    assert desktop("recover", take_over=True) | {"notes": []} == desktop("recover") | {"found": 1}
    desktop("set_policy", name="lab", changes={"idle": "9h"})
    lab.wait(2 * MINUTE)
    assert desktop.view()["guarded"]
    assert (cloud.vm.policy.finished_s, cloud.vm.policy.before_stop) == (9 * HOUR, "save-it")
    assert "only watches" in laptop.messages("alert")[-1]
    with pytest.raises(GpudError, match="only watches"):
        laptop("stop", name="lab")

    laptop("recover", take_over=True)
    lab.wait(2 * MINUTE)
    assert ("9h" in laptop.view()["idle"], laptop.view()["guarded"]) == (True, True)
    assert "only watches" in desktop("notices")[0]
    assert laptop.stop()["state"] == "stopped"


@pytest.mark.parametrize("wish", ["remove", "stop", "start"])
def test_what_the_first_had_been_asked_before_it_slept_is_never_done(
    lab, cloud, laptop, computer, wish
):
    cloud.copy_s = 60
    laptop.up(idle="off")
    if wish == "start":
        laptop.stop()
        laptop("park", name="lab")
        laptop.wait_for("parked")
        lab.wait(MINUTE)
        laptop.ask_up()
    else:
        laptop(wish, name="lab")
    laptop.shut_down()
    desktop = computer()
    desktop("recover", take_over=True)
    desktop.up()
    lab.wait(MINUTE)
    vm = cloud.vm
    laptop.start()
    lab.wait(20 * MINUTE)
    assert (cloud.vm, vm.state, laptop.view()["state"]) == (vm, "running", "running")
    desktop.shut_down()
    laptop("recover", take_over=True)
    lab.wait(10 * MINUTE)
    assert (cloud.vm, vm.state) == (vm, "running")


def test_a_home_that_was_deleted_whole_is_still_the_same_computer(laptop):
    laptop.up()
    laptop.lose("state.db", "keys", "computer.json")
    assert laptop.stop()["state"] == "stopped"


def test_of_two_that_each_began_alone_the_earlier_keeps_both_machines(lab, cloud, laptop, computer):
    laptop.up(idle="off")
    desktop = computer()
    desktop.up("other", idle="off")
    lab.wait(MINUTE)
    assert "only watches" in desktop("notices")[0]
    assert laptop("leftovers")["leftovers"] == []
    assert (laptop.names(), laptop.stop("other")["state"]) == (["lab", "other"], "stopped")


def test_the_first_notices_though_the_machine_has_left_its_region(lab, cloud, laptop, computer):
    cloud.copy_s = 60
    laptop.up(idle="off")
    lab.wait(MINUTE)
    laptop.shut_down()
    desktop = computer()
    desktop("recover", take_over=True)
    desktop("move", name="lab", options={"filters": {"regions": ["west"]}}, price=1.0)
    lab.wait(15 * MINUTE)
    laptop.start()
    lab.wait(5 * MINUTE)
    assert (laptop.view()["region"], laptop.view()["state"]) == ("west", "running")
    assert "only watches" in laptop("notices")[0]
