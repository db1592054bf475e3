"""Machines and images come back from their tags."""

import copy

import pytest
from msgspec.structs import replace

from gpud.clouds.errors import Invalid, LoginFailed
from gpud.errors import GpudError
from gpud.recovery.model import unpack
from gpud.store.identity import Identity
from tests.simulation.lab import HOUR, MINUTE, SETTINGS

CHANGES = {"launch", "start", "stop", "delete", "save_disk", "copy_image"}
with_and_without_memos = pytest.mark.parametrize("memos", [True, False], ids=["memo", "released"])


@with_and_without_memos
@pytest.mark.slow
def test_scenario_12_ours_is_recovered_with_its_policy_and_the_others_are_never_changed(
    lab, cloud, laptop, memos
):
    cloud.writes_memos = memos
    others = [cloud.add_stranger("lab", owner="bob"), cloud.add_stranger("gpud-lab")]
    before = laptop.up(idle="3h")
    ours, theirs = cloud.live[-1], copy.deepcopy([(vm.spec, vm.memo, vm.keys) for vm in others])
    laptop.lose()

    (after,) = laptop("status")
    for field in ("id", "name", "state", "instance_id", "idle", "gpu", "price_per_hour", "disk_gb"):
        assert after[field] == before[field], field
    lab.wait(2.5 * HOUR)
    assert ours.state == "running"
    assert laptop.wait_for("stopped")["reason"].startswith("idle")
    laptop("remove", name="lab")
    lab.wait_until(lambda: not laptop.names())
    assert [(vm.spec, vm.memo, vm.keys) for vm in cloud.live] == theirs
    assert [(vm.state, vm.boots) for vm in others] == [("running", 1)] * 2


@with_and_without_memos
def test_every_kind_of_machine_and_image_comes_back_and_starts_with_its_files_and_policy(
    lab, cloud, laptop, memos
):
    cloud.writes_memos, cloud.copy_s = memos, 60
    names = ["bare", "parked", "stopped"]
    for name in names:
        laptop.up(name, idle="7h", keys={"before_stop": "save-it"})
        cloud.contents[cloud.live[-1].disk].add(f"{name}.txt")
        laptop.stop(name)
    laptop("save_image", name="stopped", image="base")
    laptop("copy_image", image="base", region="west")
    laptop("park", name="parked")
    cloud.end(cloud.vms[0], "api")
    lab.wait(10 * MINUTE)
    things, images = set(cloud.things), laptop("images")
    cloud.calls.clear()
    laptop.lose("state.db", "keys")

    assert [each["state"] for each in laptop("status")] == ["stopped", "parked", "stopped"]
    lab.wait(HOUR)
    assert (set(cloud.things), CHANGES & set(cloud.calls)) == (things, set())
    fields = ["id", "name", "state", "regions", "size_gb", *["machine", "created_at"] * memos]
    assert [laptop("images")[0][key] for key in fields] == [images[0][key] for key in fields]
    for name in names:
        assert "7h" in laptop.up(name)["idle"]
        vm = next(vm for vm in cloud.live if vm.spec.tags.machine_name == name)
        assert f"{name}.txt" in cloud.contents[vm.disk]
        assert (vm.policy.finished_s, vm.policy.before_stop) == (7 * HOUR, "save-it")
    laptop.up("new", filters={"image": "base"})
    assert "stopped.txt" in cloud.contents[cloud.live[-1].disk]


@with_and_without_memos
@pytest.mark.parametrize("after_s", [15, 45, 100, 170, 200])
def test_a_move_that_loses_its_record_at_any_point_loses_no_file(
    lab, cloud, laptop, memos, after_s
):
    cloud.writes_memos, cloud.copy_s = memos, 60
    laptop.up()
    cloud.contents[cloud.vm.disk].add("notes.txt")
    laptop("move", name="lab", options={"filters": {"regions": ["west"]}}, price=1.0)
    lab.wait(after_s)
    laptop.lose()
    lab.wait(5 * MINUTE)
    assert laptop.names() == ["lab"]
    laptop.up()
    assert "notes.txt" in cloud.contents[cloud.vm.disk]
    laptop("remove", name="lab")
    lab.wait_until(lambda: not laptop.names())
    assert not {"instance", "disk", "image", "snapshot"} & set(cloud.kinds())


def test_other_settings_shorten_no_wait_and_a_change_made_since_goes_on_top(lab, cloud, laptop):
    laptop.home.config.write_text(
        SETTINGS + '[policies.slow]\nidle = "5h1m1s"\ncpu_percent = 1.5\n'
    )
    laptop.up(policy="slow", keys={"on_warning": "say soon"})
    vm, policy = cloud.vm, cloud.vm.policy
    laptop.stop()
    laptop.home.config.write_text(SETTINGS + '[idle]\nfinished = "1m"\nunknown = "1m"\n')
    laptop.lose()
    laptop("set_policy", name="lab", changes={"longest_run": "9h"})
    laptop.up()
    lab.wait(MINUTE)
    assert vm.policy == replace(policy, longest_run_s=9 * HOUR, revision=vm.policy.revision)
    assert laptop("set_policy", name="lab", changes={})["is_on_the_machine"]


def test_a_memo_that_could_not_be_written_blocks_nothing_and_the_disk_knows_better(
    lab, cloud, laptop
):
    laptop.up(idle="1h")
    cloud.failing["write_memo"] = Invalid("tags are not allowed")
    laptop("set_policy", name="lab", changes={"idle": "9h"})
    laptop.stop()
    laptop.lose()
    assert "9h" in laptop.up()["idle"]
    assert cloud.vm.policy.finished_s == 9 * HOUR
    cloud.failing.clear()
    lab.wait_until(lambda: unpack(cloud.vm.memo).rules.in_force["finished"] == "9h", 2 * HOUR, 60)


