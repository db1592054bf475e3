import pytest

from gpud.clouds.errors import Invalid, OutcomeUnknown
from gpud.errors import GpudError, UsageError
from tests.simulation.lab import HOUR, MINUTE


@pytest.fixture
def stranger(lab, cloud):
    def add(name="Ada's Trainer", **traits):
        vm = cloud.add_stranger(name, **traits)
        lab.wait(MINUTE)
        return vm

    return add


def test_an_adopted_vm_stops_when_idle_is_recovered_and_is_given_back(lab, cloud, laptop, stranger):
    vm, name = stranger(), "ada-s-trainer"
    view = laptop.adopt("Ada's Trainer", idle="20m")
    assert (view["name"], view["guarded"], view["price_per_hour"]) == (name, True, 0.9)
    assert laptop.wait_for("stopped", name)["reason"].startswith("idle")
    with pytest.raises(GpudError, match="--force"):
        laptop("release", name=name)
    laptop.lose()
    assert (laptop.up(name)["is_adopted"], vm.policy.attended_s) == (True, 20 * MINUTE)
    assert laptop("release", name=name) == []
    lab.wait(HOUR)
    assert (laptop.names(), vm.state, vm.keys, vm.memo) == ([], "running", set(), "")
    assert cloud.resources("east", "ada") == []


@pytest.mark.parametrize("disk_outlives", [False, True])
def test_scenario_22_an_adopted_one_time_spot_vm_is_never_stopped(
    lab, cloud, laptop, stranger, disk_outlives
):
    vm = stranger("lab", can_stop=False, disk_outlives=disk_outlives)
    assert laptop.adopt("lab", idle="1m")["idle"] == "never stops by itself"
    assert '"may_power_off": false' in vm.scripts[-1]
    with pytest.raises(GpudError, match="would destroy"):
        laptop("stop", name="lab")
    with pytest.raises(GpudError, match="would destroy"):
        laptop("set_policy", name="lab", changes={"idle": "5m"})
    lab.wait(HOUR)
    assert (vm.state, cloud.count("stop"), cloud.count("delete")) == ("running", 0, 0)
    assert "never stops" in laptop.view()["alert"]


def test_nothing_deletes_an_adopted_vm(lab, cloud, laptop, stranger):
    vm = stranger("lab")
    laptop.adopt(vm.id)
    cloud._add("request", "east", vm.spec.tags)
    laptop("set_policy", name="lab", changes={"park_after": "1m"})
    laptop.stop()
    move = {"options": {"filters": {"regions": ["west"]}}}
    for method, params in (("remove", {}), ("park", {}), ("plan_move", move)):
        with pytest.raises(GpudError, match="did not create"):
            laptop(method, name="lab", **params)
    cloud.full.add("east-a")
    laptop.ask_up()
    assert "could not start" in laptop.wait_for("stopped")["failure"]
    cloud.full.clear()
    laptop.up()
    cloud.work(vm)
    lab.wait(MINUTE)
    cloud.preempt(vm)
    laptop.wait_for("stopped")
    with pytest.raises(GpudError, match="Only its cloud"):
        laptop.ask_up()
    cloud.end(vm, "api")
    lab.wait(20 * MINUTE)
    with pytest.raises(GpudError, match="has gone"):
        laptop.ask_up()
    assert (laptop("leftovers")["leftovers"], cloud.count("delete")) == ([], 0)
    laptop("release", name="lab")
    assert cloud.things[vm.disk].tags.owner == ""


def test_what_cannot_be_adopted_is_named_and_left_as_it_was(lab, cloud, laptop, stranger):
    laptop.up()
    own = cloud.vm
    for name in ("twin", "twin"):
        stranger(name)
    stranger("bobs", owner="bob")
    cloud.stop_in_console(stranger("off"))
    for target, error, words in (
        ("twin", UsageError, "Several VMs"),
        ("twim", UsageError, 'Did you mean "twin"'),
        ("bobs", GpudError, 'owner "bob"'),
        ("off", GpudError, "Start it first"),
        (own.id, UsageError, "already your machine lab"),
        (stranger("lab").id, UsageError, "Give a --name"),
    ):
        with pytest.raises(error, match=words):
            laptop.adopt(target)
    with pytest.raises(UsageError, match="gpud created lab"):
        laptop("release", name="lab")
    assert cloud.count("adopt") == 0


def test_an_adoption_that_fails_is_undone_and_one_that_is_left_half_done_says_so(
    lab, cloud, laptop, stranger
):
    vm = stranger("lab")
    cloud.lost_replies["adopt"] = 1
    with pytest.raises(OutcomeUnknown):
        laptop.adopt("lab")
    assert (laptop.names(), vm.spec.tags.owner) == ([], "")
    cloud.failing["authorize_key"] = Invalid("It has no agent.")
    with pytest.raises(GpudError, match="--key"):
        laptop.adopt("lab")
    lab.wait(10 * MINUTE)
    assert ("half adopted" in laptop.view()["alert"], vm.has_guard) == (True, False)
    laptop("release", name="lab")
    assert vm.spec.tags.owner == ""
