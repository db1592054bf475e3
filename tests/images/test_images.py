import asyncio
import sqlite3

import pytest
from pytest import approx

from gpud.clouds.errors import Invalid
from gpud.clouds.interface import Image
from gpud.errors import GpudError, UsageError
from gpud.providers import providers
from tests.simulation.lab import DAY, HOUR, MINUTE


def images(lab):
    return lab.run(lab.daemon.images.images())


def save(lab, name="torch"):
    lab.run(lab.daemon.images.save_image("lab", name))
    lab.wait_until(lambda: all(each["state"] != "saving" for each in images(lab)), HOUR, 10)


@pytest.fixture
def saved(lab):
    lab.up(idle="off")
    lab.cloud.contents[lab.cloud.vm.disk].add("environment")
    save(lab)
    return lab


@pytest.mark.slow
def test_a_save_leaves_its_source_alone_and_its_name_works_in_another_region(saved):
    lab = saved
    assert (lab.cloud.vm.boots, lab.state()) == (1, "running")
    (image,) = images(lab)
    assert (image["regions"], image["size_gb"], image["cost_per_month"]) == (["east"], 100, 5)
    with pytest.raises(UsageError, match="There is an image called torch"):
        save(lab)

    plan = lab.ask_up("other", filters={"image": "torch", "regions": ["west"]})
    assert (plan["disk_gb"], "copied to west, for $2.00" in plan["notes"][0]) == (100, True)
    assert plan["notes"][0].endswith("The copy stays until the image goes, at $5.00 a month.")
    lab.restart_daemon(after_s=MINUTE)
    lab.wait_for("running", "other", HOUR)
    assert "environment" in lab.cloud.contents[lab.cloud.live[1].disk]
    assert images(lab)[0]["regions"] == ["east", "west"]


@pytest.mark.slow
def test_the_copy_counts_in_the_ranking_until_it_has_been_made(saved):
    lab = saved
    lab.cloud.prices["west-a"] = 0.80
    lab.wait(2 * HOUR)
    lab.offers()
    lab.wait(5)
    assert lab.offers()["offers"][0]["region"] == "west"
    assert lab.offers(image="torch")["offers"][0]["region"] == "east"
    lab.run(lab.daemon.images.copy_image("torch", "west"))
    assert lab.offers(image="torch")["offers"][0]["region"] == "west"


@pytest.mark.slow
def test_scenario_29_unfit_offers_say_why_and_the_size_and_login_come_from_the_image(lab):
    lab.cloud.prices = {"east-a": 0.1, "east-b": 0.2, "east-c": 0.3, "east-d": 0.9, "west-a": 0.4}
    lab.cloud.shapes = {
        "east-a": {"arch": "arm64"},
        "east-b": {"driver": "grid"},
        "east-c": {"generations": ("V1",)},
    }
    facts = {"arch": "x86_64", "generation": "V2", "driver": "standard", "user": "rocky"}
    lab.cloud.stock["east", "ami-1"] = Image(id="ami-1", ready=True, size_gb=500, **facts)
    filters = {"gpu": "L4", "image": "ami-1"}
    assert {each["zone"]: each["skipped"] for each in lab.offers(**filters)["offers"]} == {
        "east-d": None,
        "east-a": "the image is for x86_64, and this is arm64",
        "east-b": "the image has the standard NVIDIA driver, and this needs the GRID driver",
        "east-c": "the image is for VM generation V2, which this size cannot boot",
        "west-a": "west has no image ami-1",
    }
    assert (lab.up(filters=filters)["disk_gb"], lab.ask("access")["user"]) == (600, "rocky")

    save(lab)
    assert (
        "copied to west"
        in lab.ask_up("other", filters={"image": "torch", "regions": ["west"]})["notes"][0]
    )
    assert lab.wait_for("running", "other", HOUR)["disk_gb"] == 600
    assert lab.ask("access", "other")["user"] == "rocky"


def test_cuda_keeps_only_gpus_and_drivers_that_support_it(lab):
    lab.cloud.shapes = {"east-a": {"gpu": "K80"}}
    for region, version in {"east": "525.60", "west": "580.10", "north": "580.10"}.items():
        lab.cloud.stock[region, "default"] = Image(id="d", ready=True, driver_version=version)
    assert lab.ask_up(filters={"cuda": "12.8"})["offer"]["zone"] == "east-b"
    assert lab.ask_up("newer", filters={"cuda": "13.0"})["offer"]["zone"] == "west-a"
    with pytest.raises(UsageError, match="CUDA"):
        lab.offers(cuda="twelve")


