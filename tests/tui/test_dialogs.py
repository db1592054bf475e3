import pytest

from gpud.errors import GpudError
from gpud.util.wording import describe_plan
from tests.tui.fakes import FakeClient, busy, event, idle, plan, stopped
from tests.tui.showcase import showcase
from tests.tui.viewer import SMALL, opened


async def test_start_shows_the_whole_plan_and_asks_for_that_very_plan():
    client = FakeClient(stopped("lab"))
    client.plan_action = "restore"
    shown = plan("lab", "restore")
    async with opened(client, SMALL) as viewer:
        await viewer.press("u")
        await viewer.sees("Start lab?", *(" ".join(line.split()) for line in describe_plan(shown)))
        assert client.changes() == []
        await viewer.press("tab", "enter")
        await viewer.until(client.changes)
        assert client.changes() == [("up", "lab", {}, shown)]


@pytest.mark.parametrize("answer", ["enter", "escape"])
@pytest.mark.parametrize(
    ("machine", "key", "phrase"), [(stopped("lab"), "u", "Running:"), (busy("lab"), "s", "Kept:")]
)
async def test_enter_and_escape_cancel(machine, key, phrase, answer):
    client = FakeClient(machine)
    async with opened(client) as viewer:
        await viewer.press(key)
        await viewer.sees(phrase)
        await viewer.press(answer)
        await viewer.loses(phrase)
    assert client.changes() == []


@pytest.mark.parametrize("typed", ["rsync", "docker", "make", "nvtop"])
async def test_a_command_typed_into_the_wrong_window_changes_nothing(typed):
    client = FakeClient(busy("lab"))
    async with opened(client) as viewer:
        await viewer.press(*typed, "enter")
        await viewer.settles()
    assert client.changes() == []


@pytest.mark.parametrize("is_connected", [True, False])
async def test_a_chosen_stop_is_withdrawn_when_it_no_longer_applies(is_connected):
    client = FakeClient(busy("lab"))
    async with opened(client) as viewer:
        await viewer.press("s", "tab")
        if is_connected:
            client.send(stopped("lab"))
        else:
            client.die()
        await viewer.sees("already stopped" if is_connected else "daemon is disconnected")
        await viewer.press("enter")
    assert client.changes() == []


async def test_a_slow_plan_cannot_be_accepted_unseen_and_can_be_left():
    client = FakeClient(stopped("lab"), stopped("next"))
    answer = client.block("plan")
    async with opened(client) as viewer:
        await viewer.press("u")
        await viewer.sees("Checking the price")
        await viewer.press("tab", "enter", "j")
        await viewer.is_on("next")
        answer.set()
        await viewer.pilot.pause()
    assert client.changes() == []


async def test_a_plan_that_fails_is_shown_and_cannot_be_accepted():
    client = FakeClient(stopped("lab"))
    client.errors["plan"] = GpudError("aws is not set up. Add [clouds.aws] to config.toml.")
    async with opened(client) as viewer:
        await viewer.press("u")
        await viewer.sees("Add [clouds.aws] to config.toml.")
        await viewer.press("tab", "enter")
        await viewer.loses("Start lab?")
    assert client.changes() == []


async def test_stop_says_what_survives_and_warns_as_soon_as_the_machine_may_be_working():
    client = FakeClient(idle("lab"))
    async with opened(client, SMALL) as viewer:
        await viewer.press("s")
        await viewer.sees(
            "lab is idle", "Kept: its 135 GB disk", "memory", "Billed: $10.80 a month"
        )
        assert "working" not in viewer.text()
        client.send(busy("lab", activity="unknown", reason="the GPU cannot be read"))
        await viewer.sees("! lab may be working: the GPU cannot be read")
        client.send(busy("lab"))
        await viewer.sees("! lab is working: train.py is using the GPU. A stop ends its programs.")


async def test_stopping_a_launch_promises_no_free_disk():
    launch = stopped("lab", state="launching", reason="booting", disk_gb=None, stopped_per_month=0)
    async with opened(FakeClient(launch)) as viewer:
        await viewer.press("s")
        await viewer.sees("A stop calls that off", "billed until you delete it")
        assert "a month" not in viewer.text()


async def test_a_dialog_stays_bound_to_its_machine():
    client = FakeClient(busy("lab"), busy("next"))
    async with opened(client) as viewer:
        await viewer.press("s", "j")
        client.send(busy("first"))
        await viewer.sees("3 running", "Stop lab?")
        await viewer.press("tab", "enter")
        await viewer.until(client.changes)
    assert client.changes() == [("stop", "lab")]


@pytest.mark.parametrize(("machine", "key"), [(stopped("lab"), "u"), (busy("lab"), "s")])
async def test_a_dialog_does_nothing_to_a_later_machine_of_the_same_name(machine, key):
    client = FakeClient(machine)
    async with opened(client) as viewer:
        await viewer.press(key)
        await viewer.sees("a month")
        client.send(machine | {"id": "later"})
        await viewer.sees("lab has been removed.")
        await viewer.press("tab", "enter")
        await viewer.is_on("lab")
    assert client.changes() == []