def test_a_memo_holds_needs_and_price_but_no_hook_or_path_and_costs_a_launch_no_call(
    lab, cloud, laptop, tmp_path
):
    keys = {"before_stop": "curl -H token:hush", "pull": f"out -> {tmp_path}/hush"}
    laptop.ask_up(filters={"gpu": "L4", "max_price": 1.5, "regions": ["east"]}, keys=keys)
    lab.wait(5)
    assert not {"resources", "write_memo", "unmanaged_vms"} & set(cloud.calls)
    assert "hush" not in repr(unpack(cloud.vm.memo))
    assert len(cloud.vm.memo) <= 7 * 63
    before = laptop.record()
    laptop.lose()
    assert "--push and --pull" in " ".join(laptop.view() and laptop.messages("alert"))
    assert laptop.record().spec.requirements == before.spec.requirements
    assert laptop.record().spec.accepted_price == 0.9


def test_a_new_key_is_let_in_and_kept(lab, cloud, laptop):
    laptop.up(idle="off")
    laptop.lose("keys")
    laptop("access", name="lab")
    assert laptop.daemon.services.public_key in cloud.vm.keys
    laptop.shut_down()
    lab.wait(HOUR)
    laptop.start()
    assert (laptop.view()["guarded"], cloud.count("authorize_key")) == (True, 1)


@pytest.mark.parametrize("where", ["region", "login"])
def test_what_cannot_be_read_is_tried_again_and_no_twin_is_made_meanwhile(
    lab, cloud, laptop, where
):
    laptop.up(filters={"regions": ["west"]}, idle="off")
    if where == "region":
        cloud.unreadable["west"] = Invalid("not allowed")
    else:
        cloud.failing["regions"] = LoginFailed("log in")
    laptop.lose()
    assert laptop.names() == []
    with pytest.raises(GpudError, match="yet to find all your machines"):
        laptop.ask_up()
    assert "cannot be read" in laptop("notices")[0]
    laptop.shut_down()
    laptop.start()
    with pytest.raises(GpudError, match="--skip-unread"):
        laptop.ask_up()
    cloud.unreadable, cloud.failing = {}, {}
    lab.wait_until(lambda: laptop.daemon.reconciler.get("lab"), every_s=5)
    assert (laptop.up()["region"], cloud.count("launch"), laptop("notices")) == ("west", 1, [])


def test_an_old_disk_does_not_start_while_its_successor_may_be_in_an_unread_region(
    lab, cloud, laptop
):
    cloud.copy_s = 60
    laptop.up(idle="off")
    cloud.failing["host_keys"] = Invalid("not yet")
    laptop("move", name="lab", options={"filters": {"regions": ["west"]}}, price=1.0)
    lab.wait_until(lambda: laptop.view()["old_disks"], every_s=5)
    cloud.unreadable["west"] = Invalid("not allowed")
    laptop.lose()
    assert (laptop.view()["region"], laptop.view()["state"]) == ("east", "stopped")
    with pytest.raises(GpudError, match="yet to find"):
        laptop.ask_up()
    cloud.unreadable.clear()
    assert (laptop.wait_for("running")["region"], laptop.view()["old_disks"]) == ("west", 1)


def test_a_region_that_stays_closed_can_be_skipped(cloud, laptop):
    laptop.up("first")
    cloud.unreadable["north"] = Invalid("not allowed")
    laptop.lose()
    assert laptop("recover", skip_unread=True)["machines"] == ["first"]
    assert laptop.up()["state"] == "running"


def test_what_was_launched_at_the_last_moment_is_found_once_it_is_listed(lab, cloud, laptop):
    cloud.unlisted_s = 80
    laptop.ask_up()
    laptop.lose()
    assert laptop.names() == []
    lab.wait(4 * MINUTE)
    assert laptop.view()["state"] == "running"


def test_an_owner_that_gpud_picked_outlives_the_database(computer):
    laptop = computer(SETTINGS.replace('owner = "ada"\n', ""))
    laptop.up()
    laptop.lose()
    assert laptop.names() == ["lab"]


def test_a_new_home_looks_for_nothing_but_a_copy_of_its_settings_does(lab, cloud, computer):
    settings = SETTINGS.replace("ada", "ada-0a1b2c")
    laptop = computer("")
    laptop.shut_down()
    laptop.home.database.unlink()
    Identity(laptop.home).note_new_owner("ada-0a1b2c")
    laptop.home.config.write_text(settings)
    laptop.start()
    assert (laptop.names(), cloud.calls) == ([], [])
    laptop.up()
    assert "resources" not in cloud.calls
    with pytest.raises(GpudError, match="only watches"):
        computer(settings).ask_up()


def test_a_name_that_is_taken_or_unfit_for_a_file_is_replaced(cloud, laptop):
    for name in ("lab", "lab", "x\nProxyCommand y"):
        cloud.add_stranger(name, owner="ada").memo = "not0a0memo"
    assert laptop("recover")["machines"] == ["lab", "lab-2", "recovered"]


def test_a_home_that_has_begun_leaves_what_an_earlier_gpud_may_keep_until_it_is_asked(
    lab, cloud, laptop
):
    cloud.add_stranger("old", owner="ada")
    laptop.up()
    lab.wait(MINUTE)
    assert (laptop.names(), "gpud recover" in laptop.messages("alert")[0]) == (["lab"], True)
    assert laptop("recover")["machines"] == ["lab", "old"]