def test_scenario_30_a_failed_save_keeps_the_source_and_the_last_image(saved):
    lab = saved
    before = lab.cloud.kinds()
    lab.run(lab.daemon.images.save_image("lab", "next"))
    lab.wait(MINUTE)
    lab.cloud.failing["save_disk"] = Invalid("the snapshot failed")
    lab.wait(5 * MINUTE)
    assert [each["state"] for each in images(lab)] == ["failed", "ready"]
    assert lab.cloud.kinds() == before
    with pytest.raises(GpudError, match="the snapshot failed"):
        lab.ask_up("other", filters={"image": "next"})


def test_scenario_30_rm_takes_every_copy_and_its_snapshots_and_ends_the_cost(saved):
    lab = saved
    lab.run(lab.daemon.images.copy_image("torch", "west"))
    lab.ask("remove")
    lab.wait(MINUTE)
    lab.restart_daemon(after_s=10 * DAY)
    lab.wait(HOUR)
    assert lab.cloud.kinds() == ["image"] * 2 + ["snapshot"] * 4
    lab.run(lab.daemon.images.remove_image("torch"))
    lab.restart_daemon(after_s=1)
    lab.wait(HOUR)
    assert (lab.cloud.kinds(), images(lab)) == ([], [])
    row = lab.run(lab.daemon.costs.cost(days=99))["rows"][0]
    assert (row["key"], row["images"]) == ("image torch", approx(2 + 10 * 242 / 730, abs=0.02))


def test_a_disk_outlasts_its_machine_for_as_long_as_it_is_being_saved(lab):
    lab.up()
    lab.run(lab.daemon.images.save_image("lab", "torch"))
    lab.ask("remove")
    lab.wait(10 * MINUTE)
    assert (lab.cloud.live, "disk" in lab.cloud.kinds()) == ([], True)
    lab.wait_for("removed", within_s=HOUR)
    assert images(lab)[0]["state"] == "ready"


@pytest.mark.slow
def test_a_policy_saves_at_each_stop_and_keeps_the_last_few(saved):
    lab = saved
    lab.run(lab.daemon.policies.set_policy({}, "lab", {"save_at_stop": "on", "keep_saves": "2"}))
    for chapter in range(4):
        lab.up()
        lab.cloud.contents[lab.cloud.vm.disk].add(chapter)
        lab.ask("stop")
        lab.wait(HOUR)
    assert [each["name"][:4] for each in images(lab)] == ["lab-", "lab-", "torc"]
    kept = [
        lab.cloud.contents[key] for key, each in lab.cloud.things.items() if each.kind == "image"
    ]
    assert [max((c for c in each if isinstance(c, int)), default=None) for each in kept] == [
        None,
        2,
        3,
    ]


@pytest.mark.slow
def test_a_policy_saves_on_a_schedule_only_while_there_is_something_new(lab):
    lab.up(idle="off", keys={"save_every": "2h", "keep_saves": "9"})
    lab.wait(5 * HOUR)
    lab.ask("stop")
    lab.wait(10 * HOUR)
    assert len(images(lab)) == 3


def test_of_two_saves_that_race_for_a_name_one_is_refused(lab):
    lab.up()
    lab.up("other")

    async def race():
        saves = (lab.daemon.images.save_image(name, "torch") for name in ("lab", "other"))
        return await asyncio.gather(*saves, return_exceptions=True)

    assert [type(each) for each in lab.run(race())] == [dict, UsageError]


def test_machines_whose_long_names_begin_alike_each_keep_their_saves(lab):
    for end in "ab":
        lab.up("x" * 30 + end, keys={"save_at_stop": "on"})
    lab.restart_daemon(after_s=HOUR)
    lab.wait(HOUR)
    assert [each["machine"][-1] for each in images(lab)] == ["a", "b"]