async def test_the_footer_offers_only_what_applies():
    async with opened(FakeClient(busy("lab"), stopped("old"))) as viewer:
        await viewer.sees("s Stop h Hold x Shell J Jupyter y Sync i Image m Move d Delete")
        assert "u Start" not in viewer.text()
        await viewer.press("j")
        await viewer.sees("u Start i Image m Move d Delete", ": More ? Help q Quit")


async def test_a_slow_stop_blocks_nothing_and_its_error_stays_until_dismissed():
    client = FakeClient(busy("lab"), busy("next"))
    client.errors["stop"] = GpudError("[Denied] not [/bold] allowed")
    answer = client.block("stop")
    async with opened(client, SMALL) as viewer:
        await viewer.press("s", "tab", "enter")
        await viewer.sees("Asking to stop lab")
        await viewer.press("j")
        await viewer.is_on("next")
        answer.set()
        await viewer.sees("Could not stop lab: [Denied] not [/bold] allowed")
        client.send(idle("lab"))
        await viewer.press("k")
        await viewer.sees("stops in 9m5s", "[Denied]")
        await viewer.press("escape")
        await viewer.loses("[Denied]")
        await viewer.press("6")
        await viewer.sees("error Could not stop lab: [Denied]")


async def test_a_start_that_fails_later_is_explained():
    client = FakeClient(stopped("lab", state="launching"))
    async with opened(client, SMALL) as viewer:
        client.send(stopped("lab", failure="No zone has room.", reason="No zone has room."))
        await viewer.sees("(No zone has room.)")
        client.send(idle("lab", failure="The GPU does not answer."))
        await viewer.sees("Failure The GPU does not answer.")


async def test_a_set_up_shows_the_end_of_its_log():
    client = FakeClient(stopped("lab", state="launching", reason="setting up: pip"))
    async with opened(client) as viewer:
        client.send(events=[event(0, "lab", f"line {at}.", "log") for at in range(20)])
        await viewer.sees("Set-up line 14.", "line 19.")
        client.send(idle("lab"))
        await viewer.loses("line 19.")


async def test_an_old_disk_is_not_offered_for_deletion_during_the_move():
    client = FakeClient(stopped("lab", state="launching", old_disks=1))
    async with opened(client) as viewer:
        await viewer.is_on("lab")
        await viewer.press("D")
        assert len(viewer.app.screen_stack) == 1
        assert "D deletes it" not in viewer.text()
        client.send(stopped("lab", old_disks=1))
        await viewer.sees("D deletes it")


@pytest.mark.parametrize(
    ("keys", "name", "change"),
    [("d", "lab", "remove"), ("D", "lab", "drop_old_disks"), ("4d", "torch", "remove_image")],
)
async def test_deleting_needs_the_whole_name(keys, name, change):
    client = showcase()
    client.machines["lab"]["old_disks"] = 1
    async with opened(client, SMALL) as viewer:
        for key in keys:
            await viewer.until(viewer.cursor)
            await viewer.press(key)
        await viewer.type(name[:-1])
        await viewer.press("enter", "enter")
        await viewer.sees("cannot be undone")
        assert client.changes() == []
        await viewer.press(name[-1])
        await viewer.agrees()
        await viewer.until(client.changes)
    assert client.changes() == [(change, name)]


async def test_an_image_that_was_replaced_meanwhile_is_not_deleted():
    client = showcase()
    async with opened(client) as viewer:
        await viewer.press("4")
        await viewer.is_on("torch")
        await viewer.press("d")
        client.saved_images = [client.saved_images[0] | {"id": "later"}]
        await viewer.type("torch")
        await viewer.agrees()
        await viewer.sees("deleted or replaced meanwhile")
    assert client.changes() == []


@pytest.mark.slow
async def test_a_form_refuses_bad_input_and_never_launches_on_an_old_plan():
    client = FakeClient(busy("lab"))
    client.plan_action = "create"
    async with opened(client) as viewer:
        await viewer.press("n")
        await viewer.type("lab")
        await viewer.sees("There is already a machine called lab.")
        await viewer.press("x", *["tab"] * 7)
        await viewer.type("lots")
        await viewer.sees('Disk GB must be a number, such as 8, and not "lots".')
        await viewer.press("ctrl+u")
        await viewer.sees("labx will be created")
        answer = client.block("plan")
        await viewer.type("200 GB")
        await viewer.press("enter", "enter")
        await viewer.sees("Checking the price")
        assert client.changes() == []
        answer.set()
        await viewer.agrees()
        await viewer.until(client.changes)
    assert client.changes()[0][:3] == ("up", "labx", {"filters": {}, "disk_gb": 200})
