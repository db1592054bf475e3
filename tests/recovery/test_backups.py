"""A database that is older than the cloud, and records that a job or a pool had shaped."""

import asyncio

import pytest

from gpud.clouds.tags import Tags
from gpud.errors import GpudError
from gpud.machines.steps import sync
from tests.simulation.lab import HOUR, MINUTE


def back_up(laptop):
    laptop.lab.wait(5)
    laptop.shut_down()
    backup = laptop.home.database.read_bytes()
    laptop.start()

    def restore():
        laptop.lab.wait(5)
        laptop.shut_down()
        laptop.home.database.write_bytes(backup)
        laptop.start()
        laptop.lab.wait(MINUTE)

    return restore


def test_a_machine_that_a_backup_lacks_is_recovered_and_never_swept(laptop):
    laptop.up()
    restore = back_up(laptop)
    laptop.up("newer")
    laptop.stop("newer")
    restore()
    assert laptop.names() == ["lab", "newer"]
    assert laptop("leftovers")["leftovers"] == []


def test_an_image_that_a_backup_lacks_is_recovered(laptop):
    laptop.up()
    laptop.stop()
    restore = back_up(laptop)
    laptop("save_image", name="lab", image="base")
    laptop.lab.wait(20 * MINUTE)
    restore()
    assert [each["name"] for each in laptop("images")] == ["base"]


@pytest.mark.parametrize("parks", [False, True])
def test_a_pull_that_a_backup_remembers_does_not_cover_a_later_boot(laptop, monkeypatch, parks):
    monkeypatch.setattr(sync, "_transfer", lambda *_: asyncio.sleep(1, []))
    laptop.up(keys={"pull": "results -> /results"})
    laptop.stop()
    laptop("park", name="lab")
    assert laptop.wait_for("parked")["alert"] is None
    laptop.lab.wait(5 * MINUTE)
    restore = back_up(laptop)
    laptop.up()
    laptop.stop()
    if parks:
        laptop("park", name="lab")
        laptop.wait_for("parked")
    laptop.lab.wait(5 * MINUTE)
    restore()
    with pytest.raises(GpudError, match="--pull off"):
        laptop("remove", name="lab")


def test_a_machine_that_was_parked_after_the_backup_shows_as_parked(cloud, laptop):
    laptop.up()
    cloud.contents[cloud.vm.disk].add("thesis")
    laptop.stop()
    restore = back_up(laptop)
    laptop("park", name="lab")
    laptop.wait_for("parked")
    laptop.lab.wait(5 * MINUTE)
    restore()
    assert laptop("leftovers")["leftovers"] == []
    laptop.wait_for("parked")
    assert not any("deleted outside" in each for each in laptop.messages())
    laptop.up()
    assert "thesis" in cloud.contents[cloud.vm.disk]


def test_the_policy_that_is_shown_is_the_one_that_the_guard_has(cloud, laptop):
    laptop.up(idle="off")
    restore = back_up(laptop)
    for wait in ("5h", "4h", "20m"):
        laptop("set_policy", name="lab", changes={"idle": wait})
    restore()
    assert "20m after work ends" in laptop.view()["idle"]
    laptop("set_policy", name="lab", changes={"idle": "off"})
    laptop.lab.wait(MINUTE)
    assert cloud.vm.policy == laptop.record().spec.policy and cloud.vm.policy.is_off


def test_a_pools_warm_machine_stops_once_its_pool_is_lost(lab, laptop):
    laptop("create_pool", name="sweep", options={"min": 1, "filters": {"gpu": "L4"}}, price=0.9)
    lab.wait(HOUR)
    assert laptop.view("sweep-1")["state"] == "running"
    laptop.lose()
    laptop.wait_for("stopped", "sweep-1", within_s=HOUR)


def test_no_later_look_takes_what_an_earlier_gpud_may_still_look_after(lab, cloud, laptop):
    tags = Tags(owner="ada", machine_id="m0", machine_name="theirs", generation=1, token="t")
    cloud.sizes[cloud._add("disk", "east", tags)] = 100
    laptop.up()
    lab.wait(MINUTE)
    lab.run(laptop.daemon.recovery.finder.search({}, "refresh"))
    assert (laptop.names(), len(laptop.messages("alert"))) == (["lab"], 1)


def test_a_launch_from_just_before_a_loss_gets_no_twin_while_listings_lag(lab, cloud, laptop):
    cloud.copy_s = 1
    laptop.up()
    laptop.stop()
    cloud.end(cloud.vm, "api")
    lab.wait(10 * MINUTE)
    cloud.unlisted_s = 60
    laptop.ask_up()
    lab.wait_until(lambda: cloud.count("launch") == 2)
    laptop.lose()
    laptop.ask_up()
    lab.wait(10 * MINUTE)
    assert (len(cloud.vms), laptop.view()["state"]) == (2, "running")