def test_time_asleep_does_not_count_against_a_save(lab):
    lab.up()
    lab.cloud.copy_s = 2 * DAY + HOUR
    lab.run(lab.daemon.images.save_image("lab", "torch"))
    lab.wait(MINUTE)
    lab.loop.suspend(2 * DAY)
    lab.wait(HOUR + MINUTE)
    assert images(lab)[0]["state"] == "ready"


@pytest.mark.parametrize("copy_s", [1, HOUR])
def test_rm_takes_an_image_that_is_too_new_to_be_listed(lab, copy_s):
    lab.up()
    lab.cloud.unlisted_s, lab.cloud.copy_s = 60, copy_s
    lab.run(lab.daemon.images.save_image("lab", "torch"))
    lab.wait(10)
    lab.run(lab.daemon.images.remove_image("torch"))
    lab.wait(10 * MINUTE)
    assert (images(lab), "image" in lab.cloud.kinds()) == ([], False)


def test_a_command_that_a_full_disk_refuses_changes_no_image(saved):
    lab = saved
    before = images(lab)
    lab.fill_disk()
    with pytest.raises(sqlite3.OperationalError):
        lab.run(lab.daemon.images.copy_image("torch", "west"))
    with pytest.raises(sqlite3.OperationalError):
        lab.run(lab.daemon.images.remove_image("torch"))
    lab.fill_disk(False)
    assert images(lab) == before


@pytest.mark.slow
def test_saves_that_overlap_do_not_keep_an_old_disk_for_ever(lab):
    lab.up(idle="off", keys={"save_every": "10m"})
    lab.cloud.preempt(lab.cloud.vm)
    lab.wait(5 * MINUTE)
    lab.up()
    lab.wait(HOUR)
    assert lab.cloud.kinds().count("disk") == 1


def build(lab):
    lab.configure('[recipes.torch]\npip = ["torch"]')
    options = {"recipe": "torch", "keys": {"save_at_stop": "on"}}
    lab.run(lab.daemon.images.build_image({}, "torch", "builder", options, 0.90))


def test_a_build_stops_its_builder_once_and_leaves_only_the_image(lab):
    build(lab)
    lab.wait_for("removed", "builder", HOUR)
    assert lab.messages("asked").count("asked to stop it") == 1
    assert [(each["name"], each["state"]) for each in images(lab)] == [("torch", "ready")]
    assert lab.cloud.kinds() == ["image", "snapshot", "snapshot"]


def test_removing_an_image_that_is_being_built_removes_its_builder(lab):
    lab.cloud.setup = "running"
    build(lab)
    lab.wait(5 * MINUTE)
    lab.run(lab.daemon.images.remove_image("torch"))
    lab.wait_for("removed", "builder")
    assert lab.cloud.kinds() == []


def test_a_removal_keeps_the_disk_if_the_image_that_was_to_hold_it_fails(lab):
    lab.up()
    lab.cloud.contents[lab.cloud.vm.disk].add("notes.txt")
    lab.run(lab.daemon.images.save_image("lab", "base"))
    lab.ask("remove")
    lab.wait(60)
    lab.cloud.failing["save_disk"] = Invalid("the snapshot failed")
    assert "Its disk is kept" in lab.wait_for("stopped")["failure"]
    lab.cloud.failing.clear()
    lab.wait(300)
    assert [each.kind for each in lab.cloud.holds("notes.txt")] == ["disk"]
    lab.ask("remove")
    lab.wait_for("removed")
    assert lab.cloud.kinds() == []


def test_a_jobs_plan_prices_a_move_by_the_size_of_its_saved_image(saved):
    def about_moves(**filters):
        options = {"command": ["true"], "folder": str(saved.project)}
        options["filters"] = {"image": "torch", **filters}
        lines = saved.run(saved.daemon.jobs.plan_job({}, options))["lines"]
        return next(each for each in lines if "If preempted" in each)

    assert about_moves().endswith("at up to $2.00 a copy.")
    assert about_moves(regions=["east"]).endswith("where there is room.")


def test_a_global_image_is_not_said_to_be_copied(saved, monkeypatch):
    monkeypatch.setitem(
        providers(), "sandbox", providers()["sandbox"]._replace(has_global_images=True)
    )
    plan = saved.ask_up("other", filters={"image": "torch", "regions": ["west"]})
    assert plan["notes"][0] == "Booting the image in west costs $2.00 in network fees."
